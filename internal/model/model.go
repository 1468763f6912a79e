// Package model builds the supported architectures from shared blocks, and runs them on any device.
package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"strata/internal/device"
	"strata/internal/gguf"
	"strata/internal/ple"
	"strata/internal/quant"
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
	Vocab   int
	Context int // that it was trained for
	// Weights is what a device must load.
	Weights []*device.Weight
	// NGrams is nil in a model that has no n-gram table.
	NGrams *NGrams
	// StateBytes is the size of a sequence's recurrent state, and PageBytes that of a page of its cache.
	StateBytes, PageBytes int
	// ExpertsPerToken counts the routed experts of all layers.
	ExpertsPerToken int

	embedding *device.Weight
	streams   int
	layers    []layer
	head      connection
	output    []*device.Weight
}

// NGrams is a model's n-gram table, which stays in its file.
type NGrams struct {
	ple.Hash
	Table *gguf.Tensor
}

// Options are the choices that change a model's structure.
type Options struct {
	// Table is a file with the n-gram table, to use in place of the model's own.
	Table *gguf.Model
	// Cache is the type of the key/value cache.
	Cache quant.Type
}

// New builds the model that files describe.
func New(files *gguf.Model, o Options) (*Model, error) {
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
	if b.checkAllUsed(); b.err != nil {
		return nil, fmt.Errorf("%s: %w", files.Path, b.err)
	}
	return b.Model, nil
}
