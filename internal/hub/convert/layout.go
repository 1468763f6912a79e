package convert

import (
	"fmt"
	"math"

	"strata/internal/files/safetensors"
)

const embeddingName = "token_embd.weight"

// layOut returns the GGUF tensors of a model, or the first way in which its checkpoint departs from its config.
func layOut(c *config, stored map[string]*safetensors.Tensor) ([]*tensor, error) {
	l := &layout{config: c, planner: newPlanner(stored)}
	embedding := l.take(embeddingName, "model.embed_tokens.weight", c.Vocab, c.Width)
	for layer := 0; layer < c.Layers && l.err == nil; layer++ {
		l.to = fmt.Sprintf("blk.%d.", layer)
		l.from = fmt.Sprintf("model.layers.%d.", layer)
		l.layer(c.isRecurrent(layer))
	}
	l.to, l.from = "", ""
	l.norm("output_norm.weight", "model.norm.weight", c.Width)
	if !c.Tied || l.has("lm_head.weight") {
		head := l.take("output.weight", "lm_head.weight", c.Vocab, c.Width)
		if c.Tied { // some tied checkpoints store the matrix twice
			l.dropIfCopy(head, embedding)
		}
	}
	if c.rope.Type == "llama3" && l.err == nil {
		l.tensors = append(l.tensors, computed("rope_freqs.weight", c.llama3Divisors()))
	}
	return l.finish()
}

// layOutDraft returns the GGUF tensors of the draft layers that follow a model's own, and their number. Fine-tuning
// often loses or damages them, whatever the config says. No answer depends on them, so a fault drops them all and is
// not an error.
func layOutDraft(c *config, stored map[string]*safetensors.Tensor) (tensors []*tensor, layers int) {
	if !c.isHybrid() {
		return nil, 0
	}
	l := &layout{config: c, planner: newDraftPlanner(stored)}
	l.to = fmt.Sprintf("blk.%d.nextn.", c.Layers)
	l.take("eh_proj.weight", "fc.weight", c.Width, 2*c.Width)
	l.norm("enorm.weight", "pre_fc_norm_embedding.weight", c.Width)
	l.norm("hnorm.weight", "pre_fc_norm_hidden.weight", c.Width)
	l.norm("shared_head_norm.weight", "norm.weight", c.Width)
	for ; l.err == nil && (layers == 0 || len(l.unclaimed) > 0); layers++ {
		l.to = fmt.Sprintf("blk.%d.", c.Layers+layers)
		l.from = fmt.Sprintf("layers.%d.", layers)
		l.layer(false)
	}
	if l.err != nil {
		return nil, 0
	}
	return l.tensors, layers
}

// layout knows each architecture's tensors.
type layout struct {
	*config
	*planner
}

func (l *layout) layer(recurrent bool) {
	l.norm("attn_norm.weight", "input_layernorm.weight", l.Width)
	if recurrent {
		l.deltaNet()
	} else {
		l.attention()
	}
	second := "ffn_norm.weight"
	if l.isHybrid() {
		second = "post_attention_norm.weight"
	}
	l.norm(second, "post_attention_layernorm.weight", l.Width)
	if l.hasExperts() {
		l.experts()
	} else {
		l.feedForward("", "mlp.", l.FeedForward)
	}
}

// norm takes an RMS norm's scale. Qwen3.5's checkpoints store the scale minus one.
func (l *layout) norm(to, from string, size int) {
	t := l.take(to, from, size)
	if l.isHybrid() {
		t.edit = func(x float32) float32 { return x + 1 }
	}
}

func (l *layout) attention() {
	queries, keys := l.Heads*l.HeadSize, l.KVHeads*l.HeadSize
	queryRows := queries
	if l.isHybrid() {
		queryRows *= 2 // Each head's output gate follows its query.
	}
	q := l.take("attn_q.weight", "self_attn.q_proj.weight", queryRows, l.Width)
	k := l.take("attn_k.weight", "self_attn.k_proj.weight", keys, l.Width)
	l.take("attn_v.weight", "self_attn.v_proj.weight", keys, l.Width)
	l.take("attn_output.weight", "self_attn.o_proj.weight", l.Width, queries)
	if l.arch != "llama" {
		l.norm("attn_q_norm.weight", "self_attn.q_norm.weight", l.HeadSize)
		l.norm("attn_k_norm.weight", "self_attn.k_norm.weight", l.HeadSize)
		return
	}
	// The checkpoint rotates value i with value i + half; GGUF's llama rotates neighbours.
	pairUp := func(row int) int {
		i := row % l.HeadSize
		return row - i + i%2*(l.HeadSize/2) + i/2
	}
	q.permuteRows(pairUp)
	k.permuteRows(pairUp)
}

