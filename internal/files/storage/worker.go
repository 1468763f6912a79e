package storage

// A read that is stuck in the kernel can't be cancelled, and may write to its buffer at any later time. So each read is
// made by a worker: a goroutine with a buffer of its own. When the limit passes, the receiver is told and the worker is
// abandoned; if its read ever returns, the result is dropped. Each Start that succeeds is answered exactly once.

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

const (
	// Sector is the alignment of an uncached read's offset, length and memory. It suits smaller sectors too.
	Sector = 4096
	// MaxRead is the most that one Start may ask for. Widened to whole sectors, it is still within 2 MiB.
	MaxRead = largeBuffer - 2*Sector
	// MaxStuck is how many of a file's reads may be past the limit before new ones fail at once, since each holds a
	// thread. Until then new ones are tried, since the drive may be stuck on one spot only.
	MaxStuck = 256

	// A worker keeps a buffer of up to smallBuffer bytes, and borrows a large one.
	smallBuffer = 128 << 10
	largeBuffer = 2 << 20
)

var largeBuffers = sync.Pool{New: func() any { return (*[largeBuffer]byte)(alignedBytes(largeBuffer)) }}

// Receiver is told the result of a read.
type Receiver interface {
	// Receive must not block, nor keep data. It may start more reads. An error names the file.
	Receive(data []byte, err error)
}

type request struct {
	receiver Receiver
	offset   int64
	size     int
	access   Access
}

type worker struct {
	file   *File
	work   chan request
	buffer []byte
	waiter waiter

	timer     *time.Timer
	abandoned atomic.Bool
	// Guarded by the file's mutex.
	current request
	ticks   int
}

// Start begins to read size bytes at any offset, and returns at once. Unless it returns an error, the receiver is
// called later, from another goroutine. Any number of reads may be in flight. In a steady state it does not allocate.
func (f *File) Start(receiver Receiver, offset int64, size int, access Access) error {
	r := request{receiver, offset, size, access}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	switch {
	case f.closed:
		return f.failure(r, fs.ErrClosed)
	case offset < 0 || size > MaxRead:
		return f.failure(r, fs.ErrInvalid)
	case f.stuck >= MaxStuck:
		return f.failure(r, fmt.Errorf("%w: %d earlier reads are still stuck", ErrHung, f.stuck))
	}
	var w *worker
	if last := len(f.idle) - 1; last >= 0 {
		w = f.idle[last]
		f.idle = f.idle[:last]
		w.timer.Reset(f.fsys.tick())
	} else {
		w = &worker{file: f, work: make(chan request, 1)}
		w.timer = time.AfterFunc(f.fsys.tick(), w.tick)
		go w.run()
	}
	w.current = r
	w.ticks = 0
	f.meter.Begin()
	w.work <- r
	return nil
}

func (f *File) failure(r request, err error) error {
	return named(fmt.Sprintf("%s: reading %d bytes at offset %d", f.name, r.size, r.offset), err)
}

func (w *worker) run() {
	defer w.waiter.close()
	for r := range w.work {
		w.serve(r)
	}
}

func (w *worker) serve(r request) {
	var buffer []byte
	if room := r.size + 2*Sector; room > smallBuffer {
		large := largeBuffers.Get().(*[largeBuffer]byte)
		defer largeBuffers.Put(large)
		buffer = large[:]
	} else {
		if room > len(w.buffer) {
			w.buffer = alignedBytes(min(2*room, smallBuffer))
		}
		buffer = w.buffer
	}
	data, err := w.read(r, buffer)
	if err != nil {
		err = w.file.failure(r, err)
	} else if len(data) < r.size {
		err = fmt.Errorf("%s: %w: it ends before byte %d", w.file.name, ErrCutOff, r.offset+int64(r.size))
	}
	wanted, last := w.finish(len(data))
	if wanted {
		r.receiver.Receive(data, err)
	}
	if last {
		w.file.handles.close()
	}
}

// read returns the bytes that were asked for, or fewer at the end of the file.
func (w *worker) read(r request, buffer []byte) ([]byte, error) {
	if contents := w.file.generated; contents != nil {
		size := int(min(int64(r.size), max(contents.Size()-r.offset, 0)))
		n, err := contents.ReadAt(buffer[:size], r.offset)
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return buffer[:n], err
	}
	h, access, err := w.file.handles.acquire(r.access)
	if err != nil {
		return nil, err
	}
	data, err := w.readFrom(h, access, r, buffer)
	w.file.handles.release(access, err)
	if access == Uncached && isRefusal(err) {
		// release has noted the refusal, so this time the handle is a buffered one.
		return w.read(r, buffer)
	}
	return data, err
}

// readFrom widens a read to whole sectors if the handle is the uncached one.
func (w *worker) readFrom(h handle, access Access, r request, buffer []byte) ([]byte, error) {
	start, end := r.offset, r.offset+int64(r.size)
	if access == Uncached {
		start, end = start&^(Sector-1), (end+Sector-1)&^(Sector-1)
	}
	skip, got := int(r.offset-start), 0
	for got < skip+r.size {
		n, err := w.readOnce(h, buffer[got:end-start], start+int64(got), access)
		if err != nil {
			return nil, err
		}
		got += n
		// An uncached read ends within a sector only at the end of the file.
		if n == 0 || access == Uncached && n%Sector != 0 {
			break
		}
	}
	return buffer[min(skip, got):min(skip+r.size, got)], nil
}

func (w *worker) readOnce(h handle, p []byte, offset int64, access Access) (int, error) {
	// Some file systems accept unaligned reads, which would hide the mistake until it met one that doesn't.
	if access == Uncached && (uintptr(offset)|uintptr(len(p))|addressOf(p))%Sector != 0 {
		panic("storage: an uncached read is not aligned")
	}
	call := Call{Path: w.file.name, Offset: offset, Size: len(p), Access: access}
	if err := w.file.fsys.intercept(call); err != nil {
		return 0, err
	}
	return h.read(p, offset, &w.waiter, &w.abandoned)
}

// finish says whether the result is still wanted, and whether this was the last read of a closed file. The worker is
// idle before its receiver is called, so a read that the receiver starts needs no change of threads.
func (w *worker) finish(bytes int) (wanted, last bool) {
	f := w.file
	f.mutex.Lock()
	defer f.mutex.Unlock()
	w.timer.Stop()
	w.current = request{}
	f.meter.End(bytes)
	wanted = !w.abandoned.Load()
	if !wanted {
		f.stuck--
	}
	if wanted && !f.closed {
		f.idle = append(f.idle, w)
	} else {
		close(w.work)
	}
	return wanted, f.closed && f.meter.inFlight == 0
}

// tick counts one step of the limit, and abandons the read after the last.
func (w *worker) tick() {
	f := w.file
	f.mutex.Lock()
	r := w.current
	w.ticks++
	expired := r.receiver != nil && w.ticks >= ticksInLimit
	if expired {
		w.current = request{}
		w.abandoned.Store(true)
		f.stuck++
	} else if r.receiver != nil {
		w.timer.Reset(f.fsys.tick())
	}
	f.mutex.Unlock()
	if expired {
		r.receiver.Receive(nil, f.failure(r, f.fsys.overdue()))
	}
}

func alignedBytes(size int) []byte {
	bytes := make([]byte, size+Sector)
	return bytes[-addressOf(bytes)%Sector:][:size]
}

func addressOf(p []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }
