//go:build unix

package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
)

func TestReleaseArchiveServes(t *testing.T) {
	out, unpacked := t.TempDir(), t.TempDir()
	platform := runtime.GOOS + "/" + runtime.GOARCH
	build := command(t, "go", "run", "./tools/release", "-version", "v9.8.7", "-out", out, "-platforms", platform)
	build.Dir = ".."
	archive := strings.TrimSpace(finishes(t, build, 0, `\.tar\.gz`).stdout.String())
	want := fmt.Sprintf("%x  %s\n", sha256.Sum256(must(os.ReadFile(archive))), filepath.Base(archive))
	if got := string(must(os.ReadFile(filepath.Join(out, "SHA256SUMS")))); got != want {
		t.Errorf("SHA256SUMS has %q, want %q", got, want)
	}
	finishes(t, command(t, "tar", "-xzf", archive, "-C", unpacked, "--strip-components", "1"), 0, "")
	licences := string(must(os.ReadFile(filepath.Join(unpacked, "THIRD-PARTY-LICENSES.txt"))))
	for _, text := range []string{"github.com/alecthomas/kong", "Alec Thomas", "The Go Authors", "preact"} {
		if !strings.Contains(licences, text) {
			t.Errorf("the licences don't mention %s", text)
		}
	}

	version := strata(t, "--version")
	version.Path = filepath.Join(unpacked, "strata")
	finishes(t, version, 0, `^strata v9\.8\.7 `)

	// The service's own command line and variables, with folders that this test may write to.
	unit := string(must(os.ReadFile(filepath.Join(unpacked, "deploy/strata.service"))))
	unit = strings.NewReplacer("%S", t.TempDir(), "%C", t.TempDir(), "%d", out).Replace(unit)
	writeFile(t, filepath.Join(out, "config.json"), fmt.Appendf(nil, `{"model": %q}`, must(filepath.Abs(fixture))))
	service := strata(t, strings.Fields(regexp.MustCompile(`(?m)^ExecStart=\S+ (.*)`).FindStringSubmatch(unit)[1])...)
	service.Path = version.Path
	service.Dir = "/"
	service.Env = strings.Fields(regexp.MustCompile(`(?m)^Environment=(.*)`).FindStringSubmatch(unit)[1])
	s := mustServe(t, service)
	wantReferenceTokens(t, s)
	stopServer(t, s)
}

func TestBashCompletes(t *testing.T) {
	const script = `eval "$(strata completion bash)"; COMP_LINE=$1 COMP_POINT=${#1}; ` +
		`_strata strata "$2"; echo "${COMPREPLY[*]}"`
	for _, c := range []struct{ line, word, want string }{
		{"strata doc", "doc", "doctor"},
		{"strata serve --kv ", "", "f16 int8"},
		{"strata pull qwen3.8-flash-next:iq3", "iq3", "iq3_xxs iq3_s"},
	} {
		bash := command(t, "bash", "--norc", "-c", script, "bash", c.line, c.word)
		bash.Env = []string{"PATH=" + workDir}
		finishes(t, bash, 0, "^"+c.want+"\n$")
	}
}
