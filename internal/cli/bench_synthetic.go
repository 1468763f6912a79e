package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"strata/internal/contract"
	"strata/internal/text/units"
	"strata/internal/tools/bench"
	"strata/internal/tools/synthetic"
)

const (
	// writeProgressInterval spaces the log's lines while files are written.
	writeProgressInterval = 5 * time.Second
	// syntheticBudget cuts the default number of samples, of which each takes minutes for a whole model on a slow PC.
	syntheticBudget = 2 * time.Minute
)

// syntheticFlags are bench's flags for a model with random weights.
type syntheticFlags struct {
	Synthetic *string `placeholder:"RELEASE" help:"Time a Flash-Next release with random weights, with no download."`

	Layers   *int   `placeholder:"N" help:"With --synthetic: only so many of the 48 layers."`
	TableMiB *int   `name:"table-mib" placeholder:"N" help:"With --synthetic: a smaller n-gram table."`
	Write    string `placeholder:"DIR" help:"With --synthetic: write the model's files here, and time nothing."`
}

func (c *benchCommand) checkSynthetic() (err error) {
	switch {
	case c.Synthetic == nil && (c.Layers != nil || c.TableMiB != nil || c.Write != ""):
		return errors.New("--layers, --table-mib and --write need --synthetic RELEASE")
	case c.Synthetic == nil:
		return nil
	case c.Model != "":
		return fmt.Errorf("give either a model (%s) or --synthetic, not both", c.Model)
	case c.Ask != "":
		return errors.New("--ask needs a real model: with --synthetic the answer is noise, which no draft can predict")
	}
	if c.Layers != nil {
		err = checkRange("--layers", *c.Layers, synthetic.MinLayers, synthetic.MaxLayers)
	}
	if c.TableMiB != nil {
		err = cmp.Or(err, checkRange("--table-mib", *c.TableMiB, 1, math.MaxInt32))
	}
	return err
}

func (f *syntheticFlags) syntheticModel() (*synthetic.Model, error) {
	var o synthetic.Options
	if f.Layers != nil {
		o.Layers = *f.Layers
	}
	if f.TableMiB != nil {
		o.TableBytes = int64(*f.TableMiB) << 20
	}
	return synthetic.New(*f.Synthetic, o)
}

func (c *benchCommand) prepareSynthetic(
	s contract.Settings, o bench.Options,
) (contract.Settings, bench.Options, error) {
	m, err := c.syntheticModel()
	if err != nil {
		return s, o, err
	}
	// The config file may give these for a real model, so they are no error.
	if s.Draft != "" || s.Table != "" || s.TableCopyDir != "" || c.StateDir != "" {
		slog.Info("a synthetic model uses no files: --mtp, --ple-gguf and --ple-copy are ignored, " +
			"and --state-dir holds only a GPU's tuning")
	}
	s, o.Engine.FS = m.Apply(s)
	o.RandomWeights = &bench.Synthetic{Release: m.Release, Layers: m.Layers}
	if c.Samples == nil {
		o.Budget = syntheticBudget
	}
	return s, o, nil
}

// toWrite is the model, or with --picture its vision tower.
func (c *benchCommand) toWrite() (*synthetic.Model, error) {
	if c.Picture == nil {
		return c.syntheticModel()
	}
	t, err := c.syntheticTower()
	if err != nil {
		return nil, err
	}
	return &t.Model, nil
}

func (c *benchCommand) writeSynthetic(ctx context.Context) error {
	m, err := c.toWrite()
	if err != nil {
		return err
	}
	total := units.File(m.Bytes())
	slog.Info(fmt.Sprintf("writing %d layers of %s with random weights (%s)", m.Layers, m.Release, total))
	lastLine := time.Now()
	paths, err := m.Write(ctx, c.Write, func(done int64) {
		if time.Since(lastLine) >= writeProgressInterval {
			slog.Info(fmt.Sprintf("written %s of %s", units.File(done), total))
			lastLine = time.Now()
		}
	})
	for _, path := range paths {
		fmt.Println(path)
	}
	return err
}
