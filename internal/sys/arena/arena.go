// Package arena provides memory outside the Go heap, which the collector neither scans nor counts.
package arena

import "fmt"

// Arena is memory that other processes can attach to. It lasts for as long as any of them holds it.
type Arena struct {
	// Bytes is zero at first, and takes RAM only as it is written.
	Bytes  []byte
	handle uintptr
}

// New creates an arena.
func New(size int64) (*Arena, error) {
	handle, err := createShared(size)
	if err != nil {
		return nil, fmt.Errorf("no room for %d MiB of shared memory: %w", size>>20, err)
	}
	return Attach(handle, size)
}

// Attach maps an arena by a handle that this process has inherited, and takes the handle over.
func Attach(handle uintptr, size int64) (*Arena, error) {
	bytes, err := mapShared(handle, size)
	if err != nil {
		closeShared(handle)
		return nil, fmt.Errorf("can't map %d MiB of shared memory: %w", size>>20, err)
	}
	return &Arena{bytes, handle}, nil
}

// Handle is the file descriptor, or on Windows the section, that a child process needs to attach.
func (a *Arena) Handle() uintptr { return a.handle }

// Close gives up this process's hold on the arena.
func (a *Arena) Close() {
	unmapShared(a.Bytes)
	closeShared(a.handle)
	a.Bytes = nil
}

// Alloc returns zeroed, page-aligned memory of this process's own, which takes RAM only as it is written.
func Alloc(size int) ([]byte, error) {
	if size == 0 {
		return nil, nil
	}
	bytes, err := mapPrivate(size)
	if err != nil {
		return nil, fmt.Errorf("no room for %d MiB of memory: %w", size>>20, err)
	}
	return bytes, nil
}

// Free returns what Alloc gave.
func Free(bytes []byte) {
	if len(bytes) > 0 {
		unmapPrivate(bytes)
	}
}
