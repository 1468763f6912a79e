package convert

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"strata/internal/files/gguf"
)

// ropeConfig holds the rotary embedding's settings in the layouts of both transformers 4 and 5.
type ropeConfig struct {
	Theta      float64         `json:"rope_theta"`
	Rotary     float64         `json:"partial_rotary_factor"`
	Scaling    *ropeParameters `json:"rope_scaling"`
	Parameters *ropeParameters `json:"rope_parameters"`

	// rope is the two layouts merged, with defaults filled in.
	rope ropeParameters
}

type ropeParameters struct {
	Type     string  `json:"rope_type"`
	OldType  string  `json:"type"`
	Theta    float64 `json:"rope_theta"`
	Rotary   float64 `json:"partial_rotary_factor"`
	Sections []int32 `json:"mrope_section"`

	Factor          float64 `json:"factor"`
	OriginalContext uint32  `json:"original_max_position_embeddings"`
	LowFactor       float64 `json:"low_freq_factor"`
	HighFactor      float64 `json:"high_freq_factor"`

	AttentionFactor float64 `json:"attention_factor"`
	MScaleAll       float64 `json:"mscale_all_dim"`
	BetaFast        float64 `json:"beta_fast"`
	BetaSlow        float64 `json:"beta_slow"`
	Truncate        *bool   `json:"truncate"`
}

// rotated is the number of a head's values that are rotated.
func (c *config) rotated() int { return int(float64(c.HeadSize) * c.rope.Rotary) }

func (c *config) resolveRope() error {
	c.rope = *cmp.Or(c.Scaling, c.Parameters, &ropeParameters{})
	r := &c.rope
	r.Type = cmp.Or(r.Type, r.OldType, "default")
	r.Theta = cmp.Or(r.Theta, c.Theta)
	r.Rotary = cmp.Or(r.Rotary, c.Rotary)
	r.OriginalContext = cmp.Or(r.OriginalContext, uint32(c.Context))
	switch {
	case r.Theta <= 0:
		return fmt.Errorf("rope_theta is %g; it must be positive", r.Theta)
	case r.Rotary <= 0 || r.Rotary > 1 || r.Rotary < 1 && !c.isHybrid():
		return fmt.Errorf("a partial_rotary_factor of %g is not supported", r.Rotary)
	case c.rotated() == 0 || c.rotated()%2 != 0:
		return fmt.Errorf("head_dim and partial_rotary_factor give %d rotated values, which do not make pairs",
			c.rotated())
	}
	return c.checkScaling()
}

func (c *config) checkScaling() error {
	r := &c.rope
	switch {
	case r.Type == "default":
		return nil
	case r.Type == "linear":
	case r.Type == "yarn":
		// The GGUF architectures have YaRN with its standard constants only.
		if r.AttentionFactor != 0 || r.MScaleAll != 0 || cmp.Or(r.BetaFast, 32) != 32 || cmp.Or(r.BetaSlow, 1) != 1 ||
			r.Truncate != nil && !*r.Truncate {
			return errors.New("yarn with its own attention_factor, mscale_all_dim, beta_fast, beta_slow or truncate " +
				"is not supported")
		}
	case r.Type == "llama3" && c.arch == "llama":
		if r.LowFactor <= 0 || r.HighFactor <= r.LowFactor {
			return errors.New("llama3 rope scaling needs 0 < low_freq_factor < high_freq_factor")
		}
	default:
		return fmt.Errorf("rope type %.40q is not supported for %s", r.Type, c.arch)
	}
	if r.Factor <= 0 {
		return fmt.Errorf("%s rope scaling needs a positive factor", r.Type)
	}
	return nil
}

// ropeMetadata returns the rotary embedding's keys, without the architecture's prefix.
func (c *config) ropeMetadata() gguf.Metadata {
	r := &c.rope
	meta := gguf.Metadata{"rope.freq_base": float32(r.Theta), "rope.dimension_count": uint32(c.rotated())}
	if r.Type == "linear" || r.Type == "yarn" {
		meta["rope.scaling.type"] = r.Type
		meta["rope.scaling.factor"] = float32(r.Factor)
	}
	if r.Type == "yarn" {
		meta["rope.scaling.original_context_length"] = r.OriginalContext
	}
	if c.isHybrid() {
		sections := []int32{11, 11, 10, 0}
		copy(sections, r.Sections)
		meta["rope.dimension_sections"] = sections
	}
	return meta
}

// llama3Divisors returns what each pair's frequency is divided by: 1 for short waves, the whole factor for waves
// that the original context barely covers, and a blend in between.
func (c *config) llama3Divisors() []float32 {
	r := &c.rope
	divisors := make([]float32, c.rotated()/2)
	for i := range divisors {
		wavelength := 2 * math.Pi * math.Pow(r.Theta, float64(i)/float64(len(divisors)))
		turns := float64(r.OriginalContext) / wavelength
		kept := min(max((turns-r.LowFactor)/(r.HighFactor-r.LowFactor), 0), 1)
		divisors[i] = float32(1 / (kept + (1-kept)/r.Factor))
	}
	return divisors
}
