package vulkan

// Tuning holds every choice whose best value depends on the card. All values give the right results. A new choice is a
// field here, with its default in defaultTuning.
type Tuning struct {
	// A product of up to FewRows streams its weights. With more rows, it works in tiles.
	FewRows int `json:"few_rows"`
	// SubmitAhead submits a decode step's next layer before the CPU's sum of this one: see handoff.go.
	SubmitAhead bool `json:"submit_ahead"`
}

// defaultTuning is what is used until the card has been timed.
func defaultTuning() Tuning {
	return Tuning{
		FewRows:     12,
		SubmitAhead: true,
	}
}
