package gguf

import (
	"crypto/sha256"
	"fmt"
)

// Identity is a hash that changes whenever the model's files may have changed. It reads nothing, since hashing the
// weights would take minutes.
func (f *Files) Identity() [32]byte { return identity(f.Tensors...) }

// Identity is the same for one tensor. It is equal in all models that share the tensor's shard.
func (t *Tensor) Identity() [32]byte { return identity(t) }

func identity(tensors ...*Tensor) [32]byte {
	sum := sha256.New()
	for _, t := range tensors {
		fmt.Fprintf(sum, "%q %d %d %d %s\n", t.Name, t.Type, t.Shape, t.Offset, t.File.Stamp())
	}
	return [32]byte(sum.Sum(nil))
}
