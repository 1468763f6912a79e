package hub

import (
	"fmt"
	"math"
	"strings"
)

// Quality is what others have published of a release. A figure of 0 was not found.
type Quality struct {
	// SameToken is how often, in per cent, its likeliest next token is that of the Q8_0 release.
	SameToken float64 `json:"same_top_token_percent,omitempty"`
	// Tasks is its average score on AIME25, GPQA-Diamond and LiveCodeBench.
	Tasks float64 `json:"task_average,omitempty"`
	// SWEBench is its score on SWE-bench Verified, in per cent of the whole model's.
	SWEBench float64 `json:"swe_bench_percent_of_whole,omitempty"`
}

// QualityLegend explains the words of Quality.String, and credits the figures.
var QualityLegend = []string{
	"top: how often the likeliest token is Q8_0's, as upstream Strata measured it (its docs/QUANTS.md)",
	"tasks: ISTA-DASLab's average of AIME25, GPQA-Diamond and LiveCodeBench; 93.1 unquantised",
	"SWE-bench: ISTA-DASLab's score, as a share of the whole model's (upstream Strata's docs/MODELS.md)",
}

// published has nothing for Unsloth's v3.1 exports, which are other files than those that were measured.
var published = map[string]Quality{
	flashNext + ":q2_0":       {SameToken: 80.60, Tasks: 89.07},
	flashNext + ":iq2_xs":     {Tasks: 89.16},
	flashNext + ":iq3_xxs":    {SameToken: 84.46, Tasks: 92.57},
	flashNext + ":iq3_s":      {SameToken: 87.69, Tasks: 93.26},
	flashNext + "-coder":      {SWEBench: 91},
	flashNext + ":ud-iq4_xs":  {SameToken: 88.91},
	flashNext + ":ud-q4_k_xl": {SameToken: 93.09},
	flashNext + ":ud-q5_k_xl": {SameToken: 94.55},
	flashNext + ":ud-q6_k_xl": {SameToken: 94.61},
	flashNext + ":q8_0":       {SameToken: 100},
}

// worth is this project's own judgement of what a release's answers are worth to a coding agent. Within Flash-Next it
// follows the published figures. Only these releases are recommended: above four bits a model gets much slower and
// little better.
var worth = map[string]float64{
	flashNext + ":ud-q4_k_xl-v3.1": 1,
	flashNext + ":iq3_s":           0.95,
	flashNext + ":iq3_xxs":         0.92,
	flashNext + ":iq2_xs":          0.86,
	flashNext + ":q2_0":            0.84,
	flashNext + "-coder":           0.78,
	"qwen3.6-35b-a3b:ud-q4_k_xl":   0.55,
	"qwen3.5-0.8b":                 0.04,
	"qwen3-0.6b":                   0.025,
	"smollm2-135m":                 0.005,
}

// Quality returns the published figures.
func (r Release) Quality() Quality { return published[r.Name] }

// Worth is from 0, for a release that is never recommended, to 1.
func (r Release) Worth() float64 { return worth[r.Name] }

func (q Quality) String() string {
	var figures []string
	if q.SameToken > 0 {
		figures = append(figures, fmt.Sprintf("top %v%%", math.Round(10*q.SameToken)/10))
	}
	if q.Tasks > 0 {
		figures = append(figures, fmt.Sprintf("tasks %.1f", q.Tasks))
	}
	if q.SWEBench > 0 {
		figures = append(figures, fmt.Sprintf("SWE-bench %.0f%%", q.SWEBench))
	}
	if figures == nil {
		return "none published"
	}
	return strings.Join(figures, ", ")
}
