package connect

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// These functions read a Server back from the settings that were written for it. They find none in settings that
// connect did not write.

// recogniseOpenCode finds one for each model, since those of earlier runs stay in the list.
func recogniseOpenCode(d document) (servers []Server) {
	ours := document(d.table("provider", provider))
	for _, model := range slices.Sorted(maps.Keys(ours.table("models"))) {
		if ours.number("models", model, "limit", "output") == 0 || ours.text("options", "apiKey") == "" {
			continue
		}
		servers = append(servers, Server{
			URL:      strings.TrimSuffix(ours.text("options", "baseURL"), "/v1"),
			Key:      ours.text("options", "apiKey"),
			Model:    model,
			Context:  ours.number("models", model, "limit", "context"),
			Pictures: true, // if those settings are absent, there is nothing of them to take back
		})
	}
	return servers
}

// recogniseClaudeCode has no name to go by. Ours are known by one model in nearly every role, and by the two limits.
func recogniseClaudeCode(d document) []Server {
	env := document(d.table("env"))
	s := Server{URL: env.text("ANTHROPIC_BASE_URL"), Key: env.text("ANTHROPIC_AUTH_TOKEN")}
	s.Context, _ = strconv.Atoi(env.text("CLAUDE_CODE_MAX_CONTEXT_TOKENS"))
	roles := map[string]int{}
	for _, name := range claudeModelVariables {
		model := env.text(name)
		roles[model]++
		if roles[model] >= len(claudeModelVariables)-1 {
			s.Model = model
		}
	}
	if s.Model == "" || env.text("CLAUDE_CODE_MAX_OUTPUT_TOKENS") != strconv.Itoa(s.outputLimit()) {
		return nil
	}
	return []Server{s}
}

func recogniseCodex(d document) []Server {
	ours := document(d.table("model_providers", provider))
	s := Server{URL: strings.TrimSuffix(ours.text("base_url"), "/v1"), Key: ours.text("experimental_bearer_token")}
	if s.Key == "" || ours.text("name") != provider {
		return nil
	}
	if d.text("model_provider") == provider { // otherwise the user has chosen another model since
		s.Model = d.text("model")
		s.Context = d.number("model_context_window")
	}
	return []Server{s}
}
