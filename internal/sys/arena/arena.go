// Package arena provides memory outside the Go heap, which the collector neither scans nor counts.
package arena

import (
	"fmt"
	"os"
	"unsafe"
)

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

// Lock keeps the whole arena in RAM until Close, on Windows, which otherwise takes pages from a large process long
// before RAM runs out. Elsewhere it does nothing. It brings in every page, also those that were never written or were
// discarded, and may be called again. After an error the arena works as before.
func (a *Arena) Lock() error {
	if err := lock(a.Bytes); err != nil {
		return fmt.Errorf("can't lock %d MiB in RAM: %w", len(a.Bytes)>>20, err)
	}
	return nil
}

// Discard gives the RAM of the whole pages within a part of an arena back to the system. They stay usable, with
// undefined contents, and are no longer locked. On Windows they count against the commit limit until the arena is gone.
func Discard(part []byte) {
	page := os.Getpagesize()
	skip := int(-addressOf(part) % uintptr(page))
	if size := (len(part) - skip) / page * page; size > 0 {
		discard(part[skip:][:size])
	}
}

// Close gives up this process's hold on the arena.
func (a *Arena) Close() {
	unmapShared(a.Bytes)
	endLock(a.Bytes)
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

func addressOf(bytes []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(bytes))) }
