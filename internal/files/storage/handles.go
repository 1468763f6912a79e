package storage

// A file has one handle for each Access, which the first such read opens.
//
// NTFS serves a file's uncached reads one at a time for as long as any buffered handle of the file is open. So once an
// uncached read has succeeded, the buffered handles are closed, and opened again only for reads that ask for them.
// A file may be opened twice, as when --ple-gguf names one of the model's shards, so its Files share their handles.
//
// Handles are opened by name, and the name may have come to mean another file. So each new handle is checked against
// the ID of the first. One handle is always open, which keeps the system from giving that ID to another file.

import (
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"strata/internal/sys/clock"
)

// linger is how long a buffered handle that is used between uncached reads stays open after a read. Closing it each
// time would throw away what the system has read ahead.
const linger = time.Second

var errReplaced = errors.New("the file has been replaced since it was opened")

// fallbacks lists the handles that can serve each Access, the best first.
var fallbacks = [accesses][accesses]Access{
	Sequential: {Sequential, Random, Uncached},
	Random:     {Random, Sequential, Uncached},
	Uncached:   {Uncached, Random, Sequential},
}

// fileID tells apart the files that are open at one time.
type fileID struct{ volume, index uint64 }

type description struct {
	id    fileID
	size  int64
	stamp string
}

// handleSet is one File's view of the handles. It is safe for concurrent use between open and close.
type handleSet struct {
	path string
	key  sharingKey
	*sharedHandles
	// refusal is set once the file system has refused an uncached read.
	refusal atomic.Pointer[error]
}

// sharingKey has more than the ID, because some network file systems give all their files the same one.
type sharingKey struct {
	description
	baseName string
}

type sharedHandles struct {
	slots         [accesses]slot
	uncachedWorks atomic.Bool
	users         int // guarded by openFiles' mutex
}

var openFiles = struct {
	sync.Mutex
	handles map[sharingKey]*sharedHandles
}{handles: map[sharingKey]*sharedHandles{}}

type slot struct {
	mutex   sync.Mutex
	handle  handle
	open    bool
	readers int
	// lingers says that the handle has been used between uncached reads, the last time at lastRead.
	lingers  bool
	lastRead clock.Time
}

func (s *handleSet) open(path string) (description, error) {
	h, d, err := openAndDescribe(path, Sequential)
	if err != nil {
		return d, err
	}
	s.path = path
	s.key = sharingKey{d, filepath.Base(path)}

	openFiles.Lock()
	shared, openBefore := openFiles.handles[s.key]
	if !openBefore {
		shared = &sharedHandles{slots: [accesses]slot{Sequential: {handle: h, open: true}}}
		openFiles.handles[s.key] = shared
	}
	shared.users++
	openFiles.Unlock()

	s.sharedHandles = shared
	if openBefore {
		h.close()
	}
	return d, nil
}

func openAndDescribe(path string, access Access) (handle, description, error) {
	h, err := openHandle(path, access)
	if err != nil {
		return h, description{}, err
	}
	d, err := h.describe()
	if err != nil {
		h.close()
	}
	return h, d, err
}

// acquire returns the best handle that can be had for a read, and the Access that it serves, for release.
func (s *handleSet) acquire(wanted Access) (h handle, access Access, err error) {
	for _, access = range fallbacks[wanted] {
		if access == Uncached && s.refusal.Load() != nil {
			continue
		}
		h, err = s.acquireExactly(access)
		if err == nil {
			break
		}
		if access == Uncached && isRefusal(err) {
			s.refusal.Store(new(err))
		}
	}
	return h, access, err
}

func (s *handleSet) acquireExactly(access Access) (handle, error) {
	slot := &s.slots[access]
	slot.mutex.Lock()
	defer slot.mutex.Unlock()
	if !slot.open {
		h, d, err := openAndDescribe(s.path, access)
		if err != nil {
			return h, err
		}
		if d.id != s.key.id {
			h.close()
			return h, errReplaced
		}
		slot.handle = h
		slot.open = true
	}
	slot.readers++
	return slot.handle, nil
}

// release ends a read with the given result.
func (s *handleSet) release(access Access, err error) {
	slot := &s.slots[access]
	slot.mutex.Lock()
	slot.readers--
	if access != Uncached && s.uncachedWorks.Load() {
		slot.lingers = true
		slot.lastRead = clock.Now()
	}
	slot.mutex.Unlock()

	if access != Uncached {
		return
	}
	if isRefusal(err) {
		s.refusal.Store(new(err))
	} else if err == nil && s.refusal.Load() == nil {
		s.uncachedWorks.Store(true)
		s.slots[Sequential].closeIfIdle()
		s.slots[Random].closeIfIdle()
	}
}

// closeIfIdle waits for no other read: the mutex may be held by one that is stuck in opening the handle.
func (s *slot) closeIfIdle() {
	if !s.mutex.TryLock() {
		return
	}
	h := s.handle
	idle := s.open && s.readers == 0 && (!s.lingers || clock.Since(s.lastRead) >= linger)
	if idle {
		s.open = false
	}
	s.mutex.Unlock()
	if idle {
		h.close()
	}
}

// close needs the File's reads to have ended. The last File to close closes the handles.
func (s *handleSet) close() {
	if s.sharedHandles == nil {
		return // the file is a generated one
	}
	openFiles.Lock()
	s.users--
	last := s.users == 0
	if last {
		delete(openFiles.handles, s.key)
	}
	openFiles.Unlock()
	if !last {
		return
	}
	for i := range s.slots {
		if s.slots[i].open {
			s.slots[i].handle.close()
		}
	}
}

func isRefusal(err error) bool {
	return slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) })
}
