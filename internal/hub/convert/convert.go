// Package convert turns a Hugging Face checkpoint into a GGUF file, laid out as llama.cpp's converter does.
//
// Everything is checked before the first byte is written, and what the file could not represent is an error:
// a model that loads and then computes something else is worse than one that is refused.
package convert

import (
	"context"
	"fmt"
	"io"
	"maps"
	"path/filepath"

	"strata/internal/files/gguf"
	"strata/internal/files/quant"
	"strata/internal/files/safetensors"
	"strata/internal/files/storage"
)

// Options adjust an import. The zero value keeps the checkpoint's precision.
type Options struct {
	// Q8_0 quantises the matrices to 8 bits.
	Q8_0 bool
	// Name is stored as the model's name.
	Name string
	// FS reads the checkpoint.
	FS storage.FS
	// Progress gets the bytes of tensor data written so far, and their total.
	Progress func(done, total int64)
}

// fileTypes gives general.file_type for the type of a file's matrices.
var fileTypes = map[quant.Type]uint32{quant.F32: 0, quant.F16: 1, quant.Q8_0: 7, quant.BF16: 32}

// Check reports why a checkpoint with this config.json cannot be imported, or nil if the config allows it.
func Check(configJSON []byte) error {
	_, err := parseConfig(configJSON)
	return err
}

// Import writes the checkpoint in the folder dir to out as one GGUF file.
// Its memory use does not grow with the size of the tensors.
func Import(ctx context.Context, dir string, out io.Writer, o Options) error {
	path := filepath.Join(dir, "config.json")
	configJSON, err := safetensors.ReadFile(o.FS, path)
	if err != nil {
		return err
	}
	c, err := parseConfig(configJSON)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	weights, err := safetensors.Open(o.FS, dir)
	if err != nil {
		return err
	}
	defer weights.Close()
	tensors, err := layOut(c, weights.Tensors)
	if err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	meta, err := textMetadata(o.FS, dir, c)
	if err != nil {
		return err
	}
	draft, draftLayers := layOutDraft(c, weights.Tensors)
	tensors = append(tensors, draft...)
	c.draftLayers = draftLayers
	maps.Copy(meta, c.metadata())
	meta["general.type"] = "model"
	return write(ctx, out, meta, tensors, embeddingName, o)
}

// write streams a GGUF file. Its file type is that of the tensor named typical.
func write(ctx context.Context, out io.Writer, meta gguf.Metadata, tensors []*tensor, typical string, o Options) error {
	s := &streamer{report: o.Progress}
	sources := make([]gguf.Source, len(tensors))
	for i, t := range tensors {
		stored := t.storedType(o.Q8_0)
		sources[i] = gguf.Source{Name: t.name, Type: stored, Shape: t.shape, Write: func(w io.Writer) error {
			return s.write(ctx, w, t, stored)
		}}
		for _, run := range t.runs {
			s.total += int64(run.rows) * int64(stored.RowBytes(t.shape[0]))
		}
		if t.name == typical {
			meta["general.file_type"] = fileTypes[stored]
		}
	}
	meta["general.quantization_version"] = uint32(2)
	if o.Name != "" {
		meta["general.name"] = o.Name
	}
	return gguf.Write(out, meta, sources)
}