func (l *layout) deltaNet() {
	const from = "linear_attn."
	queriesAndKeys, values := 2*l.KeyHeads*l.KeySize, l.ValueHeads*l.ValueSize
	// The checkpoint groups value heads by their key head; in GGUF, value head h uses key head h % KeyHeads.
	head := func(h int) int { return h%l.KeyHeads*(l.ValueHeads/l.KeyHeads) + h/l.KeyHeads }
	value := func(i int) int { return head(i/l.ValueSize)*l.ValueSize + i%l.ValueSize }
	channel := func(i int) int {
		if i < queriesAndKeys {
			return i
		}
		return queriesAndKeys + value(i-queriesAndKeys)
	}
	l.take("attn_qkv.weight", from+"in_proj_qkv.weight", queriesAndKeys+values, l.Width).permuteRows(channel)
	l.take("attn_gate.weight", from+"in_proj_z.weight", values, l.Width).permuteRows(value)
	l.take("ssm_beta.weight", from+"in_proj_b.weight", l.ValueHeads, l.Width).permuteRows(head)
	l.take("ssm_alpha.weight", from+"in_proj_a.weight", l.ValueHeads, l.Width).permuteRows(head)

	conv := l.take("ssm_conv1d.weight", from+"conv1d.weight", queriesAndKeys+values, 1, l.ConvKernel)
	conv.shape = []int{l.ConvKernel, queriesAndKeys + values}
	conv.precise = true
	conv.permuteRows(channel)

	decay := l.take("ssm_a", from+"A_log", l.ValueHeads)
	decay.column = head
	decay.edit = func(x float32) float32 { return float32(-math.Exp(float64(x))) }
	l.take("ssm_dt.bias", from+"dt_bias", l.ValueHeads).column = head
	l.take("ssm_norm.weight", from+"norm.weight", l.ValueSize)
	l.take("ssm_out.weight", from+"out_proj.weight", l.Width, values).column = value
}

func (l *layout) feedForward(suffix, from string, inner int) {
	l.take("ffn_gate"+suffix+".weight", from+"gate_proj.weight", inner, l.Width)
	l.take("ffn_up"+suffix+".weight", from+"up_proj.weight", inner, l.Width)
	l.take("ffn_down"+suffix+".weight", from+"down_proj.weight", l.Width, inner)
}

func (l *layout) experts() {
	l.take("ffn_gate_inp.weight", "mlp.gate.weight", l.Experts, l.Width).precise = true
	l.take("ffn_gate_inp_shexp.weight", "mlp.shared_expert_gate.weight", 1, l.Width).precise = true
	l.feedForward("_shexp", "mlp.shared_expert.", l.SharedWidth)

	inner := l.ExpertWidth
	gate := l.add("ffn_gate_exps.weight", l.Experts, inner, l.Width)
	up := l.add("ffn_up_exps.weight", l.Experts, inner, l.Width)
	down := l.add("ffn_down_exps.weight", l.Experts, l.Width, inner)
	if l.has("mlp.experts.gate_up_proj") {
		both := l.claim("mlp.experts.gate_up_proj", l.Experts, 2*inner, l.Width)
		for e := 0; e < l.Experts && l.err == nil; e++ {
			gate.append(both.part(2*e*inner, inner))
			up.append(both.part((2*e+1)*inner, inner))
		}
		down.append(l.claim("mlp.experts.down_proj", l.Experts, l.Width, inner))
		return
	}
	for e := 0; e < l.Experts && l.err == nil; e++ {
		from := fmt.Sprintf("mlp.experts.%d.", e)
		gate.append(l.claim(from+"gate_proj.weight", inner, l.Width))
		up.append(l.claim(from+"up_proj.weight", inner, l.Width))
		down.append(l.claim(from+"down_proj.weight", l.Width, inner))
	}
}
