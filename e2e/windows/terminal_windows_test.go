package windows

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// agentFlag makes this test program stand in for an agent. It prints its arguments, and exits with agentStatus.
const (
	agentFlag   = "-agent"
	agentStatus = 7
)

func init() {
	if len(os.Args) > 1 && os.Args[1] == agentFlag {
		fmt.Printf("%s\n", must(json.Marshal(os.Args[2:])))
		os.Exit(agentStatus)
	}
}

// piped runs a command without a console, and returns its standard output.
func piped(t *testing.T, status int, args ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stdin = strings.NewReader("")
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
		t.Fatalf("%q: %v, want the status %d:\n%s%s", args, err, status, &stdout, &stderr)
	}
	return stdout.String()
}

func TestCommandsDriveTheServer(t *testing.T) {
	s := serve(t)
	for _, step := range []struct{ command, want string }{
		{"status", "ready"},
		{"unload", "unloaded qwen4exp-tiny"},
		{"run --max-tokens 3 --temperature 0 Hello", ""},
		{"ps", "wrote 3 "},
		{"stop", "stopped"},
	} {
		got := piped(t, 0, append(strings.Fields(step.command), "--url", s.url)...)
		if !strings.Contains(got, step.want) {
			t.Errorf("%s printed %q", step.command, got)
		}
	}
	if status := exitStatus(t, s.handle); status != 0 {
		t.Errorf("the server's exit status is %#x", status)
	}
	piped(t, 1, "status", "--url", s.url)
}

func TestAChatInTheConsole(t *testing.T) {
	s := serve(t)
	chat := start(t, nil, "run", "--url", s.url, "--max-tokens", "3", "--temperature", "0")
	chat.shows(`(?m)^>`)
	must(chat.keys.WriteString("elq\x7fp\x01/h\r")) // Ctrl-A, since wine passes on no Home key
	chat.shows("Forget the conversation")
	must(chat.keys.WriteString("Hello\r"))
	chat.shows(`(?s)cut off after 3 tokens.*>`)
	must(chat.keys.WriteString("/exit\r"))
	if status := exitStatus(t, chat.handle); status != 0 {
		t.Errorf("exit status %#x", status)
	}
}

func TestLaunchRunsABatchFileAsNpmWritesThem(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "my tools")
	check(os.Mkdir(dir, 0o700))
	shim := fmt.Sprintf("@ECHO off\r\n\"%s\" %s %%*\r\n", must(os.Executable()), agentFlag)
	check(os.WriteFile(filepath.Join(dir, "codex.cmd"), []byte(shim), 0o600))
	t.Setenv("PATH", dir)
	t.Setenv("APPDATA", dir)
	free := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	port := strconv.Itoa(free.Addr().(*net.TCPAddr).Port)
	free.Close()
	defer piped(t, 0, "stop", "--port", port)

	args := []string{"exec", "two words", `say "a & b"`, "x|y>z", `C:\a b\`, "(^_^)!", ""}
	flags := []string{"launch", "codex", "--port", port, "--model", fixture, "--state-dir", t.TempDir(), "--"}
	printed := piped(t, agentStatus, append(flags, args...)...)
	var got []string
	check(json.Unmarshal([]byte(printed), &got))
	if !slices.Contains(got, `model="qwen4exp-tiny"`) || !slices.Equal(got[max(0, len(got)-len(args)):], args) {
		t.Errorf("the agent got %q", got)
	}
}
