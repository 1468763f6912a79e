package model

import (
	"fmt"
	"math"
	"slices"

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
	describeDraft func(d *draftLayer, index int, prefix string)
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
	if files.Tensor("output.weight") != nil {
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
		mixtures, stateStart := len(b.Mixtures), b.StateBytes
		l := build(i, fmt.Sprintf("blk.%d.", i))
		l.state = stateRange{stateStart, b.StateBytes}
		if len(b.Mixtures) > mixtures {
			l.mixture = b.Mixtures[mixtures]
		}
		b.layers = append(b.layers, l)
	}
}

// checkAllUsed refuses a variant, say one with biases, that would otherwise run and give wrong answers.
func (b *builder) checkAllUsed() {
	for _, t := range b.files.Tensors {
		var layer int
		_, err := fmt.Sscanf(t.Name, "blk.%d.", &layer)
		inDraftLayer := err == nil && layer >= len(b.layers) && layer < b.count("block_count")
		b.check(b.used[t.Name] || inDraftLayer, "the tensor %.80q is not part of the architecture as strata knows it",
			t.Name)
	}
}

// withoutOnes drops trailing dimensions of 1, which some writers keep.
func withoutOnes(shape []int) []int {
	for len(shape) > 1 && shape[len(shape)-1] == 1 {
		shape = shape[:len(shape)-1]
	}
	return shape
}

// weight describes a whole tensor.
func (b *builder) weight(name string, form device.Form, cols, rows, count int) device.Weight {
	w := device.Weight{Form: form, Rows: rows, Cols: cols, Count: count}
	t, shape := b.files.Tensor(name), withoutOnes([]int{cols, rows, count})
	b.check(t != nil, "the tensor %s is missing", name)
	if b.err != nil {
		return w
	}
	b.check(slices.Equal(withoutOnes(t.Shape), shape),
		"the tensor %s has the shape %v, but the model's keys call for %v", name, t.Shape, shape)
	b.used[name] = true
	w.Type = t.Type
	w.Source = t
	w.Stride = int64(rows) * int64(t.Type.RowBytes(cols))
	return w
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

// pair finds two matrices that share an input, under their own names or stacked under the merged one.
func (b *builder) pair(merged string, cols, count int, first, second part) (_, _ *device.Weight) {
	if b.files.Tensor(merged+".weight") == nil {
		return b.matrices(first.name, cols, first.rows, count), b.matrices(second.name, cols, second.rows, count)
	}
	upper := b.weight(merged+".weight", device.Matrix, cols, first.rows+second.rows, count)
	lower := upper
	upper.Rows = first.rows
	lower.Rows = second.rows
	lower.Offset = int64(first.rows) * int64(upper.Type.RowBytes(cols))
	return b.Add(upper), b.Add(lower)
}

// reserve adds bytes to a layout, and returns where they begin. Parts don't share cache lines.
func reserve(total *int, bytes int) int {
	offset := *total
	*total += (bytes + 63) &^ 63
	return offset
}
