package supervisor

import (
	"os"
	"os/exec"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// tie is the engine's process, and a job that kills it when the front's handle closes, however the front ends.
type tie struct{ job, process windows.Handle }

func executable() (string, error) { return os.Executable() }

// startTied gives the engine no console, so that Ctrl-C does not reach it. Until it is in the job, it has had no
// greeting, and leaves when its pipe closes.
func startTied(cmd *exec.Cmd) (t tie, err error) {
	defer func() {
		if err != nil {
			t.close()
		}
	}()
	t.job, err = windows.CreateJobObject(nil, nil)
	if err != nil {
		return t, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	// The second flag keeps a crash from waiting on a dialog.
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE |
		windows.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
	err = setInformation("SetInformationJobObject", t.job, windows.JobObjectExtendedLimitInformation, &limits)
	if err != nil {
		return t, err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP | windows.DETACHED_PROCESS}
	if err := cmd.Start(); err != nil {
		return t, err
	}
	const access = windows.PROCESS_SET_QUOTA | windows.PROCESS_TERMINATE | windows.PROCESS_DUP_HANDLE
	t.process, err = windows.OpenProcess(access, false, uint32(cmd.Process.Pid))
	if err == nil {
		err = windows.AssignProcessToJobObject(t.job, t.process)
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	return t, err
}

var kernel32 = windows.NewLazySystemDLL("kernel32.dll")

// setInformation calls one of the functions that take a handle, a class, and a structure with its size.
func setInformation[T any](function string, handle windows.Handle, class uintptr, information *T) error {
	proc := kernel32.NewProc(function)
	if err := proc.Find(); err != nil {
		return err
	}
	ok, _, err := proc.Call(uintptr(handle), class, uintptr(unsafe.Pointer(information)), unsafe.Sizeof(*information))
	if ok == 0 {
		return err
	}
	return nil
}

func (t tie) close() {
	_ = windows.CloseHandle(t.process)
	_ = windows.CloseHandle(t.job)
}

// pass returns the engine's own handle of a section.
func (t tie) pass(handle uintptr) (uintptr, error) {
	var theirs windows.Handle
	err := windows.DuplicateHandle(windows.CurrentProcess(), windows.Handle(handle), t.process, &theirs, 0, false,
		windows.DUPLICATE_SAME_ACCESS)
	return uintptr(theirs), err
}

func receiveHandle(handle uintptr) (uintptr, error) { return handle, nil }

// takeStdout keeps standard output for events. What a GPU's driver prints there goes to standard error.
func takeStdout() (*os.File, error) {
	events := os.Stdout
	os.Stdout = os.Stderr
	return events, windows.SetStdHandle(windows.STD_OUTPUT_HANDLE, windows.Stderr)
}

// becomeEngine opts out of EcoQoS, under which Windows keeps a process that has no window in front to its slow cores.
// Older versions have neither the throttling nor the setting.
func becomeEngine() {
	const processPowerThrottling, executionSpeed = 4, 1
	state := struct{ version, controlMask, stateMask uint32 }{version: 1, controlMask: executionSpeed}
	_ = setInformation("SetProcessInformation", windows.CurrentProcess(), processPowerThrottling, &state)
}

func (p *process) quit() bool  { return false }
func (p *process) dying() bool { return false }
