package gguf

import (
	"context"

	"strata/internal/files/storage"
)

// Visit reads size of the tensor's stored bytes, from off on, and lends them to use. That spares ReadAt's copy.
// It returns when use has, which may run on another goroutine and must not block.
func (t *Tensor) Visit(off int64, size int, access storage.Access, use func(data []byte)) error {
	if size > storage.MaxRead {
		data := make([]byte, size)
		_, err := t.File.Read(context.Background(), data, t.Offset+off, access)
		if err == nil {
			use(data)
		}
		return err
	}
	v := &visitor{use: use, done: make(chan error, 1)}
	if err := t.File.Start(v, t.Offset+off, size, access); err != nil {
		return err
	}
	return <-v.done
}

type visitor struct {
	use  func(data []byte)
	done chan error
}

func (v *visitor) Receive(data []byte, err error) {
	if err == nil {
		v.use(data)
	}
	v.done <- err
}
