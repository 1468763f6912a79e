// Package model builds the supported architectures from shared blocks, and runs them on any device.
package model

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"strata/internal/engine/device"
	"strata/internal/engine/ple"
	"strata/internal/files/gguf"
	"strata/internal/files/quant"
)

// architectures has what builds a model, by the name in its file.
var architectures = map[string]func(*builder){
	"qwen4exp":  buildQwen4Exp,
	"qwen35moe": buildQwen35MoE,
	"qwen35":    buildQwen35,
	"qwen3":     buildQwen3,
	"llama":     buildLlama,
}

// Model is the structure of a model, with every tensor's shape checked. It holds no weights' values.
type Model struct {
	// Identity changes with the files and the options, and so whenever a sequence's state could.
	Identity [32]byte
	Vocab    int
	Context  int // that it was trained for
	// Inventory is what a device must load.
	device.Inventory
	// NGrams is nil in a model that has no n-gram table.
	NGrams *NGrams
	// StateBytes is the size of a sequence's recurrent state, and PageBytes that of a page of its cache.
	StateBytes, PageBytes int

	files     []*gguf.Files // that Open opened
	embedding *device.Weight
	layers    []layer
	head      connection
	output    []*device.Weight
	draft     *draftLayer

	takesPictures bool
}

// CanDraft reports whether the model has a draft layer.
func (m *Model) CanDraft() bool { return m.draft != nil }

// Pages is the number of pages of cache that a sequence of n tokens needs.
func Pages(n int) int { return (n + device.PagePositions - 1) / device.PagePositions }

// SequenceBytes is the memory of a sequence of n tokens.
func (m *Model) SequenceBytes(n int) int64 {
	return int64(m.StateBytes) + int64(Pages(n))*int64(m.PageBytes)
}

// NGrams is a model's n-gram table, which stays in its file.
type NGrams struct {
	ple.Hash
	Table *gguf.Tensor
}

// Options are the choices that change a model's structure.
type Options struct {
	// Table is a file with the n-gram table, to use in place of the model's own.
	Table *gguf.Files
	// Cache is the type of the key/value cache. Heads that are not whole blocks of it use F16.
	Cache quant.Type
	// Draft is the files with the draft layer, which may be the model's own. With nil, none is built.
	Draft *gguf.Files
}

// New builds the model that files describe.
func New(files *gguf.Files, o Options) (*Model, error) {
	if err := files.CheckIsModel(); err != nil {
		return nil, err
	}
	name, ok := files.Meta.String("general.architecture")
	if !ok {
		return nil, fmt.Errorf("%s: the key general.architecture is missing, so this is not a model", files.Path)
	}
	build, ok := architectures[name]
	if !ok {
		return nil, fmt.Errorf("%s: the architecture %.40q is not supported; strata runs %s",
			files.Path, name, strings.Join(slices.Sorted(maps.Keys(architectures)), ", "))
	}
	b := newBuilder(files, name, o)
	build(b)
	b.checkAllUsed()
	b.checkUnappliedKeys()
	if b.err != nil {
		return nil, fmt.Errorf("%s: %w", files.Path, b.err)
	}
	if o.Draft != nil {
		b.addDraftLayer(name)
		if b.err != nil {
			return nil, fmt.Errorf("%s: %w", o.Draft.Path, b.err)
		}
	}
	b.Identity = identity(name, o.Cache, files, o.Table, o.Draft)
	if b.repeatsKeyHeads {
		b.Identity = sha256.Sum256(b.Identity[:]) // its state is not laid out as the files alone suggest
	}
	return b.Model, nil
}

func identity(architecture string, cache quant.Type, all ...*gguf.Files) [32]byte {
	sum := sha256.New()
	fmt.Fprintln(sum, cache)
	for _, files := range all {
		fmt.Fprintln(sum)
		if files == nil {
			continue
		}
		fmt.Fprint(sum, files.Identity())
		for _, key := range slices.Sorted(maps.Keys(files.Meta)) {
			if strings.HasPrefix(key, architecture+".") {
				fmt.Fprint(sum, key, files.Meta[key])
			}
		}
	}
	return [32]byte(sum.Sum(nil))
}
