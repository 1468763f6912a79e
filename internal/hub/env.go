package hub

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// environment holds the settings that all Hugging Face clients share, read as huggingface_hub reads them.
type environment struct {
	endpoint, token, cacheDir string
	offline                   bool
	// stall is how long a connection may be silent.
	stall time.Duration
}

func readEnvironment(getenv func(string) string) environment {
	userHome, _ := os.UserHomeDir()
	folder := func(choices ...string) string {
		dir := os.Expand(cmp.Or(choices...), func(name string) string { return cmp.Or(getenv(name), "$"+name) })
		if rest, ok := strings.CutPrefix(dir, "~"); ok && (rest == "" || os.IsPathSeparator(rest[0])) {
			return filepath.Join(userHome, rest)
		}
		return dir
	}
	// It is ~/.cache on every system, not the system's own cache folder.
	home := folder(getenv("HF_HOME"), filepath.Join(cmp.Or(getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface"))
	env := environment{
		endpoint: strings.TrimRight(cmp.Or(getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"),
		token:    strings.TrimSpace(cmp.Or(getenv("HF_TOKEN"), getenv("HUGGING_FACE_HUB_TOKEN"))),
		cacheDir: folder(getenv("HF_HUB_CACHE"), getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub")),
		offline:  slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(getenv("HF_HUB_OFFLINE"))),
		stall:    30 * time.Second,
	}
	if env.token == "" {
		stored, _ := os.ReadFile(folder(getenv("HF_TOKEN_PATH"), filepath.Join(home, "token")))
		env.token = strings.TrimSpace(string(stored))
	}
	if seconds, err := strconv.ParseInt(getenv("HF_HUB_DOWNLOAD_TIMEOUT"), 10, 32); err == nil && seconds > 0 {
		env.stall = time.Duration(seconds) * time.Second
	}
	return env
}
