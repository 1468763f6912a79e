package chat

import (
	"math"

	"strata/internal/files/gguf"
	"strata/internal/text/sample"
)

// presets are a model's recommended settings for an answer with reasoning and for one without.
type presets struct{ thinking, direct sample.Params }

// readPresets starts from what the architecture's makers recommend. A file's general.sampling keys outrank that, but
// they describe only the model's default mode, so a model that thinks by default keeps its preset for not thinking.
func readPresets(meta gguf.Metadata, thinks bool) presets {
	var p presets
	switch architecture, _ := meta.String("general.architecture"); architecture {
	case "qwen4exp", "qwen35", "qwen35moe":
		p.thinking = sample.Params{Temperature: 1, TopP: 0.95, TopK: 20}
		p.direct = sample.Params{Temperature: 0.7, TopP: 0.8, TopK: 20, PresencePenalty: 1.5}
	case "qwen3", "qwen3moe":
		p.thinking = sample.Params{Temperature: 0.6, TopP: 0.95, TopK: 20}
		p.direct = sample.Params{Temperature: 0.7, TopP: 0.8, TopK: 20}
	default:
		both := withFileSettings(sample.Params{Temperature: 0.7, TopP: 0.95, TopK: 40}, meta)
		return presets{thinking: both, direct: both}
	}
	p.thinking = withFileSettings(p.thinking, meta)
	if !thinks {
		p.direct = withFileSettings(p.direct, meta)
	}
	return p
}

// withFileSettings ignores a value that is out of range.
func withFileSettings(p sample.Params, meta gguf.Metadata) sample.Params {
	const prefix = "general.sampling."
	read := func(key string, most float64, field *float32) {
		if value, ok := meta.Float(prefix + key); ok && value >= 0 && value <= most {
			*field = float32(value)
		}
	}
	read("temp", math.MaxFloat32, &p.Temperature)
	read("top_p", 1, &p.TopP)
	read("min_p", 1, &p.MinP)
	read("penalty_repeat", math.MaxFloat32, &p.RepetitionPenalty)
	if k, ok := meta.Int(prefix + "top_k"); ok {
		p.TopK = max(k, 0)
	}
	return p
}
