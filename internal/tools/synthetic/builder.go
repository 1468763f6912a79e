package synthetic

import (
	"cmp"
	"maps"
	"math"

	"strata/internal/files/gguf"
	"strata/internal/files/quant"
)

// A matrix's gain is the size of its outputs for inputs of size 1, and is 1 for most. The lower ones keep tokens apart:
// whatever all their residuals have in common makes a router send them to the same experts, on top of its own skew.
const (
	// mixerGain is for what a mixer adds to the residual. A mixer averages over positions, and so amplifies what they
	// share, layer after layer.
	mixerGain = 0.2
	// convGain keeps the SiLU after a convolution nearly linear, since its mean is otherwise well above zero.
	convGain = 0.25
)

// builder collects the keys and tensors of one file. Its methods take the prefix of their tensors' names.
type builder struct {
	recipe
	shape
	architecture string
	meta         gguf.Metadata
	tensors      []tensor
}

// newBuilder begins with the keys that every hybrid mixture of experts has.
func newBuilder(architecture string, r recipe, s shape) *builder {
	r.experts = cmp.Or(s.fewerExperts, r.experts)
	b := &builder{recipe: r, shape: s, architecture: architecture, meta: vocabulary(cmp.Or(s.listedTokens, s.vocab))}
	b.meta["general.architecture"] = architecture
	b.set("attention.layer_norm_rms_epsilon", float32(1e-6))
	b.set("rope.freq_base", float32(1e7))
	b.set("rope.dimension_sections", []int32{11, 11, 10, 0})
	b.setCounts(map[string]int{
		"block_count":                       s.layers,
		"context_length":                    262144,
		"embedding_length":                  s.width,
		"full_attention_interval":           attentionInterval,
		"attention.head_count":              s.heads,
		"attention.head_count_kv":           s.kvHeads,
		"attention.key_length":              s.headWidth,
		"attention.value_length":            s.headWidth,
		"rope.dimension_count":              ropeWidth,
		"expert_count":                      r.experts,
		"expert_used_count":                 s.expertsUsed,
		"expert_feed_forward_length":        s.expertWidth,
		"expert_shared_feed_forward_length": s.expertWidth,
		"ssm.conv_kernel":                   convTaps,
		"ssm.state_size":                    s.deltaWidth,
		"ssm.group_count":                   s.deltaKeyHeads,
		"ssm.time_step_rank":                s.deltaValueHeads,
		"ssm.inner_size":                    s.deltaValueHeads * s.deltaWidth,
	})
	return b
}

func (b *builder) addMeta(meta gguf.Metadata) { maps.Copy(b.meta, meta) }

// set adds a key under the architecture's prefix.
func (b *builder) set(key string, value any) { b.meta[b.architecture+"."+key] = value }

func (b *builder) setCounts(counts map[string]int) {
	for key, count := range counts {
		b.set(key, uint32(count))
	}
}

// matrix takes the dimensions in ggml's order: the length of a row comes first.
func (b *builder) matrix(name string, t quant.Type, gain float64, dims ...int) {
	b.tensors = append(b.tensors, randomTensor(name+".weight", t, gain/math.Sqrt(float64(dims[0])), dims))
}

// lookUpTable is a matrix whose rows are used as they are, and so hold numbers of size 1.
func (b *builder) lookUpTable(name string, t quant.Type, cols, rows int) {
	b.tensors = append(b.tensors, randomTensor(name+".weight", t, 1, []int{cols, rows}))
}

// constant takes a whole name, since not all vectors end in ".weight".
func (b *builder) constant(name string, value float32, size int) {
	b.tensors = append(b.tensors, constantTensor(name, value, size))
}

func (b *builder) norm(name string, size int) { b.constant(name+".weight", 1, size) }

// projection is the type of a layer's nth large matrix. As in the releases, the matrices of one layer may differ.
func (b *builder) projection(layer, n int) quant.Type {
	return b.projections.at((layer + n) % b.layers)
}

func (b *builder) embeddingAndHead() {
	b.lookUpTable("token_embd", b.embedding, b.width, b.vocab)
	b.matrix("output", b.head, 1, b.width, b.vocab)
}

func (b *builder) deltaNet(prefix string, layer int) {
	values := b.deltaValueHeads * b.deltaWidth
	channels := 2*b.deltaKeyHeads*b.deltaWidth + values
	b.matrix(prefix+"attn_qkv", b.projection(layer, 0), 1, b.width, channels)
	b.matrix(prefix+"attn_gate", b.projection(layer, 1), 1, b.width, values)
	b.matrix(prefix+"ssm_conv1d", quant.F32, convGain, convTaps, channels)
	// With these two, the state loses about a third at each token.
	b.constant(prefix+"ssm_dt.bias", 0, b.deltaValueHeads)
	b.constant(prefix+"ssm_a", -0.5, b.deltaValueHeads)
	b.matrix(prefix+"ssm_alpha", b.gates, 1, b.width, b.deltaValueHeads)
	b.matrix(prefix+"ssm_beta", b.gates, 1, b.width, b.deltaValueHeads)
	b.norm(prefix+"ssm_norm", b.deltaWidth)
	b.matrix(prefix+"ssm_out", b.projection(layer, 2), mixerGain, values, b.width)
}

func (b *builder) attention(prefix string, layer int) {
	queries, keys := b.heads*b.headWidth, b.kvHeads*b.headWidth
	b.matrix(prefix+"attn_q", b.projection(layer, 0), 1, b.width, 2*queries) // with the output's gates
	b.matrix(prefix+"attn_k", b.projection(layer, 1), 1, b.width, keys)
	b.matrix(prefix+"attn_v", b.projection(layer, 1), 1, b.width, keys)
	b.norm(prefix+"attn_q_norm", b.headWidth)
	b.norm(prefix+"attn_k_norm", b.headWidth)
	b.matrix(prefix+"attn_output", b.projection(layer, 2), mixerGain, queries, b.width)
}

func (b *builder) mixture(prefix string, layer int) {
	router := routerTensor(prefix+"ffn_gate_inp.weight", b.gates, b.width, b.experts, b.expertsUsed)
	b.tensors = append(b.tensors, router)
	b.matrix(prefix+"ffn_gate_exps", b.gateUp.at(layer), 1, b.width, b.expertWidth, b.experts)
	b.matrix(prefix+"ffn_up_exps", b.gateUp.at(layer), 1, b.width, b.expertWidth, b.experts)
	b.matrix(prefix+"ffn_down_exps", b.down.at(layer), 1, b.expertWidth, b.width, b.experts)
	b.matrix(prefix+"ffn_gate_inp_shexp", b.gates, 1, b.width)
	b.matrix(prefix+"ffn_gate_shexp", b.projection(layer, 0), 1, b.width, b.expertWidth)
	b.matrix(prefix+"ffn_up_shexp", b.projection(layer, 1), 1, b.width, b.expertWidth)
	b.matrix(prefix+"ffn_down_shexp", b.sharedDown, 1, b.expertWidth, b.width)
}
