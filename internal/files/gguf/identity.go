package gguf

import (
	"crypto/sha256"
	"fmt"
)

// Identity changes whenever the model's files may have. It reads nothing: summing the weights would take minutes.
func (m *Files) Identity() [32]byte { return identity(m.Tensors...) }

// Identity changes whenever the tensor's bytes may have. Models that share its shard give the same.
func (t *Tensor) Identity() [32]byte { return identity(t) }

func identity(tensors ...*Tensor) [32]byte {
	sum := sha256.New()
	for _, t := range tensors {
		fmt.Fprintf(sum, "%q %d %d %d %s\n", t.Name, t.Type, t.Shape, t.Offset, t.File.Stamp())
	}
	return [32]byte(sum.Sum(nil))
}
