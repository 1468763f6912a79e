package model

import (
	"fmt"
	"math"
	"slices"
)

// neutralValues lists keys that would change a model's result and that strata does not apply. Each has the values,
// as printed, with which it changes nothing.
type neutralValues []struct {
	key    string
	values []string
}

var neutralInAnyModel = neutralValues{
	{"attention.causal", []string{"true"}},
	{"attention.clamp_kqv", []string{"0"}},
	{"attention.max_alibi_bias", []string{"0"}},
	{"attn_logit_softcapping", []string{"0"}},
	{"embedding_scale", []string{"0", "1"}},
	{"final_logit_softcapping", []string{"0"}},
	{"hidden_activation", []string{"silu", "swiglu"}},
	{"logit_scale", []string{"0", "1"}},
	{"residual_scale", []string{"0", "1"}},
	{"rope.scaling.yarn_ext_factor", []string{"-1", "1"}},
	{"rope.scaling.yarn_log_multiplier", []string{"0"}},
	{"rope.scaling.yarn_truncate", []string{"true"}},
}

var neutralInMixtures = neutralValues{
	{"expert_gating_func", []string{"0", "1"}}, // unset, or softmax
	{"expert_group_count", []string{"0", "1"}},
	{"expert_weights_norm", []string{"true"}},
	{"expert_weights_scale", []string{"0", "1"}},
	{"norm_top_k_prob", []string{"true"}},
}

// checkUnappliedKeys is checkAllUsed for keys. Most keys only describe a model, so an unknown one is no fault.
func (b *builder) checkUnappliedKeys() {
	b.checkNeutral(neutralInAnyModel)
	if len(b.Mixtures) > 0 {
		b.checkNeutral(neutralInMixtures)
	}
	const window, rotated = "attention.sliding_window", "prism.hadamard.version"
	b.checkApplied(window, b.countOr(window, b.Context) >= b.Context)
	b.check(b.meta[rotated] == nil, "the key %s says that the weights are rotated, which is not supported", rotated)
}

func (b *builder) checkNeutral(list neutralValues) {
	for _, n := range list {
		b.checkApplied(n.key, !b.has(n.key) || slices.Contains(n.values, fmt.Sprint(b.meta[b.prefix+n.key])))
	}
}

// checkAttentionScale allows only the usual one for heads of a width.
func (b *builder) checkAttentionScale(width int) {
	const key = "attention.scale"
	usual := 1 / math.Sqrt(float64(width))
	b.checkApplied(key, math.Abs(b.positiveOr(key, usual)/usual-1) < 1e-6)
}

func (b *builder) checkApplied(key string, holds bool) {
	b.check(holds, "the key %s%s is %.40q, which changes the model's result and is not supported",
		b.prefix, key, fmt.Sprint(b.meta[b.prefix+key]))
}
