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
}

// provider is the name of our entry among a client's providers.
const provider = "strata"

// outputLimit leaves most of a small window to the conversation, since clients compact at the window less this figure.
func (s Server) outputLimit() int { return max(min(32000, s.Context/4), 1) }

// key is never empty, since some clients would then ask the user to log in.
func (s Server) key() string { return cmp.Or(s.Key, "none") }

// setting is a string, number or boolean at a path in a client's file.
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

	folderVar string   // names the folder of its settings
	folder    string   // otherwise that is here, within the home folder
	files     []string // of those that exist it prefers the first; the last is the usual one
	merge     func(text []byte, s setting) ([]byte, error)
	settings  func(Server) []setting
}

// Clients has the agents by the names of their commands.
var Clients = map[string]Client{
	"opencode": {"OpenCode", "XDG_CONFIG_HOME", ".config", []string{"opencode/opencode.jsonc", "opencode/opencode.json"}, setJSON, openCode},
	"claude":   {"Claude Code", "CLAUDE_CONFIG_DIR", ".claude", []string{"settings.json"}, setJSON, claudeCode},
	"codex":    {"Codex", "CODEX_HOME", ".codex", []string{"config.toml"}, setTOML, codex},
}

func openCode(s Server) []setting {
	return []setting{
		set(provider+"/"+s.Model, "model"),
		set("@ai-sdk/openai-compatible", "provider", provider, "npm"),
		set(s.URL+"/v1", "provider", provider, "options", "baseURL"),
		set(s.key(), "provider", provider, "options", "apiKey"),
		set(s.Context, "provider", provider, "models", s.Model, "limit", "context"),
		set(s.outputLimit(), "provider", provider, "models", s.Model, "limit", "output"),
		{path: []string{"enabled_providers"}, value: provider, listed: true},
	}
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
		if folder, err = os.UserHomeDir(); err != nil {
			return "", err
		}
		folder = filepath.Join(folder, c.folder)
	}
	for _, name := range c.files {
		if path = filepath.Join(folder, name); exists(path) {
			break
		}
	}
	return path, nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
