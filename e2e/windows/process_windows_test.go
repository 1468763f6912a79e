package windows

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// patience bounds every wait, only so that a hang fails before the test binary's own time-out.
const patience = 30 * time.Second

const processAccess = windows.PROCESS_TERMINATE | windows.SYNCHRONIZE |
	windows.PROCESS_QUERY_INFORMATION | windows.PROCESS_SUSPEND_RESUME

// program is built beforehand under wine, which has no Go toolchain.
var program = os.Getenv("STRATA_E2E_PROGRAM")

const launchFlag = "-launch"

// launch starts a suspended program that reads and writes this process's console, and exits with the program's id as
// its status. This detour is for wine, which gives a process started straight into a pseudo console no handles for it.
func launch(args []string) {
	cmd := exec.CommandContext(context.Background(), args[0], args[1:]...)
	screen := must(os.OpenFile("CONOUT$", os.O_RDWR, 0))
	cmd.Stdin = must(os.OpenFile("CONIN$", os.O_RDWR, 0))
	cmd.Stdout, cmd.Stderr = screen, screen
	cmd.SysProcAttr = &windows.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED}
	check(cmd.Start())
	os.Exit(cmd.Process.Pid)
}

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == launchFlag {
		launch(os.Args[2:])
	}
	if len(os.Args) > 2 && os.Args[1] == attachFlag {
		attach(os.Args[2])
	}
	if program == "" {
		dir := must(os.MkdirTemp("", "strata-e2e-"))
		defer os.RemoveAll(dir)
		program = filepath.Join(dir, "strata.exe")
		build := exec.CommandContext(context.Background(), "go", "build", "-C", "../..", "-o", program, "./cmd/strata")
		if out, err := build.CombinedOutput(); err != nil {
			panic(fmt.Sprintf("building strata: %v\n%s", err, out))
		}
	}
	m.Run()
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// process is the program in a console of its own, as when it is started from the desktop.
type process struct {
	t      *testing.T
	handle windows.Handle
	keys   *os.File
	// closeConsole is what the window's close button does.
	closeConsole func()

	mu     sync.Mutex
	screen bytes.Buffer
}

// start runs the program offline, with a profile of its own that has the given config file.
func start(t *testing.T, config []byte, args ...string) *process {
	t.Helper()
	profile := t.TempDir()
	for _, name := range []string{"USERPROFILE", "APPDATA", "LOCALAPPDATA", "HF_HOME"} {
		t.Setenv(name, profile)
	}
	t.Setenv("HF_HUB_OFFLINE", "1")
	check(os.MkdirAll(filepath.Join(profile, "strata"), 0o700))
	check(os.WriteFile(filepath.Join(profile, "strata", "config.json"), config, 0o600))

	input, keys, err := os.Pipe()
	check(err)
	screen, output, err := os.Pipe()
	check(err)
	var console windows.Handle
	size := windows.Coord{X: 500, Y: 100}
	check(windows.CreatePseudoConsole(size, windows.Handle(input.Fd()), windows.Handle(output.Fd()), 0, &console))
	input.Close()
	output.Close()
	p := &process{t: t, keys: keys, closeConsole: sync.OnceFunc(func() { windows.ClosePseudoConsole(console) })}
	go io.Copy(p, screen) //nolint:errcheck // it ends with the console

	attributes := must(windows.NewProcThreadAttributeList(1))
	defer attributes.Delete()
	// This attribute's value is the handle itself, in the place of a pointer.
	value := *(*unsafe.Pointer)(unsafe.Pointer(&console))
	check(attributes.Update(windows.PROC_THREAD_ATTRIBUTE_PSEUDOCONSOLE, value, unsafe.Sizeof(console)))
	startup := windows.StartupInfoEx{ProcThreadAttributeList: attributes.List()}
	startup.Cb = uint32(unsafe.Sizeof(startup))
	var info windows.ProcessInformation
	line := windows.ComposeCommandLine(append([]string{must(os.Executable()), launchFlag, program}, args...))
	check(windows.CreateProcess(nil, windows.StringToUTF16Ptr(line), nil, nil, false,
		windows.EXTENDED_STARTUPINFO_PRESENT, nil, nil, &startup.StartupInfo, &info))
	check(windows.CloseHandle(info.Thread))
	p.handle = must(windows.OpenProcess(processAccess, false, exitStatus(t, info.Process)))
	resume := windows.NewLazySystemDLL("ntdll.dll").NewProc("NtResumeProcess")
	if status, _, _ := resume.Call(uintptr(p.handle)); status != 0 {
		t.Fatalf("the program can't be resumed: %#x", status)
	}
	t.Cleanup(func() {
		_ = windows.TerminateProcess(p.handle, 1) // unless it has ended
		exitStatus(t, p.handle)
		p.closeConsole()
		keys.Close()
		if t.Failed() {
			t.Log("the console showed:\n", p.text())
		}
	})
	return p
}

func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.screen.Write(data)
}

var (
	cursorForward = regexp.MustCompile(`\x1b\[\d*C`)
	escape        = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]|\x1b\][^\a]*\a`)
)

// text is what the console has shown, without the escape sequences that drew it.
func (p *process) text() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	spaced := cursorForward.ReplaceAllString(p.screen.String(), " ")
	return strings.ReplaceAll(escape.ReplaceAllString(spaced, ""), "\r", "")
}

// shows waits for a pattern on the screen, and returns its groups.
func (p *process) shows(pattern string) (groups []string) {
	p.t.Helper()
	eventually(p.t, pattern, func() bool {
		groups = regexp.MustCompile(pattern).FindStringSubmatch(p.text())
		return groups != nil
	})
	return groups
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for began := time.Now(); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > patience {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// exitStatus waits for a process to end.
func exitStatus(t *testing.T, process windows.Handle) (status uint32) {
	t.Helper()
	if must(windows.WaitForSingleObject(process, uint32(patience.Milliseconds()))) != windows.WAIT_OBJECT_0 {
		t.Fatal("the process is still running")
	}
	check(windows.GetExitCodeProcess(process, &status))
	return status
}
