package model

import (
	"slices"

	"strata/internal/engine/device"
)

// isRecurrent reports whether a hybrid model's layer is DeltaNet rather than attention. llama.cpp's converter lists
// those layers or gives an interval, and ollama's gives them no key heads.
func (b *builder) isRecurrent() bool {
	if b.has("attention.recurrent_layers") {
		return b.layerFlag("attention.recurrent_layers")
	}
	if heads, _ := b.meta.Ints(b.prefix + keyHeadsKey); slices.Contains(heads, 0) {
		return b.ofLayer(keyHeadsKey) == 0
	}
	return (b.layer+1)%b.countOr("full_attention_interval", 4) != 0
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
	b.check(op.ValueHeads%op.KeyHeads == 0, "%d value heads can't share %d key heads evenly",
		op.ValueHeads, op.KeyHeads)
	values := op.ValueHeads * op.Width
	channels, gates := b.pair(prefix+"attn_qkv_gate", b.Width, 1,
		part{prefix + "attn_qkv", op.Channels()}, part{prefix + "attn_gate", values})
	rates, decays := b.ratesAndDecays(prefix, op)
	op.Conv = b.taps(prefix+"ssm_conv1d", b.count("ssm.conv_kernel"), op.Channels())
	op.DecayScale = b.vector(prefix+"ssm_a", op.ValueHeads)
	bias := prefix + "ssm_dt" // as ollama names it
	if b.files.Tensor(bias) == nil {
		bias += ".bias"
	}
	op.DecayBias = b.vector(bias, op.ValueHeads)
	op.Norm = b.norm(prefix+"ssm_norm", op.Width, 1)
	if b.groupsValueHeads(prefix) && 1 < op.KeyHeads && op.KeyHeads < op.ValueHeads && b.err == nil {
		b.repeatKeyHeads(op, channels)
	}
	op.StateOffset = reserve(&b.StateBytes, op.StateBytes())

	in := []*device.Weight{channels, gates, rates, decays}
	out := []*device.Weight{b.matrix(prefix+"ssm_out", values, b.Width)}
	return func(p *batch, x device.Buffer) device.Buffer {
		return p.MatMul(p.DeltaNet(p.MatMul(x, in), op, p.spans), out)
	}
}

// ratesAndDecays may be in one tensor, ssm_ba, in which each key head has its value heads' rates and then their decays.
func (b *builder) ratesAndDecays(prefix string, op *device.DeltaNet) (rates, decays *device.Weight) {
	if !b.stores(prefix + "ssm_ba") {
		return b.pair(prefix+"ssm_beta_alpha", b.Width, 1,
			part{prefix + "ssm_beta", op.ValueHeads}, part{prefix + "ssm_alpha", op.ValueHeads})
	}
	both := b.weight(prefix+"ssm_ba.weight", device.Matrix, b.Width, 2*op.ValueHeads, 1)
	if b.err != nil {
		return &both, &both
	}
	var even, odd []int
	for head := range op.KeyHeads {
		even = append(even, 2*head)
		odd = append(odd, 2*head+1)
	}
	group := op.ValueHeads / op.KeyHeads
	return b.Add(gatherRows(both, group, even)), b.Add(gatherRows(both, group, odd))
}

// groupsValueHeads reports whether the value heads of one key head are neighbours, as in a checkpoint. Converters
// usually deal them out in turn, but never when they write ssm_ba.
func (b *builder) groupsValueHeads(prefix string) bool {
	if reordered, ok := b.meta.Bool(b.prefix + "ssm.v_head_reordered"); ok {
		return !reordered
	}
	return b.stores(prefix + "ssm_ba")
}

// repeatKeyHeads gives each of a layer's grouped value heads its own copy of its key head, so that their order no
// longer matters. To reorder them instead would move columns of the output matrix, which may share a quantised block.
func (b *builder) repeatKeyHeads(op *device.DeltaNet, channels *device.Weight) {
	var heads []int
	for _, first := range []int{0, op.KeyHeads} { // queries, then keys
		for head := range op.ValueHeads {
			heads = append(heads, first+head*op.KeyHeads/op.ValueHeads)
		}
	}
	for head := range op.ValueHeads {
		heads = append(heads, 2*op.KeyHeads+head)
	}
	*channels = gatherRows(*channels, op.Width, heads)
	*op.Conv = gatherRows(*op.Conv, op.Width, heads)
	op.KeyHeads = op.ValueHeads
	b.repeatsKeyHeads = true
}
