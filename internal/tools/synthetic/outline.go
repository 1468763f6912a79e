package synthetic

import (
	"fmt"

	"strata/internal/files/quant"
)

// outlineVocabulary is enough tokens for the bytes and the added ones.
const outlineVocabulary = 512

// Outline makes any release of the catalogue with a token list that is too short for it. That takes milliseconds, and
// is enough to plan for the model and to count its work, though not to run it.
func Outline(release string) (*Model, error) {
	if o, ok := others[release]; ok {
		o.shape.listedTokens = outlineVocabulary
		return newOther(release, o)
	}
	release, r, err := findRecipe(release)
	if err != nil {
		return nil, err
	}
	s := flashNextShape
	s.listedTokens = outlineVocabulary
	return newFlashNext(release, r, s)
}

// other is a release that is not Flash-Next's. It has one file.
type other struct {
	architecture string
	recipe       recipe
	shape        shape
	context      int
	// feedWidth is that of the feed-forward layers, in a model without experts.
	feedWidth int
}

var (
	qwen36Shape = shape{
		layers: 40, width: 2048, vocab: 248320, heads: 16, kvHeads: 2, headWidth: 256,
		deltaKeyHeads: 16, deltaValueHeads: 32, deltaWidth: 128, expertsUsed: 8, expertWidth: 512,
	}
	qwen35Shape = shape{
		layers: 24, width: 1024, vocab: 248320, heads: 8, kvHeads: 2, headWidth: 256,
		deltaKeyHeads: 16, deltaValueHeads: 16, deltaWidth: 128,
	}
	qwen3Shape   = shape{layers: 28, width: 1024, vocab: 151936, heads: 16, kvHeads: 8, headWidth: 128}
	smolLM2Shape = shape{layers: 30, width: 576, vocab: 49152, heads: 9, kvHeads: 3, headWidth: 64}
)

// others has Qwen3.6's types as upstream Strata reports them for UD-Q4_K_XL, and as they give UD-Q6_K_XL its size.
var others = map[string]other{
	"qwen3.6-35b-a3b:ud-q4_k_xl": qwen36(quant.Q4_K, quant.Q5_K),
	"qwen3.6-35b-a3b:ud-q6_k_xl": qwen36(quant.Q6_K, quant.Q8_0),
	"qwen3.6-35b-a3b:q8_0":       qwen36(quant.Q8_0, quant.Q8_0),

	"qwen3.5-0.8b": {"qwen35", recipe{denseTypes: unslothQ8}, qwen35Shape, 262144, 3584},
	"qwen3-0.6b":   {"qwen3", recipe{denseTypes: unslothQ8}, qwen3Shape, 40960, 3072},
	"smollm2-135m": {"llama", recipe{denseTypes: unslothQ8}, smolLM2Shape, 8192, 1536},
}

func qwen36(gateUp, down quant.Type) other {
	return other{"qwen35moe", recipe{256, mix{gateUp: 1}, mix{down: 1}, 0, unslothQ8}, qwen36Shape, 262144, 0}
}

func newOther(release string, o other) (*Model, error) {
	b := newBuilder(o.architecture, o.recipe, o.shape)
	b.set("context_length", uint32(o.context))
	if o.feedWidth == 0 {
		b.embeddingAndHead()
	} else {
		b.lookUpTable("token_embd", b.embedding, b.width, b.vocab) // it is the head too
		b.set("expert_count", uint32(0))
	}
	b.norm("output_norm", b.width)
	if b.deltaWidth > 0 {
		b.hybridLayers(o.feedWidth)
	} else {
		b.transformerLayers(o.feedWidth)
	}
	f, err := newFile(fmt.Sprintf("synthetic-%s.gguf", o.architecture), b.meta, b.tensors)
	return &Model{Release: release, Layers: b.layers, shards: []*file{f}}, err
}

// hybridLayers are Qwen3.5's, with the draft layer last.
func (b *builder) hybridLayers(feedWidth int) {
	b.setCounts(map[string]int{"block_count": b.layers + 1, "nextn_predict_layers": 1})
	for layer := range b.layers + 1 {
		prefix := layerPrefix(layer)
		b.norm(prefix+"attn_norm", b.width)
		if isAttention(layer) || layer == b.layers {
			b.attention(prefix, layer)
		} else {
			b.deltaNet(prefix, layer)
		}
		b.norm(prefix+"post_attention_norm", b.width)
		if feedWidth == 0 {
			b.mixture(prefix, layer)
		} else {
			b.feedForward(prefix, layer, feedWidth)
		}
	}
	prefix := layerPrefix(b.layers) + "nextn."
	for _, name := range []string{"enorm", "hnorm", "shared_head_norm"} {
		b.norm(prefix+name, b.width)
	}
	b.matrix(prefix+"eh_proj", quant.Q8_0, 1, 2*b.width, b.width)
}

func (b *builder) transformerLayers(feedWidth int) {
	delete(b.meta, b.architecture+".rope.dimension_sections")
	b.set("rope.dimension_count", uint32(b.headWidth))
	queries, keys := b.heads*b.headWidth, b.kvHeads*b.headWidth
	for layer := range b.layers {
		prefix, t := layerPrefix(layer), b.projection(layer, 0)
		b.norm(prefix+"attn_norm", b.width)
		b.matrix(prefix+"attn_q", t, 1, b.width, queries)
		b.matrix(prefix+"attn_k", t, 1, b.width, keys)
		b.matrix(prefix+"attn_v", t, 1, b.width, keys)
		b.matrix(prefix+"attn_output", t, mixerGain, queries, b.width)
		if b.architecture == "qwen3" {
			b.norm(prefix+"attn_q_norm", b.headWidth)
			b.norm(prefix+"attn_k_norm", b.headWidth)
		}
		b.norm(prefix+"ffn_norm", b.width)
		b.feedForward(prefix, layer, feedWidth)
	}
}

func (b *builder) feedForward(prefix string, layer, width int) {
	b.matrix(prefix+"ffn_gate", b.projection(layer, 0), 1, b.width, width)
	b.matrix(prefix+"ffn_up", b.projection(layer, 1), 1, b.width, width)
	b.matrix(prefix+"ffn_down", b.projection(layer, 2), 1, width, b.width)
}
