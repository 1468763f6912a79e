package windows

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/registry"
)

const runKey = `Software\Microsoft\Windows\CurrentVersion\Run`

func registered() string {
	key, err := registry.OpenKey(registry.CURRENT_USER, runKey, registry.QUERY_VALUE)
	if err != nil {
		return ""
	}
	defer key.Close()
	command, _, _ := key.GetStringValue("strata")
	return command
}

// parentOf opens the process that started another.
func parentOf(process windows.Handle) windows.Handle {
	var info windows.PROCESS_BASIC_INFORMATION
	check(windows.NtQueryInformationProcess(process, windows.ProcessBasicInformation, unsafe.Pointer(&info),
		uint32(unsafe.Sizeof(info)), nil))
	return must(windows.OpenProcess(processAccess, false, uint32(info.InheritedFromUniqueProcessId)))
}

func TestAutostartServesWithNoConsoleAndABoundedLog(t *testing.T) {
	if windows.NewLazySystemDLL("ntdll.dll").NewProc("wine_get_version").Find() != nil {
		t.Skip("this would change the real user's registry")
	}
	profile := filepath.Join(t.TempDir(), "Zoë 100% $模型")
	check(os.CopyFS(profile, os.DirFS(fixtureDir)))
	moved := filepath.Join(profile, "strata.exe")
	check(os.WriteFile(moved, must(os.ReadFile(program)), 0o700))
	for _, name := range []string{"USERPROFILE", "APPDATA", "LOCALAPPDATA", "HF_HOME"} {
		t.Setenv(name, profile)
	}
	t.Setenv("HF_HUB_OFFLINE", "1")
	strata := func(want string, args ...string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), moved, args...)
		cmd.Dir = profile
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), want) {
			t.Fatalf("%s: %v: %s", args, err, out)
		}
	}
	strata("next login", "autostart", "on", "--model", firstShard, "--port", "0")
	strata(runKey, "autostart", "status")

	// The log is full, and is being read.
	log := filepath.Join(profile, "strata", "serve.log")
	old := strings.Repeat("an old line 16B\n", 4<<20/16)
	check(os.WriteFile(log, []byte(old), 0o600))
	defer must(os.Open(log)).Close()

	login := exec.CommandContext(t.Context(), moved)
	login.Path = must(windows.DecomposeCommandLine(registered()))[0]
	login.SysProcAttr = &syscall.SysProcAttr{CmdLine: registered(), CreationFlags: windows.CREATE_NEW_CONSOLE}
	check(login.Run())
	var ready []string
	eventually(t, "the ready line", func() bool {
		text := string(must(os.ReadFile(log)))
		ready = regexp.MustCompile(`at (http://127\.0\.0\.1:(\d+))/v1`).FindStringSubmatch(text)
		return ready != nil
	})
	pid, _ := (&server{&process{t: t}, ready[1]}).engineStatus()
	front := parentOf(must(windows.OpenProcess(processAccess, false, pid)))
	defer windows.TerminateProcess(front, 1) //nolint:errcheck // unless it has ended
	s := &server{&process{t: t, handle: front}, ready[1]}
	s.wantReferenceAnswer()
	if string(must(os.ReadFile(log+".1"))) != old || len(must(os.ReadFile(log))) > len(old)/2 {
		t.Error("the log was not moved to its second file")
	}
	if !hasConsole(t, must(windows.GetProcessId(serve(t).handle))) {
		t.Error("even a server in a window seems to have no console")
	}
	if hasConsole(t, must(windows.GetProcessId(front))) {
		t.Error("the server has a console")
	}
	strata("", "stop", "--port", ready[2])
	if status := exitStatus(t, front); status != 0 {
		t.Errorf("exit status %#x", status)
	}
	strata("no longer", "autostart", "off")
	if registered() != "" {
		t.Error("the entry is still there")
	}
}

const attachFlag = "-attach"

// attach exits with status 0 if the process of this id has a console. It is run in a process that has none.
func attach(pid string) {
	attachConsole := windows.NewLazySystemDLL("kernel32.dll").NewProc("AttachConsole")
	if attached, _, _ := attachConsole.Call(uintptr(must(strconv.Atoi(pid)))); attached == 0 {
		os.Exit(1)
	}
	os.Exit(0)
}

func hasConsole(t *testing.T, pid uint32) bool {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), must(os.Executable()), attachFlag, strconv.Itoa(int(pid)))
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS}
	return cmd.Run() == nil
}
