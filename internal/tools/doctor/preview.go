package doctor

import (
	"context"
	"fmt"

	"strata/internal/contract"
	"strata/internal/engine/model"
	"strata/internal/files/storage"
	"strata/internal/hub"
	"strata/internal/text/shell"
	"strata/internal/text/units"
	"strata/internal/tools/estimate"
	"strata/internal/tools/synthetic"
)

// absent is a model that is not on this PC, with headers that stand for its own.
type absent struct {
	name     string
	fsys     storage.FS
	settings contract.Settings
	// bytes are still to be downloaded.
	bytes int64
}

// findAbsent sends no request for a release of the catalogue. Of any other model it reads the headers from the hub.
func findAbsent(ctx context.Context, o Options) (absent, error) {
	release, listed := hub.Find(o.Model)
	if !listed {
		remote, err := hub.Peek(ctx, o.Model, o.Hub)
		s := o.Engine
		s.Model, s.Draft, s.Table = remote.Path, "", ""
		s.Tower = ""
		return absent{remote.Name, remote.FS, s, remote.Bytes}, err
	}
	outline, err := synthetic.Outline(release.Name)
	if err != nil {
		return absent{}, err
	}
	s, fsys := outline.Apply(o.Engine)
	s.Tower = ""
	return absent{release.Name, fsys, s, max(release.Bytes-hub.Held(release, o.Hub).Bytes, 0)}, nil
}

// previewModel examines a model before its download, as if other programs were closed and it lay where downloads go.
func (r *Report) previewModel(ctx context.Context, o Options) error {
	a, err := findAbsent(ctx, o)
	if err != nil {
		return err
	}
	m, err := model.Open(a.fsys, a.settings)
	if err != nil {
		return err
	}
	defer m.Close()
	costs, err := estimate.Open(a.fsys, a.settings)
	if err != nil {
		return err
	}
	pc, err := thisPC(ctx, o, o.store(true))
	if err != nil {
		return err
	}
	r.describeModel(a.name, m, o)
	r.Model.DownloadBytes = a.bytes
	tableRAM := r.examinePlan(costs.Sizes, pc.machine, o)
	r.judgeSpeed(pc, costs)

	if drive := pc.limits.Drive; pc.driveErr == nil {
		r.Model.Drive = &drive
		r.judgeLoad(drive)
		if m.NGrams != nil {
			r.judgeTable(drive, tableUse{rows: firstPrompt * m.NGrams.Heads(), ram: tableRAM, mode: o.Engine.TableMode})
		}
	}
	if dir, free, known := hub.Room(); known && free < a.bytes {
		r.find(Note, "make room, or choose another drive with HF_HUB_CACHE",
			"the download takes %s, and %s has only %s free", units.File(a.bytes), dir, units.File(free))
	}
	r.find(Note, fmt.Sprintf("`strata pull %s` fetches it", shell.Quote(o.Model)), "%s has not been downloaded", a.name)
	return nil
}

// judgeSpeed gives the report's model its estimate.
func (r *Report) judgeSpeed(pc PC, costs *estimate.Model) {
	outlook := pc.Judge(costs)
	r.Model.Estimate = &outlook
	r.Model.basis = pc.Basis()
	if outlook.Decode > 0 && outlook.Slow() {
		r.find(Slow, "`strata models` shows which models would be faster",
			"a first prompt of %s tokens would take about %v, and the answer would come at %s tokens a second",
			units.Count(longPrompt), span(longPrompt/outlook.LongPrompt), Rough(outlook.Decode))
	}
}

// recommendModel is for someone who has never served one.
func (r *Report) recommendModel(ctx context.Context, o Options) {
	pc, err := thisPC(ctx, o, o.store(true))
	if err != nil {
		return
	}
	choices, _ := pc.Survey(o.Hub)
	if best, ok := Recommend(choices); ok {
		r.find(Note, fmt.Sprintf("the best for this PC is %s; `strata doctor --model %[1]s` says how it would run",
			best.Name), "no model has been served yet")
	}
}
