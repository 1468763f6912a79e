package supervisor

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"

	"strata/internal/sys/mailbox"
)

// process is an engine as the operating system sees it.
// Nothing here waits for it: it may be stopped, or stuck in the kernel.
type process struct {
	cmd    *exec.Cmd
	tie    tie
	pipes  []*os.File // our ends
	events *gob.Decoder
	// exited is closed when the process is gone, and printed when all its output has been read.
	exited, printed chan struct{}

	outbox *mailbox.Box[any]

	mutex  sync.Mutex
	output []byte // the end of what it has printed
}

func startProcess(args []string) (p *process, err error) {
	path, err := executable()
	if err != nil {
		return nil, err
	}
	p = &process{
		cmd:    &exec.Cmd{Path: path, Args: append([]string{os.Args[0]}, args...)},
		exited: make(chan struct{}), printed: make(chan struct{}), outbox: mailbox.New[any](),
	}
	stdin, commands, err1 := os.Pipe()
	events, stdout, err2 := os.Pipe()
	output, stderr, err3 := os.Pipe()
	defer closeAll(stdin, stdout, stderr)
	p.pipes = []*os.File{commands, events, output}
	p.events = gob.NewDecoder(events)
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = stdin, stdout, stderr
	err = errors.Join(err1, err2, err3)
	if err == nil {
		started := make(chan error)
		go p.parent(started)
		err = <-started
	}
	if err != nil {
		closeAll(p.pipes...)
		return nil, fmt.Errorf("cannot start the engine's process: %w", err)
	}
	go p.write(gob.NewEncoder(commands))
	go p.collect(output)
	return p, nil
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}

// parent starts the process and waits for it. It keeps to one thread, because Linux kills the child when the thread
// that started it ends.
func (p *process) parent(started chan<- error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var err error
	p.tie, err = startTied(p.cmd)
	started <- err
	if err != nil {
		return
	}
	_ = p.cmd.Wait() // ProcessState tells how it ended
	close(p.exited)
	p.outbox.Close(nil)
}

// send queues a greeting or a command.
func (p *process) send(message any) { p.outbox.Put(message) }

func (p *process) write(commands *gob.Encoder) {
	if err := p.outbox.Receive(context.Background(), commands.Encode); err != nil {
		p.kill()
	}
}

// collect keeps what a crash, or a GPU's driver, prints.
func (p *process) collect(output *os.File) {
	defer close(p.printed)
	lines := bufio.NewReader(output)
	for {
		line, err := lines.ReadSlice('\n')
		p.mutex.Lock()
		p.output = append(p.output, line...)
		if len(p.output) > 2*maxOutput {
			p.output = append(p.output[:0], p.output[len(p.output)-maxOutput:]...)
		}
		p.mutex.Unlock()
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
	}
}

func (p *process) printout() string {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return string(p.output)
}

func (p *process) pid() int { return p.cmd.Process.Pid }

// kill fails only if the process is gone already.
func (p *process) kill() { _ = p.cmd.Process.Kill() }

// abandon frees all that it can without the process's help.
func (p *process) abandon() {
	closeAll(p.pipes...)
	p.tie.close()
}
