package connect

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"strata/internal/text/units"
)

// Launch is how to run an agent against a server without changing the user's files. It outranks what those say.
type Launch struct {
	Args []string // before the user's own
	Env  []string // NAME=value
}

// Launch may write to scratch, a private folder that must last as long as the agent runs. The key is never among the
// arguments, which other users can see.
func (c Client) Launch(s Server, scratch string) (Launch, error) { return c.launch(s, scratch) }

func launchOpenCode(s Server, _ string) (Launch, error) {
	const variable = "OPENCODE_CONFIG_CONTENT"
	settings := slices.Concat(openCode(s), []setting{
		set([]string{provider}, "enabled_providers"),
		set(provider+"/"+s.Model, "small_model"),
	})
	text, err := jsonFormat.merge([]byte(os.Getenv(variable)), settings)
	if err != nil {
		return Launch{}, fmt.Errorf("%s: %w", variable, err)
	}
	return Launch{Env: []string{variable + "=" + string(text)}}, nil
}

// launchClaudeCode gives the variables in a file too, since those in the user's settings outrank the environment.
func launchClaudeCode(s Server, scratch string) (Launch, error) {
	settings := claudeCode(s)
	// Each of these would send the requests, or the user's own key, to the wrong place.
	for _, name := range []string{
		"ANTHROPIC_API_KEY", "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY",
	} {
		settings = append(settings, set("", "env", name))
	}
	path := filepath.Join(scratch, "settings.json")
	l := Launch{Args: []string{"--settings", path}}
	for _, variable := range settings {
		l.Env = append(l.Env, fmt.Sprintf("%s=%s", variable.path[1], variable.value))
	}
	text, err := jsonFormat.merge(nil, settings)
	if err != nil {
		return Launch{}, err
	}
	return l, os.WriteFile(path, text, 0o600)
}

func launchCodex(s Server, _ string) (Launch, error) {
	const variable = "LOCAL_MODEL_API_KEY"
	l := Launch{Env: []string{variable + "=" + s.key()}}
	for _, override := range codex(s) {
		if override.path[len(override.path)-1] == "experimental_bearer_token" {
			override = set(variable, "model_providers", provider, "env_key")
		}
		value, err := spell(override.value)
		if err != nil {
			return Launch{}, err
		}
		l.Args = append(l.Args, "-c", strings.Join(override.path, ".")+"="+value)
	}
	return l, nil
}

// Warnings says why a model can't run the agent, if it can't. Tools is nil if it is not known whether it calls them.
func (c Client) Warnings(s Server, tools *bool) (warnings []string) {
	if s.Context < c.leastContext {
		warnings = append(warnings, fmt.Sprintf(
			"a context of %s tokens is too small for %s, which needs %s: its instructions alone take about %s. "+
				"Serve a model with a longer one, or raise --max-context",
			units.Count(s.Context), c.Name, units.Count(c.leastContext), units.Count(c.promptTokens)))
	}
	if tools != nil && !*tools {
		warnings = append(warnings, fmt.Sprintf(
			"this model cannot call tools, so %s can neither read nor change files. `strata models` lists others",
			c.Name))
	}
	return warnings
}
