package backend

import (
	"errors"
	"fmt"

	"strata/internal/contract"
	"strata/internal/engine/tower"
	"strata/internal/plan"
	"strata/internal/sys/hardware"
	"strata/internal/text/units"
)

// ErrNoRoom is wrapped by the error of a NewEncoder that may succeed once some RAM has been freed.
var ErrNoRoom = errors.New("RAM has no room for it")

// Encoder is a vision tower that has its memory, which Close gives back.
type Encoder struct {
	*tower.Encoder
	// RAM is how much of that is the system's.
	RAM int64
}

// TowerSizes measures a tower that reads pictures of up to so many tokens, for a model of the given width.
func TowerSizes(t *tower.Tower, tokens, width int) plan.Tower {
	// Embeddings are held by the cache of recent ones, and for the next chunk of a prompt.
	embeddings := 2 * 4 * int64(contract.HeldPictureTokens(tokens)) * int64(width)
	return plan.Tower{Device: t.WeightBytes() + t.WorkspaceBytes(tokens), Host: t.HostBytes(tokens) + embeddings}
}

func (o *Loader) towerSizes() plan.Tower {
	if o.Tower == nil {
		return plan.Tower{}
	}
	return TowerSizes(o.Tower, o.Settings.PictureTokens, o.Model.Width)
}

// NewEncoder takes the memory for a tower that reads pictures of up to so many tokens.
func (b *Backend) NewEncoder(t *tower.Tower, tokens int) (*Encoder, error) {
	// The system would grant more than it has, and later kill the process.
	need := b.towerSizes.Device + b.towerSizes.Host
	if total, available := hardware.Memory(); total > 0 && available < need {
		return nil, fmt.Errorf("%w: it needs %s, and %s is free; close other programs",
			ErrNoRoom, units.Memory(need), units.Memory(available))
	}
	encoder, err := t.NewEncoder(b.host, tokens)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoRoom, err)
	}
	return &Encoder{encoder, need}, nil
}
