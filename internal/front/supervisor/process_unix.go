//go:build unix

package supervisor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// arenaSocket is the engine's descriptor of the socket through which arenas come.
const arenaSocket = 3

// tie is the front's end of that socket.
type tie struct{ socket int }

// startTied gives the engine a process group of its own, where the terminal's Ctrl-C does not reach.
func startTied(cmd *exec.Cmd) (tie, error) {
	syscall.ForkLock.RLock()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(ends[0])
		unix.CloseOnExec(ends[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return tie{}, err
	}
	t := tie{ends[0]}
	theirs := os.NewFile(uintptr(ends[1]), "arenas")
	defer theirs.Close()
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	err = cmd.Start()
	if err != nil {
		t.close()
	}
	return t, err
}

func (t tie) close() { _ = unix.Close(t.socket) }

// pass sends the engine an arena's descriptor. It does not block, since an engine asks for one arena at a time.
func (t tie) pass(handle uintptr) (uintptr, error) {
	return 0, unix.Sendmsg(t.socket, []byte{0}, unix.UnixRights(int(handle)), nil, 0)
}

func receiveHandle(uintptr) (uintptr, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(arenaSocket, []byte{0}, control, 0)
	if err != nil {
		return 0, fmt.Errorf("receiving shared memory: %w", err)
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:n]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			unix.CloseOnExec(fds[0])
			return uintptr(fds[0]), nil
		}
	}
	return 0, errors.New("receiving shared memory: too many open files")
}

// takeStdout keeps standard output for events. What a GPU's driver prints there goes to standard error.
func takeStdout() (*os.File, error) {
	fd, err := unix.FcntlInt(uintptr(unix.Stdout), unix.F_DUPFD_CLOEXEC, arenaSocket+1)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "events"), unix.Dup2(unix.Stderr, unix.Stdout)
}

// quit has Go's runtime print the stacks and exit, which it can do even when no goroutine can run.
func (p *process) quit() bool { return p.cmd.Process.Signal(syscall.SIGQUIT) == nil }
