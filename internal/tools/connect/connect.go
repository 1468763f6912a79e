// Package connect sets up coding agents to use a server: it knows each one's settings, and merges them into the file
// that the user already has.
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

	folderVar string   // the environment variable that names the folder of its settings
	folder    string   // the default for that folder, within the home folder
	files     []string // it reads the first of these that exists; the last is the one to create
	merge     func(text []byte, s setting) ([]byte, error)
	settings  func(Server) []setting
}

// Clients has the agents by the names of their commands.
var Clients = map[string]Client{
	"opencode": {
		Name:      "OpenCode",
		folderVar: "XDG_CONFIG_HOME",
		folder:    ".config",
		files:     []string{"opencode/opencode.jsonc", "opencode/opencode.json"},
		merge:     setJSON,
		settings:  openCode,
	},
	"claude": {
		Name:      "Claude Code",
		folderVar: "CLAUDE_CONFIG_DIR",
		folder:    ".claude",
		files:     []string{"settings.json"},
		merge:     setJSON,
		settings:  claudeCode,
	},
	"codex": {
		Name:      "Codex",
		folderVar: "CODEX_HOME",
		folder:    ".codex",
		files:     []string{"config.toml"},
		merge:     setTOML,
		settings:  codex,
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

func claudeCode(s Server) []setting {
	settings := []setting{set(s.URL, "env", "ANTHROPIC_BASE_URL"), set(s.key(), "env", "ANTHROPIC_AUTH_TOKEN")}
	for _, role := range []string{"", "DEFAULT_HAIKU_", "DEFAULT_SONNET_", "DEFAULT_OPUS_"} {
		settings = append(settings, set(s.Model, "env", "ANTHROPIC_"+role+"MODEL"))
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
