package plan

import "fmt"

// Shortage is why a model can't run. Its text is one line, which also says what would fit.
type Shortage struct {
	Tier       string // "RAM" or "VRAM"
	Need, Free int64
}

func (s *Shortage) Error() string {
	return fmt.Sprintf("the model needs %d MiB of %s, and %d MiB is free", s.Need>>20, s.Tier, s.Free>>20)
}
