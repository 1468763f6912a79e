package doctor

import (
	"cmp"
	"context"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"strata/internal/contract"
	"strata/internal/hub"
	"strata/internal/tools/estimate"
)

// A release's merit is the worth of its answers, less for the wait. It changes smoothly with the estimate, so the
// recommendation moves only between releases of nearly equal merit.
const (
	// An agent's typical turn reads turnPrompt new tokens, and writes turnAnswer.
	turnPrompt, turnAnswer = 2000, 400
	// A turn of patience seconds leaves a quarter of the worth.
	patience = 120
	// Another download has to be better by more than this.
	heldMerit = 1.1
	// Below so many tokens a second, an agent's first prompt takes over a quarter of an hour.
	leastPromptSpeed = 9
)

// Choice is a release of the catalogue, on this PC.
type Choice struct {
	hub.Release
	Outlook
	Held hub.Holding
	// NoRoom is set if the disk can't take the rest of it.
	NoRoom bool
}

// outlines describes each release of the catalogue.
func outlines(s contract.Settings) ([]*estimate.Model, error) {
	releases := hub.Catalogue()
	models := make([]*estimate.Model, len(releases))
	var all errgroup.Group
	all.SetLimit(runtime.NumCPU())
	for i, release := range releases {
		all.Go(func() (err error) {
			models[i], err = estimate.OfRelease(release.Name, s)
			return err
		})
	}
	return models, all.Wait()
}

// Survey judges the whole catalogue.
func (pc PC) Survey(o hub.Options) (choices []Choice, err error) {
	models, err := outlines(pc.settings)
	if err != nil {
		return nil, err
	}
	_, free, known := hub.Room()
	for i, release := range hub.Catalogue() {
		held := hub.Held(release, o)
		noRoom := known && !held.Complete && release.Bytes-held.Bytes >= free
		choices = append(choices, Choice{release, pc.Judge(models[i]), held, noRoom})
	}
	return choices, nil
}

// Others judges the downloaded models that are not in the catalogue. Of their Release they have only a name.
func (pc PC) Others(ctx context.Context, o hub.Options) (choices []Choice) {
	for _, held := range hub.Others(o) {
		c := Choice{Release: hub.Release{Name: held.Name}, Held: held}
		if held.Complete {
			c.Outlook = pc.judgeDownloaded(ctx, held.Name, o)
		}
		choices = append(choices, c)
	}
	return choices
}

func (pc PC) judgeDownloaded(ctx context.Context, name string, o hub.Options) Outlook {
	source, err := hub.Local(ctx, name, o)
	if err != nil {
		return Outlook{}
	}
	s := pc.settings
	s.Model = source.Path
	m, err := estimate.Open(o.FS, s)
	if err != nil {
		return Outlook{Text: "can't be run; `strata doctor --model NAME` says why"}
	}
	return pc.Judge(m)
}

func (c Choice) merit() float64 {
	if c.LongPrompt < leastPromptSpeed {
		return 0
	}
	wait := 1 + c.turnSeconds/patience
	merit := c.Worth() / (wait * wait)
	if c.Held.Complete {
		merit *= heldMerit
	}
	return merit
}

// Best returns the choice of most merit, whether or not the disk has room for it.
func Best(choices []Choice) (Choice, bool) {
	if len(choices) == 0 {
		return Choice{}, false
	}
	best := slices.MaxFunc(choices, func(a, b Choice) int { return cmp.Compare(a.merit(), b.merit()) })
	return best, best.merit() > 0
}

// Recommend returns the best choice that the disk has room for.
func Recommend(choices []Choice) (Choice, bool) {
	return Best(slices.DeleteFunc(slices.Clone(choices), func(c Choice) bool { return c.NoRoom }))
}
