package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

func fileText(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

// logged waits for a pattern in a log file, and returns its groups.
func logged(t *testing.T, path, pattern string) []string {
	t.Helper()
	for began := time.Now(); time.Since(began) < patience; time.Sleep(20 * time.Millisecond) {
		if groups := regexp.MustCompile(pattern).FindStringSubmatch(fileText(path)); groups != nil {
			return groups
		}
	}
	t.Fatalf("%s never had %s:\n%s", path, pattern, fileText(path))
	return nil
}

const dated = `(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d `

func TestLogFileIsBoundedAndHasEverything(t *testing.T) {
	const limit = 4 << 20
	old := strings.Repeat("an old line 16B\n", limit/16-1)
	path := writeFile(t, filepath.Join(t.TempDir(), "strata.log"), []byte(old))
	s := serve(t, "--model", fixture, "--log-file", path)
	wantReferenceTokens(t, s)
	if err := syscall.Kill(s.status(t).Engine.PID, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	wantReferenceTokens(t, s)
	stopServer(t, s)
	if fileText(path+".1") != old {
		t.Error("the old lines were not kept")
	}
	text := fileText(path)
	for line := range strings.Lines(s.stdout.String() + s.stderr.String()) {
		line = regexp.MustCompile(`^\d\d:\d\d:\d\d `).ReplaceAllString(line, "")
		if !regexp.MustCompile(dated + regexp.QuoteMeta(line)).MatchString(text) {
			t.Errorf("the file lacks %q", line)
		}
	}

	finishes(t, strata(t, "serve", "--port", "0", "--log-file", path, "--model", "absent.gguf"), 1, "absent.gguf")
	logged(t, path, dated+"strata: absent.gguf: no such file")
	finishes(t, strata(t, "serve", "--log-file", path, "--kv", "int3"), 2, "--kv must be")
	logged(t, path, dated+"strata: --kv must be")
	wantFailure(t, "cannot keep the log in", "serve", "--port", "0", "--log-file", t.TempDir())
}

func TestLogFileHasTheServersOwnCrash(t *testing.T) {
	path := filepath.Join(t.TempDir(), "strata.log")
	s := serve(t, "--model", fixture, "--log-file", path)
	if err := s.cmd.Process.Signal(syscall.SIGABRT); err != nil {
		t.Fatal(err)
	}
	s.wait()
	logged(t, path, `goroutine \d+`)
}

func TestAFullDiskForTheLogStopsNothing(t *testing.T) {
	s := serve(t, "--model", fixture, "--log-file", "/dev/full")
	wantReferenceTokens(t, s)
	stopServer(t, s)
	wantSaidOnce(t, s.process, "lines are missing from the log in /dev/full: no space left")
}

// account is a user with awkward paths, and with a stand-in for systemctl that notes its calls.
type account struct {
	t             *testing.T
	home, program string
}

func newAccount(t *testing.T, folder string, hasSystemd bool) account {
	t.Helper()
	home := filepath.Join(t.TempDir(), `Zoë's 100%h $HOME "模型"\`)
	a := account{t, home, filepath.Join(t.TempDir(), folder, "strata")}
	script := `echo "$*" >> "$HOME/calls"`
	if !hasSystemd {
		script = "echo Failed to connect to bus >&2; exit 1"
	}
	systemctl := writeFile(t, filepath.Join(home, "bin/systemctl"), []byte("#!/bin/sh\n"+script))
	if os.Chmod(systemctl, 0o700) != nil || os.CopyFS(filepath.Join(home, "models"), os.DirFS(fixtureDir)) != nil ||
		os.Mkdir(filepath.Dir(a.program), 0o700) != nil ||
		os.Symlink(filepath.Join(workDir, "strata"), a.program) != nil {
		t.Fatal("the account can't be set up")
	}
	return a
}

func (a account) command(name string, args ...string) *exec.Cmd {
	cmd := command(a.t, name, args...)
	cmd.Env = []string{"HOME=" + a.home, "HF_HUB_OFFLINE=1", "PATH=" + filepath.Join(a.home, "bin"), "LC_ALL=C.UTF-8"}
	cmd.Dir = "/"
	return cmd
}

func (a account) autostart(args ...string) *exec.Cmd {
	return a.command(a.program, append([]string{"autostart"}, args...)...)
}

// on gives a relative path, a variable and a key.
func (a account) on() {
	a.t.Helper()
	on := a.autostart("on", "models/"+firstShard, "--mmproj", "none", "--port=0", "--allow-no-key", "--api-key", apiKey)
	on.Dir = a.home
	on.Env = append(on.Env, "STRATA_MAX_CONTEXT=777")
	if p := finishes(a.t, on, 0, "starts at your next login"); strings.Contains(p.stdout.String(), apiKey) {
		a.t.Error("the key was printed")
	}
}

// awaitExit waits for a process that is not this one's child. Once it has ended, it has no command line.
func awaitExit(t *testing.T, p *os.Process) {
	t.Helper()
	for began := time.Now(); fileText(fmt.Sprintf("/proc/%d/cmdline", p.Pid)) != ""; time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > patience {
			t.Fatal("the server is still running")
		}
	}
}

// wantServer checks the server that has started in the background, and stops it.
func (a account) wantServer() {
	t := a.t
	t.Helper()
	log := filepath.Join(a.home, ".cache/strata/serve.log")
	url := logged(t, log, `777 tokens, at (http://127\.0\.0\.1:\d+)/v1`)[1]
	s := &server{url: url, client: openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithAPIKey(apiKey))}
	var got status
	if err := s.client.Get(t.Context(), "../status", nil, &got); err != nil {
		t.Fatal(err)
	}
	engine := fileText(fmt.Sprintf("/proc/%d/status", got.Engine.PID))
	parent := regexp.MustCompile(`PPid:\s+(\d+)`).FindStringSubmatch(engine)
	front := must(os.FindProcess(must(strconv.Atoi(parent[1]))))
	defer front.Kill() //nolint:errcheck // unless it has ended
	if line := fileText("/proc/" + parent[1] + "/cmdline"); strings.Contains(line, apiKey) {
		t.Errorf("the list of processes shows %q", line)
	}
	wantReferenceTokens(t, s)
	if code, _ := s.get(t, "/v1/models"); code != http.StatusUnauthorized {
		t.Errorf("a request without the key got %d", code)
	}
	finishes(t, a.command(a.program, "stop", "--url", url, "--api-key", apiKey), 0, "")
	awaitExit(t, front)
	if err := os.Remove(log); err != nil {
		t.Fatal(err)
	}
}

func (a account) wantOff(entry string) {
	a.t.Helper()
	finishes(a.t, a.autostart("status"), 0,
		`(?s)^strata starts at login.*--api-key \(hidden\).*STRATA_MAX_CONTEXT.*stop --port 0`)
	record := filepath.Join(a.home, ".config/strata/autostart.json")
	if mode := must(os.Stat(record)).Mode(); mode != 0o600 || strings.Contains(fileText(entry), apiKey) {
		a.t.Errorf("others can read the key: the record has mode %v", mode)
	}
	finishes(a.t, a.autostart("off"), 0, "no longer starts")
	finishes(a.t, a.autostart("status"), 0, "does not start")
	finishes(a.t, a.autostart("off"), 0, "was not set")
	if fileText(entry)+fileText(record) != "" {
		a.t.Error("a file was left behind")
	}
}

var programFolders = []string{"my programs é", `it's 5%u $PATH a=b`}

// asSystemdReads has systemd parse a unit, and returns the command in a form for sh.
func asSystemdReads(t *testing.T, unit string) string {
	t.Helper()
	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		unavailable(t, "systemd-analyze is not installed")
	}
	copied := writeFile(t, filepath.Join(t.TempDir(), filepath.Base(unit)), []byte(fileText(unit)))
	verify := func(level string) string {
		cmd := command(t, "systemd-analyze", "verify", "--user", "--man=no", copied)
		cmd.Env = []string{"HOME=" + t.TempDir(), "XDG_RUNTIME_DIR=" + t.TempDir(), "SYSTEMD_LOG_LEVEL=" + level}
		p := finishes(t, cmd, 0, "")
		return p.stdout.String() + p.stderr.String()
	}
	if complaints := verify("info"); strings.Contains(complaints, filepath.Base(unit)) {
		t.Errorf("systemd says: %s", complaints)
	}
	parsed := regexp.MustCompile(`(?s)Unit strata-autostart.service:.*?Restart: on-failure.*?Command Line: ([^\n]*)`).
		FindStringSubmatch(verify("debug"))
	if parsed == nil {
		t.Fatal("systemd did not show the command")
	}
	return strings.ReplaceAll(parsed[1], `\$\$`, `\$`) // which it does only as it starts the command
}

func TestAutostartThroughSystemd(t *testing.T) {
	for _, folder := range programFolders {
		a := newAccount(t, folder, true)
		a.on()
		unit := filepath.Join(a.home, ".config/systemd/user/strata-autostart.service")
		service := launch(t, a.command("/bin/sh", "-c", "exec "+asSystemdReads(t, unit)))
		a.wantServer()
		if code := service.wait(); code != 0 {
			t.Errorf("after exit status %d, systemd would start it again", code)
		}
		finishes(t, a.autostart("start"), 0, "starting in the background")
		a.wantOff(unit)
		name := filepath.Base(unit)
		for _, call := range []string{"enable " + unit, "start " + name, "disable " + name} {
			if !strings.Contains(fileText(filepath.Join(a.home, "calls")), "--user "+call+"\n") {
				t.Errorf("systemctl was not told to %s", call)
			}
		}
	}
}

func TestAutostartThroughTheDesktop(t *testing.T) {
	gio, err := exec.LookPath("gio")
	if err != nil {
		unavailable(t, "gio is not installed")
	}
	for _, folder := range programFolders {
		a := newAccount(t, folder, false)
		a.on()
		entry := filepath.Join(a.home, ".config/autostart/strata-autostart.desktop")
		if err := a.command(gio, "launch", entry).Run(); err != nil {
			t.Fatal(err)
		}
		a.wantServer()
		finishes(t, a.autostart("start"), 0, "starting in the background")
		a.wantServer()
		writeFile(t, entry, []byte(fileText(entry)+"Hidden=true\n"))
		finishes(t, a.autostart("status"), 0, "switched off")
		a.on()
		a.wantOff(entry)
	}
}

func TestAutostartSaysWhatWouldFail(t *testing.T) {
	a := newAccount(t, "programs", false)
	finishes(t, a.autostart("on", "--kv", "int3"), 2, "--kv must be")
	finishes(t, a.autostart("on", "--model", "absent.gguf"), 1, "absent.gguf: no such file")
	finishes(t, a.autostart("on", "--model", catalogued), 1, "strata pull.*has not been downloaded")
	finishes(t, a.autostart("on", "--host", "0.0.0.0"), 1, "add --api-key")
	finishes(t, a.autostart("start"), 1, "`strata autostart on` writes it")
	finishes(t, a.autostart(), 0, "does not start")

	a.on()
	writeFile(t, filepath.Join(a.home, ".config/strata/config.json"), []byte(`{"kv": "int3"}`))
	finishes(t, a.autostart("start"), 0, "starting in the background")
	logged(t, filepath.Join(a.home, ".cache/strata/serve.log"), `--kv must be.*config.json`)

	if err := os.Remove(a.program); err != nil {
		t.Fatal(err)
	}
	a.program = filepath.Join(workDir, "strata")
	finishes(t, a.autostart("status"), 1, "programs/strata, which is to start at login, can't.*autostart on --model")
}
