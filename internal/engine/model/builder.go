package model

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"strata/internal/engine/device"
	"strata/internal/files/gguf"
)

// builder finds a model's tensors, checks them against its keys and lays out its sequences' memory.
type builder struct {
	*Model
	keys
	files   *gguf.Files
	options Options
	used    map[string]bool

	epsilon float32
	rope    *device.Rope
	// describeDraft fills in what is the architecture's own, if it can have a draft layer.
	describeDraft func(d *draftLayer, names draftNames)
	// repeatsKeyHeads is set if a DeltaNet layer has more key heads than its file: see repeatKeyHeads.
	repeatsKeyHeads bool
}

func newBuilder(files *gguf.Files, architecture string, o Options) *builder {
	b := &builder{
		Model: &Model{Inventory: device.Inventory{Streams: 1}},
		keys:  keys{meta: files.Meta, prefix: architecture + "."},
		files: files, options: o, used: map[string]bool{},
	}
	b.Context = b.integer("context_length", 1, math.MaxInt32)
	b.Width = b.count("embedding_length")
	b.epsilon = float32(b.positive("attention.layer_norm_rms_epsilon"))

	if t := files.Tensor("token_embd.weight"); t != nil {
		b.Vocab = t.Rows()
	}
	b.embedding = b.vocabulary("token_embd")
	b.output = []*device.Weight{b.embedding}
	if b.stores("output") {
		b.output[0] = b.vocabulary("output")
	}
	return b
}

// eachLayer builds the layers, whose tensors' names begin with prefix. Draft layers after them are left out.
func (b *builder) eachLayer(build func(index int, prefix string) layer) {
	layers := b.count("block_count")
	if b.has("nextn_predict_layers") {
		layers -= b.integer("nextn_predict_layers", 0, layers-1)
	}
	for i := 0; i < layers && b.err == nil; i++ {
		b.layer = i
		mixtures, stateStart := len(b.Mixtures), b.StateBytes
		l := build(i, fmt.Sprintf("blk.%d.", i))
		l.state = stateRange{stateStart, b.StateBytes}
		if len(b.Mixtures) > mixtures {
			l.mixture = b.Mixtures[mixtures]
		}
		b.layers = append(b.layers, l)
	}
}

// sidePrefixes begin the names of tensors that have no part in the logits of a text: a vision tower and its projector,
// a draft layer under ollama's names, and the heads for classes and embeddings.
var sidePrefixes = []string{"v.", "mm.", "mtp.", "cls.", "dense_2."}

// checkAllUsed refuses a variant, say one with biases, that would otherwise run and give wrong answers.
func (b *builder) checkAllUsed() {
	for _, t := range b.files.Tensors {
		var layer int
		_, err := fmt.Sscanf(t.Name, "blk.%d.", &layer)
		inDraftLayer := err == nil && layer >= len(b.layers) && layer < b.count("block_count")
		aside := slices.ContainsFunc(sidePrefixes, func(side string) bool { return strings.HasPrefix(t.Name, side) })
		b.check(b.used[t.Name] || inDraftLayer || aside,
			"the tensor %.80q is not part of the architecture as strata knows it", t.Name)
	}
}

// stores reports whether the files have a weight, whose name is given without ".weight".
func (b *builder) stores(name string) bool { return b.files.Tensor(name+".weight") != nil }

// withoutOnes drops dimensions of 1, which some writers keep.
func withoutOnes(shape []int) []int {
	return slices.DeleteFunc(slices.Clone(shape), func(n int) bool { return n == 1 })
}

// weight describes a whole tensor. A vector may be stored in rows, as the norm of several streams sometimes is.
func (b *builder) weight(name string, form device.Form, cols, rows, count int) device.Weight {
	w := device.Weight{Form: form, Rows: rows, Cols: cols, Count: count}
	t := b.files.Tensor(name)
	b.check(t != nil, "the tensor %s is missing", name)
	if b.err != nil {
		return w
	}
	got, want := withoutOnes(t.Shape), withoutOnes([]int{cols, rows, count})
	fits := slices.Equal(got, want) || form == device.Vector && t.Rows()*t.Shape[0] == cols
	b.check(fits && cols%t.Type.BlockValues() == 0,
		"the tensor %s has the shape %v, but the model's keys call for %v", name, t.Shape, want)
	b.used[name] = true
	w.Type = t.Type
	w.Source = t
	w.Stride = int64(rows) * int64(t.Type.RowBytes(cols))
	return w
}

// numbers reads a vector at once.
func (b *builder) numbers(name string, size int) []float32 {
	w := b.weight(name, device.Vector, size, 1, 1)
	if b.err != nil {
		return nil
	}
	stored, values := make([]byte, w.StoredBytes()), make([]float32, size)
	b.err = w.ReadRows(stored, 0, 0)
	w.Type.Decode(values, stored)
	return values
}

func (b *builder) matrix(name string, cols, rows int) *device.Weight {
	return b.matrices(name, cols, rows, 1)
}

func (b *builder) matrices(name string, cols, rows, count int) *device.Weight {
	return b.Add(b.weight(name+".weight", device.Matrix, cols, rows, count))
}

// vocabulary is a matrix with a row for each token.
func (b *builder) vocabulary(name string) *device.Weight {
	w := b.matrix(name, b.Width, b.Vocab)
	w.Role = device.Vocabulary
	return w
}

// vector takes a whole name, since not all vectors end in ".weight".
func (b *builder) vector(name string, size int) *device.Weight {
	return b.Add(b.weight(name, device.Vector, size, 1, 1))
}

func (b *builder) taps(name string, taps, channels int) *device.Weight {
	return b.Add(b.weight(name+".weight", device.Taps, taps, channels, 1))
}

// norm has its own weights for each of groups of width numbers.
func (b *builder) norm(name string, width, groups int) device.Norm {
	return device.Norm{Weight: b.vector(name+".weight", groups*width), Width: width, Epsilon: b.epsilon}
}

// part is one of the matrices that newer converters stack into one tensor.
type part struct {
	name string
	rows int
}

// stack finds matrices that share an input, under their own names or stacked under the merged one.
func (b *builder) stack(merged string, cols, count int, parts ...part) []device.Weight {
	weights := make([]device.Weight, len(parts))
	if !b.stores(merged) {
		for i, p := range parts {
			weights[i] = b.weight(p.name+".weight", device.Matrix, cols, p.rows, count)
		}
		return weights
	}
	rows := 0
	for _, p := range parts {
		rows += p.rows
	}
	next := b.weight(merged+".weight", device.Matrix, cols, rows, count)
	for i, p := range parts {
		next.Rows = p.rows
		weights[i] = next
		next.Offset += int64(p.rows) * int64(next.Type.RowBytes(cols))
	}
	return weights
}

// addAll lists weights in the inventory.
func (b *builder) addAll(weights []device.Weight) (added []*device.Weight) {
	for _, w := range weights {
		added = append(added, b.Add(w))
	}
	return added
}

// pair adds a stack of two.
func (b *builder) pair(merged string, cols, count int, first, second part) (_, _ *device.Weight) {
	both := b.addAll(b.stack(merged, cols, count, first, second))
	return both[0], both[1]
}

// reserve adds bytes to a layout, and returns where they begin. Parts don't share cache lines.
func reserve(total *int, bytes int) int {
	offset := *total
	*total += (bytes + 63) &^ 63
	return offset
}
