//go:build unix

// Package e2e tests the built program from outside, with real clients. It is a module of its own so that
// the product does not depend on them.
package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	fixtureDir = "../testdata/qwen4exp-tiny/"
	firstShard = "qwen4exp-tiny-00001-of-00002.gguf"
	tableShard = "qwen4exp-tiny-00002-of-00002.gguf"
	fixture    = fixtureDir + firstShard

	// patience bounds every wait, only so that a hang fails before the test binary's own time-out.
	patience = 5 * time.Minute
	// workDirVar hands the work folder to a test that runs itself again.
	workDirVar = "STRATA_E2E_DIR"
)

// workDir holds the program, and what tests share.
var workDir = os.Getenv(workDirVar)

func TestMain(m *testing.M) {
	if workDir == "" {
		workDir = must(os.MkdirTemp("", "strata-e2e-"))
		defer os.RemoveAll(workDir)
		program := filepath.Join(workDir, "strata")
		build := exec.CommandContext(context.Background(), "go", "build", "-C", "..", "-o", program, "./cmd/strata")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			panic(fmt.Sprintf("building strata: %v\n%s", err, out))
		}
	}
	m.Run()
}

// unavailable skips a test that needs something absent, except in CI.
func unavailable(t *testing.T, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func decode[T any](t *testing.T, data []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(data, &value); err != nil {
		t.Fatalf("%v in %.500s", err, data)
	}
	return value
}

func writeFile(t *testing.T, path string, data []byte) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

// command returns a command that is killed when the test ends, at the latest.
func command(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.WaitDelay = time.Second
	return cmd
}

// strata returns a command that is offline and has a state folder of its own.
func strata(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := command(t, filepath.Join(workDir, "strata"), args...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "HF_HUB_OFFLINE=1", "TERM=xterm"}
	return cmd
}

// output collects what a running program writes.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

type process struct {
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

func launch(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // wait reports the status
	}()
	t.Cleanup(func() {
		<-p.exited
		if t.Failed() {
			t.Logf("%s wrote:\n%s%s", strings.Join(cmd.Args, " "), &p.stderr, &p.stdout)
		}
	})
	return p
}

// wait returns the exit status.
func (p *process) wait() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// reaches waits for a condition, and returns false if the process ends first.
func (p *process) reaches(condition func() bool) bool {
	for !condition() {
		select {
		case <-p.exited:
			return false
		case <-time.After(5 * time.Millisecond):
		}
	}
	return true
}
