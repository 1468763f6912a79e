package convert

import (
	"os"
	"testing"
)

func patchedConfig(arch, patch string) []byte {
	return patched(must(os.ReadFile(fixture(arch, "config.json"))), []byte(patch))
}

func TestCheckNamesWhatItRefuses(t *testing.T) {
	for _, test := range []struct{ arch, patch, want string }{
		{"llama", `<html>`, "not a model's configuration"},
		{"llama", `{"model_type": "gpt2"}`, `model type "gpt2"`},
		{"llama", `{"architectures": ["LlamaForSequenceClassification"]}`, "LlamaForSequenceClassification"},
		{"llama", `{"quantization_config": {"quant_method": "awq"}}`, "quantization_config"},
		{"llama", `{"attention_bias": true}`, "attention_bias"},
		{"llama", `{"mlp_bias": true}`, "mlp_bias"},
		{"llama", `{"hidden_act": "gelu"}`, `"gelu"`},
		{"llama", `{"model_type": "mistral", "max_position_embeddings": 32768}`, "sliding_window of 4096"},
		{"llama", `{"hidden_size": null}`, "hidden_size is missing"},
		{"llama", `{"hidden_size": "wide"}`, "hidden_size"},
		{"llama", `{"vocab_size": 1000000000000}`, "vocab_size has the absurd value"},
		{"llama", `{"num_attention_heads": -4}`, "num_attention_heads has the absurd value"},
		{"llama", `{"num_key_value_heads": 3}`, "not a multiple of num_key_value_heads"},
		{"llama", `{"rms_norm_eps": -1}`, "rms_norm_eps"},
		{"llama", `{"head_dim": 41}`, "41 rotated values"},
		{"llama", `{"partial_rotary_factor": 0.5}`, "partial_rotary_factor"},
		{"llama", `{"rope_theta": -1}`, "rope_theta"},
		{"llama", `{"rope_scaling": {"rope_type": "longrope"}}`, `"longrope"`},
		{"llama", `{"rope_scaling": {"high_freq_factor": 1}}`, "high_freq_factor"},
		{"qwen3", `{"rope_scaling": {"type": "linear"}}`, "positive factor"},
		{"qwen3", `{"rope_scaling": {"type": "yarn", "factor": 4, "attention_factor": 1}}`, "attention_factor"},
		{"qwen3", `{"use_sliding_window": true, "sliding_window": 128}`, "sliding_window of 128"},
		{"qwen3", `{"layer_types": ["full_attention", "sliding_attention", "full_attention"]}`, `"sliding_attention"`},
		{"qwen35", `{"text_config": {"layer_types": []}}`, "0 entries for 4 layers"},
		{"qwen35", `{"text_config": {"linear_num_value_heads": 5}}`, "not a multiple of linear_num_key_heads"},
		{"qwen35", `{"text_config": {"linear_value_head_dim": 64}}`, "linear_value_head_dim of 64"},
		{"qwen35moe", `{"num_experts_per_tok": 8}`, "more than num_experts"},
	} {
		checkRefusal(t, Check(patchedConfig(test.arch, test.patch)), test.want)
	}
}

func TestConfigKeys(t *testing.T) {
	for _, test := range []struct {
		arch, patch string
		want        map[string]any
	}{
		{"llama", `{"head_dim": null, "num_key_value_heads": null, "rope_theta": null}`, map[string]any{
			"llama.attention.key_length": uint32(24), "llama.attention.head_count_kv": uint32(4),
			"llama.rope.freq_base": float32(1e4),
		}},
		{"qwen3", `{"rope_scaling": {"type": "linear", "factor": 2}}`, map[string]any{
			"qwen3.rope.scaling.type": "linear", "qwen3.rope.scaling.factor": float32(2),
			"qwen3.rope.freq_base": float32(1e6),
		}},
		{"qwen3", `{"rope_parameters": {
			"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 1024, "rope_theta": 50
		}}`, map[string]any{
			"qwen3.rope.scaling.type": "yarn", "qwen3.rope.scaling.factor": float32(4),
			"qwen3.rope.scaling.original_context_length": uint32(1024), "qwen3.rope.freq_base": float32(50),
		}},
		{"qwen35moe", `{"layer_types": ["full_attention", "linear_attention", "linear_attention"]}`, map[string]any{
			"qwen35moe.attention.recurrent_layers": []bool{false, true, true},
		}},
	} {
		checkKeys(t, must(parseConfig(patchedConfig(test.arch, test.patch))).metadata(), test.want)
	}
}
