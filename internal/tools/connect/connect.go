// Package connect sets up coding agents to use a server: it knows each one's settings, and merges them into the file
// that the user already has, takes them out again, or hands them to one run of the agent.
package connect

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
)

// Server is what a client needs to know.
type Server struct {
	URL     string // without /v1
	Key     string // may be empty
	Model   string
	Context int
	// Pictures says that the model reads them. Only OpenCode must be told: the others send them to any model.
	Pictures bool
}

// provider is the name of our entry among a client's providers.
const provider = "strata"

// outputLimit is the longest answer that a client should ask for. It leaves most of a small context to the
// conversation, because a client compacts its history when that reaches the context minus this limit.
func (s Server) outputLimit() int { return max(min(32000, s.Context/4), 1) }

// key is never empty, since some clients would then ask the user to log in.
func (s Server) key() string { return cmp.Or(s.Key, "none") }

// setting is a string, number, boolean or list of strings at a path in a client's file.
type setting struct {
	path  []string
	value any
	// listed adds the value to the list at the path, and only if there is one.
	listed bool
}

func set(value any, path ...string) setting { return setting{path: path, value: value} }

// Client is a coding agent.
type Client struct {
	Name string
	// Package is its name in npm.
	Package string

	folderVar string   // the environment variable that names the folder of its settings
	folder    string   // the default for that folder, within the home folder
	files     []string // it reads the first of these that exists; the last is the one to create
	format
	settings  func(Server) []setting
	recognise func(document) []Server
	launch    func(s Server, scratch string) (Launch, error)

	// promptTokens is the size of its first request, at about four bytes a token. With less than leastContext, that
	// and an answer leave no room to read a file before it compacts.
	promptTokens, leastContext int
}

// Clients has the agents by the names of their commands.
var Clients = map[string]Client{
	"opencode": {
		Name:      "OpenCode",
		Package:   "opencode-ai",
		folderVar: "XDG_CONFIG_HOME",
		folder:    ".config",
		files:     []string{"opencode/opencode.jsonc", "opencode/opencode.json"},
		format:    jsonFormat,
		settings:  openCode,
		recognise: recogniseOpenCode,
		launch:    launchOpenCode,

		promptTokens: 8000,
		leastContext: 16000,
	},
	"claude": {
		Name:      "Claude Code",
		Package:   "@anthropic-ai/claude-code",
		folderVar: "CLAUDE_CONFIG_DIR",
		folder:    ".claude",
		files:     []string{"settings.json"},
		format:    jsonFormat,
		settings:  claudeCode,
		recognise: recogniseClaudeCode,
		launch:    launchClaudeCode,

		promptTokens: 14000,
		leastContext: 32000,
	},
	"codex": {
		Name:      "Codex",
		Package:   "@openai/codex",
		folderVar: "CODEX_HOME",
		folder:    ".codex",
		files:     []string{"config.toml"},
		format:    tomlFormat,
		settings:  codex,
		recognise: recogniseCodex,
		launch:    launchCodex,

		promptTokens: 12000,
		leastContext: 24000,
	},
}

func openCode(s Server) []setting {
	settings := []setting{
		set(provider+"/"+s.Model, "model"),
		set("@ai-sdk/openai-compatible", "provider", provider, "npm"),
		set(s.URL+"/v1", "provider", provider, "options", "baseURL"),
		set(s.key(), "provider", provider, "options", "apiKey"),
		set(s.Context, "provider", provider, "models", s.Model, "limit", "context"),
		set(s.outputLimit(), "provider", provider, "models", s.Model, "limit", "output"),
		{path: []string{"enabled_providers"}, value: provider, listed: true},
	}
	if s.Pictures {
		settings = append(settings,
			set(true, "provider", provider, "models", s.Model, "attachment"),
			set([]string{"text", "image"}, "provider", provider, "models", s.Model, "modalities", "input"),
			set([]string{"text"}, "provider", provider, "models", s.Model, "modalities", "output"))
	}
	return settings
}

var claudeModelVariables = []string{
	"ANTHROPIC_MODEL",
	"ANTHROPIC_DEFAULT_HAIKU_MODEL", "ANTHROPIC_DEFAULT_SONNET_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL",
}

func claudeCode(s Server) []setting {
	settings := []setting{set(s.URL, "env", "ANTHROPIC_BASE_URL"), set(s.key(), "env", "ANTHROPIC_AUTH_TOKEN")}
	for _, name := range claudeModelVariables {
		settings = append(settings, set(s.Model, "env", name))
	}
	return append(settings,
		set(strconv.Itoa(s.Context), "env", "CLAUDE_CODE_MAX_CONTEXT_TOKENS"),
		set(strconv.Itoa(s.outputLimit()), "env", "CLAUDE_CODE_MAX_OUTPUT_TOKENS"))
}

func codex(s Server) []setting {
	return []setting{
		set(s.Model, "model"),
		set(provider, "model_provider"),
		set(s.Context, "model_context_window"),
		set(provider, "model_providers", provider, "name"),
		set(s.URL+"/v1", "model_providers", provider, "base_url"),
		set("responses", "model_providers", provider, "wire_api"),
		set(s.key(), "model_providers", provider, "experimental_bearer_token"),
	}
}

// Path returns the file in which the client keeps the user's settings.
func (c Client) Path() (path string, err error) {
	folder := os.Getenv(c.folderVar)
	if folder == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		folder = filepath.Join(home, c.folder)
	}
	for _, name := range c.files {
		path = filepath.Join(folder, name)
		if isTaken(path) {
			break
		}
	}
	return path, nil
}

// isTaken reports whether anything has the name, even a broken link.
func isTaken(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
