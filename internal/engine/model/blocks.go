package model

import (
	"strata/internal/engine/device"
	"strata/internal/files/gguf"
	"strata/internal/files/quant"
)

// block computes a sublayer's output from its input.
type block func(p *batch, x device.Buffer) device.Buffer

func (b *builder) feedForwardWeights(prefix, suffix string, hidden, count int) device.FeedForward {
	gate, up := b.pair(prefix+"ffn_gate_up"+suffix, b.Width, count,
		part{prefix + "ffn_gate" + suffix, hidden}, part{prefix + "ffn_up" + suffix, hidden})
	return device.FeedForward{Gate: gate, Up: up, Down: b.matrices(prefix+"ffn_down"+suffix, hidden, b.Width, count)}
}

func (b *builder) feedForward(prefix string) block {
	op := b.feedForwardWeights(prefix, "", b.count("feed_forward_length"), 1)
	return func(p *batch, x device.Buffer) device.Buffer { return p.FeedForward(x, &op) }
}

func (b *builder) mixture(prefix string) block {
	experts := b.count("expert_count")
	op := &device.Mixture{
		Router:     b.matrix(prefix+"ffn_gate_inp", b.Width, experts),
		Used:       b.integer("expert_used_count", 1, experts),
		Experts:    b.feedForwardWeights(prefix, "_exps", b.count("expert_feed_forward_length"), experts),
		Shared:     b.feedForwardWeights(prefix, "_shexp", b.count("expert_shared_feed_forward_length"), 1),
		SharedGate: b.matrix(prefix+"ffn_gate_inp_shexp", b.Width, 1),
	}
	b.AddMixture(op)
	return func(p *batch, x device.Buffer) device.Buffer { return p.mixture(x, op) }
}

// isRecurrent reports whether a hybrid model's layer is DeltaNet rather than attention.
func (b *builder) isRecurrent(layer int) bool {
	if b.has("attention.recurrent_layers") {
		return ofLayer(&b.keys, "attention.recurrent_layers", layer, gguf.Metadata.Bools)
	}
	return (layer+1)%b.countOr("full_attention_interval", 4) != 0
}

// outputGate is the function on a DeltaNet's output gate, which no key states.
type outputGate bool

const (
	sigmoidGate outputGate = false
	siluGate    outputGate = true
)

func (b *builder) deltaNet(prefix string, gate outputGate) block {
	op := &device.DeltaNet{
		KeyHeads:   b.count("ssm.group_count"),
		ValueHeads: b.count("ssm.time_step_rank"),
		Width:      b.count("ssm.state_size"),
		SiluGate:   gate == siluGate,
	}
	values := op.ValueHeads * op.Width
	channels, gates := b.pair(prefix+"attn_qkv_gate", b.Width, 1,
		part{prefix + "attn_qkv", op.Channels()}, part{prefix + "attn_gate", values})
	rates, decays := b.pair(prefix+"ssm_beta_alpha", b.Width, 1,
		part{prefix + "ssm_beta", op.ValueHeads}, part{prefix + "ssm_alpha", op.ValueHeads})
	op.Conv = b.taps(prefix+"ssm_conv1d", b.count("ssm.conv_kernel"), op.Channels())
	op.DecayScale = b.vector(prefix+"ssm_a", op.ValueHeads)
	op.DecayBias = b.vector(prefix+"ssm_dt.bias", op.ValueHeads)
	op.Norm = b.norm(prefix+"ssm_norm", op.Width, 1)
	op.StateOffset = reserve(&b.StateBytes, op.StateBytes())

	in := []*device.Weight{channels, gates, rates, decays}
	out := []*device.Weight{b.matrix(prefix+"ssm_out", values, b.Width)}
	return func(p *batch, x device.Buffer) device.Buffer {
		return p.MatMul(p.DeltaNet(p.MatMul(x, in), op, p.spans), out)
	}
}

// attentionKind is how an architecture's attention differs from the plainest.
type attentionKind struct {
	normed, gated bool
	adjacentPairs bool
	// blockPositions is the size of the blocks that an indexer chooses among, or 0 for dense attention.
	blockPositions int
}

func (b *builder) attention(prefix string, kind attentionKind) block {
	op := &device.Attention{Heads: b.count("attention.head_count"), Gated: kind.gated, Cache: b.options.Cache}
	op.KeyHeads = b.countOr("attention.head_count_kv", op.Heads)
	op.Width = b.countOr("attention.key_length", b.Width/op.Heads)
	if op.Width%op.Cache.BlockValues() != 0 {
		op.Cache = quant.F16
	}
	b.check(op.Heads%op.KeyHeads == 0, "%d attention heads can't share %d key heads evenly", op.Heads, op.KeyHeads)
	b.check(b.countOr("attention.value_length", op.Width) == op.Width,
		"keys and values of different lengths are not supported")
	in := []*device.Weight{
		b.matrix(prefix+"attn_q", b.Width, op.QueryCols()),
		b.matrix(prefix+"attn_k", b.Width, op.KeyHeads*op.Width),
		b.matrix(prefix+"attn_v", b.Width, op.KeyHeads*op.Width),
	}
	op.QueryNorm.Width, op.KeyNorm.Width = op.Width, op.Width
	if kind.normed {
		op.QueryNorm = b.norm(prefix+"attn_q_norm", op.Width, 1)
		op.KeyNorm = b.norm(prefix+"attn_k_norm", op.Width, 1)
	}
	if b.rope == nil {
		b.rope = b.newRope(op.Width, kind.adjacentPairs)
	}
	op.Rope = b.rope
	if kind.blockPositions > 0 {
		op.Indexer = b.indexer(prefix+"indexer.", kind.blockPositions)
		in = append(in,
			b.matrix(prefix+"indexer.q_proj", b.Width, op.Indexer.Heads*op.Indexer.Width),
			b.matrix(prefix+"indexer.k_proj", b.Width, op.Indexer.Width))
	}
	b.Attentions = append(b.Attentions, op)
	op.PageOffset = reserve(&b.PageBytes, op.PageBytes())

	out := []*device.Weight{b.matrix(prefix+"attn_output", op.Heads*op.Width, b.Width)}
	return func(p *batch, x device.Buffer) device.Buffer {
		return p.MatMul(p.Attention(p.MatMul(x, in), op, p.spans), out)
	}
}

func (b *builder) indexer(prefix string, blockPositions int) *device.Indexer {
	op := &device.Indexer{
		Heads:          b.count("attention.indexer.head_count"),
		Width:          b.integer("attention.indexer.key_length", 2*len(b.rope.Frequencies), largestCount),
		BlockPositions: blockPositions,
		Blocks:         b.integer("attention.indexer.top_k", blockPositions, largestCount) / blockPositions,
	}
	op.QueryNorm = b.norm(prefix+"q_norm", op.Width, 1)
	op.KeyNorm = b.norm(prefix+"k_norm", op.Width, 1)
	op.StateOffset = reserve(&b.StateBytes, op.StateBytes())
	return op
}
