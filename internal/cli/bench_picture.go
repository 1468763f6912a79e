package cli

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"strata/internal/contract"
	"strata/internal/engine/tower"
	"strata/internal/front/models"
	"strata/internal/tools/bench"
	"strata/internal/tools/synthetic"
)

// maxBenchPicture is the most tokens that Qwen's own preprocessing gives a picture.
const maxBenchPicture = 16384

func (c *benchCommand) checkPicture() error {
	switch {
	case c.Picture == nil:
		return nil
	case c.Ask != "":
		return errors.New("give either --ask or --picture, not both")
	}
	return checkRange("--picture", *c.Picture, 1, maxBenchPicture)
}

func (f *syntheticFlags) syntheticTower() (*synthetic.Tower, error) {
	m, err := f.syntheticModel()
	if err != nil {
		return nil, err
	}
	return synthetic.NewTower(m.Layers)
}

// openTower finds or makes the vision tower, and notes which in o.
func (c *benchCommand) openTower(
	ctx context.Context, s contract.Settings, o *bench.PictureOptions,
) (*tower.Tower, error) {
	if c.Synthetic != nil {
		t, err := c.syntheticTower()
		if err != nil {
			return nil, err
		}
		o.RandomWeights = &bench.Synthetic{Release: t.Release, Layers: t.Layers}
		fsys, path := t.Mount(s.FS())
		return tower.Open(fsys, path, t.Width)
	}
	_, s, meta, err := models.Find(ctx, c.Model, s)
	if err != nil {
		return nil, err
	}
	if s.Tower == "" {
		return nil, errors.New("--picture needs a vision tower, and this model has none; give one with --mmproj FILE")
	}
	architecture, _ := meta.String("general.architecture")
	width, _ := meta.Int(architecture + ".embedding_length")
	return tower.Open(s.FS(), s.Tower, width)
}

// timePicture is the whole command, given --picture.
func (c *benchCommand) timePicture(ctx context.Context) error {
	settings, err := c.settings()
	if err != nil {
		return err
	}
	o := bench.PictureOptions{Tokens: *c.Picture, Samples: defaultSamples, Budget: syntheticBudget, Log: slog.Default()}
	if c.Samples != nil {
		o.Samples = *c.Samples
		o.Budget = 0
	}
	t, err := c.openTower(ctx, settings, &o)
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	defer t.Close()
	return c.report(ctx, settings.Threads, func(threads int) (printer, error) {
		o.Threads = threads
		return bench.RunPicture(ctx, t, o)
	})
}
