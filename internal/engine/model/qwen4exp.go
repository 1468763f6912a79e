package model

import (
	"cmp"
	"slices"

	"strata/internal/engine/device"
	"strata/internal/engine/ple"
	"strata/internal/files/gguf"
)

// buildQwen4Exp builds Qwen3.8-Flash-Next.
func buildQwen4Exp(b *builder) {
	b.takesPictures = true
	b.Streams = b.count("hyper_connection.count")
	var ngramLayers []int
	if b.has("ple.layers") {
		ngramLayers = lookUp(&b.keys, "ple.layers", "an array of integers", gguf.Metadata.Ints)
		b.check(len(ngramLayers) <= 1, "more than one n-gram layer is not supported")
	}
	build := func(prefix string, mixer block) layer {
		return layer{
			mixer: sublayer{b.gatedStreams(prefix+"hc_attn_", true), mixer},
			feed:  sublayer{b.gatedStreams(prefix+"hc_ffn_", true), b.mixture(prefix)},
		}
	}
	b.eachLayer(func(index int, prefix string) (l layer) {
		if b.isRecurrent() {
			l = build(prefix, b.deltaNet(prefix, sigmoidGate))
		} else {
			l = build(prefix, b.sparseAttention(prefix))
		}
		if slices.Contains(ngramLayers, index) {
			l.ngram = b.ngram(prefix + "ple_")
		}
		return l
	})
	b.head = b.gatedStreams("output_hc_", false)
	b.describeDraft = func(d *draftLayer, names draftNames) {
		d.layer = build(names.layer, b.sparseAttention(names.layer))
		d.head = b.gatedStreams(names.layer+"nextn.hc_head_", false)
	}
}

// sparseAttention goes by the layer's tensors, since some files give a block size of 0 to a layer with an indexer.
func (b *builder) sparseAttention(prefix string) block {
	kind := attentionKind{normed: true, gated: true}
	if b.stores(prefix + "indexer.q_proj") {
		kind.blockPositions = b.blockPositions()
	}
	return b.attention(prefix, kind)
}

// blockPositions is the layer's own block size, or else that of other layers.
func (b *builder) blockPositions() int {
	const key = "attention.compress_ratios"
	size := b.ofLayer(key)
	if size == 0 {
		others, _ := b.meta.Ints(b.prefix + key)
		for _, other := range others {
			size = max(size, other)
		}
		for _, op := range b.Attentions {
			if op.Indexer != nil {
				size = cmp.Or(size, op.Indexer.BlockPositions)
			}
		}
	}
	b.check(size > 0, "%s%s gives no block size for layer %d", b.prefix, key, b.layer)
	return b.within(key, size, 1, largestCount)
}

func (b *builder) ngram(prefix string) *device.NGram {
	length := b.integer("ple.ngram_size", 2, 64)
	heads, rowWidth := (length-1)*b.count("ple.heads_per_ngram"), b.count("embedding_length_per_layer_input")
	b.NGrams = b.ngramTable(length, heads, rowWidth)
	wide := b.Streams * b.Width
	op := &device.NGram{
		Key:       b.matrix(prefix+"key", heads*rowWidth, wide),
		Value:     b.matrix(prefix+"value", heads*rowWidth, b.Width),
		KeyNorm:   b.norm(prefix+"norm_key", b.Width, b.Streams),
		QueryNorm: b.norm(prefix+"norm_query", b.Width, b.Streams),
		ConvNorm:  b.norm(prefix+"norm_conv", b.Width, b.Streams),
		Conv:      b.taps(prefix+"conv1d", b.count("ple.conv_kernel"), wide),
		Dilation:  length,
	}
	op.StateOffset = reserve(&b.StateBytes, op.StateBytes())
	return op
}

func (b *builder) ngramTable(length, heads, rowWidth int) *NGrams {
	const name = "per_layer_token_embd.weight"
	list := func(key string, entries int) []uint64 {
		all := lookUp(&b.keys, key, "an array of integers", gguf.Metadata.Uint64s)
		b.check(len(all) >= entries, "%s%s has %d entries, not %d", b.prefix, key, len(all), entries)
		return all[:min(len(all), entries)]
	}
	files := cmp.Or(b.options.Table, b.files)
	n := &NGrams{
		Table: files.Tensor(name),
		Hash: ple.Hash{
			Multipliers: list("ple.layer_multipliers", length),
			Offsets:     list("ple.head_offsets", heads),
			Sizes:       list("ple.head_vocab_sizes", heads),
			Boundary:    int32(b.integer("ple.eos_token_id", 0, largestCount)),
		},
	}
	b.check(n.Table != nil, "the n-gram table, %s, is not in %s", name, files.Path)
	if b.err != nil {
		return n
	}
	b.used[name] = true
	b.check(n.Table.Shape[0] == rowWidth, "the n-gram table in %s has rows of %d numbers, not %d",
		files.Path, n.Table.Shape[0], rowWidth)
	for head, size := range n.Sizes {
		rows := uint64(n.Table.Rows())
		b.check(0 < size && size <= rows && n.Offsets[head] <= rows-size,
			"the n-gram table in %s has %d rows, but head %d needs %d from row %d on",
			files.Path, rows, head, size, n.Offsets[head])
	}
	return n
}
