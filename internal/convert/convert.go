// Package convert turns a Hugging Face checkpoint into a GGUF file.
package convert

import (
	"context"
	"errors"
	"io"
)

// Options adjust an import. The zero value keeps the checkpoint's precision.
type Options struct {
	// Q8_0 quantises the matrices to 8 bits.
	Q8_0 bool
	// Name is stored as the model's name.
	Name string
	// Progress is told the bytes of tensor data written so far, and in all.
	Progress func(done, total int64)
}

// Check reports why a checkpoint with this config.json cannot be imported, or nil if it can.
func Check(configJSON []byte) error { return errors.ErrUnsupported }

// Import writes the checkpoint in the folder dir to out as one GGUF file.
func Import(ctx context.Context, dir string, out io.Writer, o Options) error {
	return errors.ErrUnsupported
}
