package model

import (
	"fmt"

	"strata/internal/engine/device"
	"strata/internal/files/quant"
)

// block computes a sublayer's output from its input.
type block func(p *batch, x device.Buffer) device.Buffer

func (b *builder) feedForwardWeights(prefix, suffix string, hidden, count int) device.FeedForward {
	gate, up := b.pair(prefix+"ffn_gate_up"+suffix, b.Width, count,
		part{prefix + "ffn_gate" + suffix, hidden}, part{prefix + "ffn_up" + suffix, hidden})
	return device.FeedForward{Gate: gate, Up: up, Down: b.matrices(prefix+"ffn_down"+suffix, hidden, b.Width, count)}
}

// hiddenWidth reads the width of a feed-forward block. Its key is optional, since the last matrix shows it.
func (b *builder) hiddenWidth(key, down string) int {
	if t := b.files.Tensor(down + ".weight"); t != nil && !b.isSet(key) {
		return b.within(key, t.Shape[0], 1, largestCount)
	}
	return b.layerCount(key)
}

func (b *builder) feedForward(prefix string) block {
	op := b.feedForwardWeights(prefix, "", b.hiddenWidth("feed_forward_length", prefix+"ffn_down"), 1)
	return func(p *batch, x device.Buffer) device.Buffer { return p.FeedForward(x, &op) }
}

func (b *builder) mixture(prefix string) block {
	experts := b.layerCount("expert_count")
	shared := b.hiddenWidth("expert_shared_feed_forward_length", prefix+"ffn_down_shexp")
	op := &device.Mixture{
		Router:     b.matrix(prefix+"ffn_gate_inp", b.Width, experts),
		Used:       b.within("expert_used_count", b.ofLayer("expert_used_count"), 1, experts),
		Experts:    b.routedExperts(prefix, experts),
		Shared:     b.feedForwardWeights(prefix, "_shexp", shared, 1),
		SharedGate: b.matrix(prefix+"ffn_gate_inp_shexp", b.Width, 1),
	}
	b.AddMixture(op)
	return func(p *batch, x device.Buffer) device.Buffer { return p.mixture(x, op) }
}

// routedExperts are stacked in three tensors, except in ollama's draft layer, where each may have three of its own.
func (b *builder) routedExperts(prefix string, count int) device.FeedForward {
	const key = "expert_feed_forward_length"
	each := prefix + "mlp.experts.%d."
	firstDown := fmt.Sprintf(each, 0) + "down_proj"
	if !b.stores(firstDown) {
		return b.feedForwardWeights(prefix, "_exps", b.hiddenWidth(key, prefix+"ffn_down_exps"), count)
	}
	hidden := b.hiddenWidth(key, firstDown)
	return device.FeedForward{
		Gate: b.Add(b.numbered(each+"gate_proj.weight", b.Width, hidden, count)),
		Up:   b.Add(b.numbered(each+"up_proj.weight", b.Width, hidden, count)),
		Down: b.Add(b.numbered(each+"down_proj.weight", hidden, b.Width, count)),
	}
}

const keyHeadsKey = "attention.head_count_kv"

// attentionKind is how an architecture's attention differs from the plainest.
type attentionKind struct {
	normed, gated bool
	adjacentPairs bool
	// blockPositions is the size of the blocks that an indexer chooses among, or 0 for dense attention.
	blockPositions int
}

func (b *builder) attention(prefix string, kind attentionKind) block {
	op := &device.Attention{Heads: b.layerCount("attention.head_count"), Gated: kind.gated, Cache: b.options.Cache}
	op.KeyHeads = op.Heads
	if b.isSet(keyHeadsKey) {
		op.KeyHeads = b.layerCount(keyHeadsKey)
	}
	op.Width = b.countOr("attention.key_length", b.Width/op.Heads)
	if op.Width%op.Cache.BlockValues() != 0 {
		op.Cache = quant.F16
	}
	b.check(op.Heads%op.KeyHeads == 0, "%d attention heads can't share %d key heads evenly", op.Heads, op.KeyHeads)
	b.check(b.countOr("attention.value_length", op.Width) == op.Width,
		"keys and values of different lengths are not supported")
	b.checkAttentionScale(op.Width)
	in := b.addAll(b.stack(prefix+"attn_qkv", b.Width, 1,
		part{prefix + "attn_q", op.QueryCols()},
		part{prefix + "attn_k", op.KeyHeads * op.Width},
		part{prefix + "attn_v", op.KeyHeads * op.Width}))
	op.QueryNorm.Width, op.KeyNorm.Width = op.Width, op.Width
	if kind.normed {
		op.QueryNorm = b.norm(prefix+"attn_q_norm", op.Width, 1)
		op.KeyNorm = b.norm(prefix+"attn_k_norm", op.Width, 1)
	}
	if b.rope == nil {
		b.rope = b.newRope(op.Width, kind.adjacentPairs)
	}
	b.check(2*len(b.rope.Frequencies) <= op.Width, "heads of different lengths are not supported")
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
