package bench

import (
	"fmt"
	"slices"
)

// Test is one thing to time.
type Test struct {
	// Prompt tokens are read in one request. If there are none, Decode tokens are generated.
	Prompt int `json:"prompt,omitempty"`
	Decode int `json:"decode,omitempty"`
	// Depth tokens are in the context before that.
	Depth int `json:"depth"`
	// Sequences decode at once, each with Window rows a step. Every window is filled, whatever is accepted.
	Sequences int `json:"sequences"`
	Window    int `json:"window"`
	// Text, if given, is a prompt that is answered greedily, with real drafts if Window is above 1.
	Text []int32 `json:"-"`
}

func (t Test) String() string {
	name := fmt.Sprint("decode ", t.Decode)
	switch {
	case t.Prompt > 0:
		name = fmt.Sprint("prompt ", t.Prompt)
	case t.Text != nil && t.Window > 1:
		return "answer, with drafts"
	case t.Text != nil:
		return "answer, without drafts"
	}
	if t.Depth > 0 {
		name += fmt.Sprint(" at depth ", t.Depth)
	}
	if t.Sequences > 1 {
		name += fmt.Sprintf(", %d sequences", t.Sequences)
	}
	if t.Window > 1 {
		name += fmt.Sprintf(", windows of %d", t.Window)
	}
	return name
}

// positions is the context that the test needs.
func (t Test) positions() int { return t.Depth + t.Prompt + t.Decode + len(t.Text) + t.Window + 2 }

// Result is a test's figures.
type Result struct {
	Name string `json:"name"`
	Test
	// Speed is the median of Samples, in tokens a second.
	Speed   float64   `json:"tokens_per_s"`
	Samples []float64 `json:"samples"`
	// Estimate is what the cost model of `strata models` gives for Speed. It has none for drafts or several sequences.
	Estimate float64 `json:"estimated_tokens_per_s,omitempty"`
	// Seconds, Work and Reads are totals over the samples.
	Seconds float64 `json:"seconds"`
	Work    []Work  `json:"operations"`
	Reads
	// Pass is set on a GPU. Work is then from one more run, by the GPU's clock.
	Pass *Pass `json:"pass,omitempty"`
	// Drafted and Accepted count draft tokens. With random weights Accepted would mean nothing, and is nil.
	Drafted  int64  `json:"drafted"`
	Accepted *int64 `json:"accepted,omitempty"`
}

func (r *Result) add(m measurement) {
	r.Samples = append(r.Samples, float64(m.tokens)/m.took.Seconds())
	r.Speed = median(r.Samples)
	r.Seconds += m.took.Seconds()
	r.Work = merge(r.Work, m.work...)
	r.WeightBytes += m.reads.WeightBytes
	r.TableBytes += m.reads.TableBytes
	r.Pass = m.pass
	r.Drafted += m.drafted
	if r.Accepted != nil {
		*r.Accepted += m.accepted
	}
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Total is the work of all operations.
func (r *Result) Total() (total Work) {
	for _, w := range r.Work {
		total.add(w)
	}
	return total
}

// Synthetic describes a model with random weights.
type Synthetic struct {
	Release string `json:"release"`
	Layers  int    `json:"layers"`
}

// PlanItem is one part of the model, and the bytes that it may take in each tier.
type PlanItem struct {
	Name string `json:"name"`
	VRAM int64  `json:"vram_bytes"`
	RAM  int64  `json:"ram_bytes"`
	Disk int64  `json:"disk_bytes"`
}

// Report is the results of one engine.
type Report struct {
	Device        string     `json:"device"`
	Threads       int        `json:"threads"`
	RandomWeights *Synthetic `json:"random_weights,omitempty"`
	Plan          []PlanItem `json:"plan"`
	GPU           *GPU       `json:"gpu,omitempty"`
	Limits        Limits     `json:"limits"`
	GPULimits     *GPULimits `json:"gpu_limits,omitempty"`
	Results       []Result   `json:"results"`
}
