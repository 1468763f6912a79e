package synthetic

import (
	"fmt"

	"strata/internal/files/gguf"
	"strata/internal/files/quant"
)

// flashNextTrunk describes all of the model but its n-gram table and its draft layer.
func flashNextTrunk(r recipe, s shape) *builder {
	b := newFlashNextBuilder(r, s, s.layers)
	b.embeddingAndHead()
	b.gatedRead("output_hc_")
	for layer := range s.layers {
		if layer == ngramLayer {
			b.ngram(layerPrefix(layer) + "ple_")
		}
		b.flashNextLayer(layer, isAttention(layer))
	}
	return b
}

func flashNextTable(r recipe, s shape) *builder {
	b := &builder{meta: gguf.Metadata{}}
	_, _, rows := s.tableLayout()
	b.lookUpTable("per_layer_token_embd", r.table, s.tableWidth, rows)
	return b
}

// flashNextDraft describes the draft layer's file which, like the published one, has no embedding or head of its own.
func flashNextDraft(s shape) *builder {
	b := newFlashNextBuilder(draftRecipe, s, s.layers+1)
	b.set("nextn_predict_layers", uint32(1))
	b.set("nextn_shared_target_tensors", true)
	b.flashNextLayer(s.layers, true)
	prefix := layerPrefix(s.layers) + "nextn."
	b.norm(prefix+"enorm", s.width)
	b.norm(prefix+"hnorm", streams*s.width)
	b.matrix(prefix+"eh_proj", b.residual, 1, 2*s.width, s.width)
	b.gatedRead(prefix + "hc_head_")
	return b
}

func layerPrefix(layer int) string { return fmt.Sprintf("blk.%d.", layer) }

// newFlashNextBuilder takes the number of blocks: the model's layers, and the draft layer if the file has that.
func newFlashNextBuilder(r recipe, s shape, blocks int) *builder {
	b := newBuilder("qwen4exp", r, s)
	blockSizes := make([]int32, blocks)
	for layer := range blocks {
		if isAttention(layer) || layer == s.layers {
			blockSizes[layer] = indexerBlock
		}
	}
	b.set("attention.compress_ratios", blockSizes)
	b.setCounts(map[string]int{
		"block_count":                  blocks,
		"hyper_connection.count":       streams,
		"hyper_connection.low_rank":    s.rank,
		"attention.indexer.head_count": indexerHeads,
		"attention.indexer.key_length": indexerWidth,
		"attention.indexer.top_k":      indexerBudget,
	})
	return b
}

func (b *builder) flashNextLayer(layer int, attends bool) {
	prefix := layerPrefix(layer)
	b.gatedResidual(prefix + "hc_attn_")
	if attends {
		b.attention(prefix, layer)
		b.indexer(prefix + "indexer.")
	} else {
		b.deltaNet(prefix, layer)
	}
	b.gatedResidual(prefix + "hc_ffn_")
	b.mixture(prefix, layer)
}

func (b *builder) gatedRead(prefix string) {
	wide := streams * b.width
	// The gates are one half on average, so this norm gives a sublayer an input of size 1.
	b.constant(prefix+"norm.weight", 2, wide)
	b.matrix(prefix+"down", b.residual, 2, wide, b.rank)
	b.matrix(prefix+"up", b.residual, 1, b.rank, wide)
}

func (b *builder) gatedResidual(prefix string) {
	b.gatedRead(prefix)
	b.matrix(prefix+"inject", b.gates, 1, streams*b.width, streams)
}

func (b *builder) indexer(prefix string) {
	b.matrix(prefix+"q_proj", quant.BF16, 1, b.width, indexerHeads*indexerWidth)
	b.matrix(prefix+"k_proj", quant.BF16, 1, b.width, indexerWidth)
	b.norm(prefix+"q_norm", indexerWidth)
	b.norm(prefix+"k_norm", indexerWidth)
}

func (b *builder) ngram(prefix string) {
	offsets, sizes, _ := b.tableLayout()
	b.set("ple.layers", []int32{ngramLayer})
	b.set("ple.layer_multipliers", []uint64{23703573157769, 20109073645365, 8052911324071})
	b.set("ple.head_offsets", offsets)
	b.set("ple.head_vocab_sizes", sizes)
	b.setCounts(map[string]int{
		"embedding_length_per_layer_input": b.tableWidth,
		"ple.ngram_size":                   ngramLength,
		"ple.heads_per_ngram":              tableHeads / (ngramLength - 1),
		"ple.conv_kernel":                  convTaps,
		"ple.eos_token_id":                 addedTokenID(b.vocab, endOfText),
	})

	wide := streams * b.width
	b.matrix(prefix+"key", b.residual, 1, tableHeads*b.tableWidth, wide)
	b.matrix(prefix+"value", b.residual, mixerGain, tableHeads*b.tableWidth, b.width)
	b.norm(prefix+"norm_key", wide)
	b.norm(prefix+"norm_query", wide)
	b.norm(prefix+"norm_conv", wide)
	b.matrix(prefix+"conv1d", quant.F32, convGain, convTaps, wide)
}
