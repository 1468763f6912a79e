package supervisor

import (
	"runtime/debug"
	"sync"
	"time"

	"strata/internal/contract"
)

// garbageLimit is how many bytes of pictures may arrive before their memory is given back. Agents send them all again
// with each turn, and the plan has no room for the multiple of that which the collector would allow.
const garbageLimit = 16 << 20

// pictureFiles are those of the engine's requests. Each is held once, however many answers are made to its prompt.
type pictureFiles struct {
	mutex   sync.Mutex
	held    map[[32]byte]*heldFile
	arrived int // bytes, since memory was last given back
}

type heldFile struct {
	data  []byte
	users int
}

// hold returns a picture with the one copy of its file.
func (f *pictureFiles) hold(p contract.Picture) contract.Picture {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.held == nil {
		f.held = map[[32]byte]*heldFile{}
	}
	file := f.held[p.Digest]
	if file == nil {
		file = &heldFile{data: p.File}
		f.held[p.Digest] = file
	}
	file.users++
	f.arrived += len(p.File)
	p.File = file.data
	return p
}

// release lets go of the files of a request that has ended.
func (f *pictureFiles) release(pictures []contract.Picture) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for _, p := range pictures {
		file := f.held[p.Digest]
		if file.users--; file.users == 0 {
			delete(f.held, p.Digest)
		}
	}
	if len(pictures) > 0 && f.arrived > garbageLimit {
		f.arrived = 0
		time.AfterFunc(cancelLimit, debug.FreeOSMemory) // by when the engine has let go of a cancelled request too
	}
}
