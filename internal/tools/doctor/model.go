package doctor

import (
	"cmp"
	"context"
	"slices"
	"time"

	"strata/internal/engine/backend"
	"strata/internal/engine/model"
	"strata/internal/engine/ple"
	"strata/internal/files/gguf"
	"strata/internal/hub"
	"strata/internal/plan"
	"strata/internal/sys/hardware"
	"strata/internal/text/units"
)

// slowLoad is the time to load the weights that is worth a finding.
const slowLoad = 2 * time.Minute

// Model is the model that was examined.
type Model struct {
	Name         string `json:"name"`
	Path         string `json:"path"`
	Architecture string `json:"architecture"`
	WeightBytes  int64  `json:"weight_bytes"`
	TableBytes   int64  `json:"table_bytes"`
	DraftLayer   bool   `json:"draft_layer"`
	// Drive holds the n-gram table if there is one, and otherwise the weights.
	Drive *Drive `json:"drive"`
	// LoadS is the time to read the weights. FirstPromptS is the most that 8,000 new tokens wait for the table.
	LoadS        float64 `json:"load_s"`
	FirstPromptS float64 `json:"first_prompt_drive_s"`
	// Plan is empty if the model does not fit.
	Plan []PlanItem `json:"plan"`

	planLines []string
	// argument is how the user named the model.
	argument string
}

// PlanItem is a part of the model, and the bytes that it takes in each tier.
type PlanItem struct {
	Name string `json:"name"`
	VRAM int64  `json:"vram_bytes"`
	RAM  int64  `json:"ram_bytes"`
	Disk int64  `json:"disk_bytes"`
}

func (r *Report) examineModel(ctx context.Context, o Options, machine plan.Machine) error {
	source, err := hub.Local(ctx, o.Model, o.Hub)
	if err != nil {
		return err
	}
	settings, _, err := source.Apply(ctx, o.Engine, o.Hub)
	if err != nil {
		return err
	}
	m, err := model.Open(settings.FS(), settings)
	if err != nil {
		return err
	}
	defer m.Close()
	files := m.Files()

	r.Model = &Model{
		Name: source.Name, Path: files.Path, DraftLayer: m.CanDraft(), Plan: []PlanItem{}, argument: o.Model,
	}
	r.Model.Architecture, _ = files.Meta.String("general.architecture")
	r.Model.WeightBytes = m.StoredBytes()
	if m.NGrams != nil {
		r.Model.TableBytes = m.NGrams.Table.Size()
		if !m.CanDraft() && o.Engine.Window != 1 {
			r.find(Slow, "a model from `strata models` comes with one; otherwise name it with --mtp",
				"there is no draft layer, so answers are slower than they could be")
		}
	}
	tableRAM := r.examinePlan(backend.Sizes(m), machine, o)
	use := tableUse{ram: tableRAM, mode: o.Engine.TableMode, copyDir: o.Engine.TableCopyDir}
	r.examineDrives(ctx, files, m.NGrams, use)
	return nil
}

// examinePlan returns the RAM that is left for the n-gram table.
func (r *Report) examinePlan(sizes plan.Model, machine plan.Machine, o Options) (tableRAM int64) {
	machine.SlowDrive = o.Engine.TableMayTakeRAM()
	p, notOnGPU, err := backend.Preview(sizes, machine, o.Engine)
	if notOnGPU != nil {
		r.find(Slow, "", "the GPU won't be used: %v", notOnGPU)
	}
	if err != nil {
		r.find(Fault, "`strata models` shows which models fit", "%v", err)
		return 0
	}
	for _, item := range p.Items {
		r.Model.Plan = append(r.Model.Plan, PlanItem(item))
	}
	r.Model.planLines = p.Lines()
	for _, note := range p.Notes {
		r.find(Slow, "", "%s", note)
	}
	return p.TableRAM
}

func (r *Report) examineDrives(ctx context.Context, files *gguf.Files, ngrams *model.NGrams, use tableUse) {
	weights := slices.DeleteFunc(slices.Clone(files.Tensors), func(t *gguf.Tensor) bool {
		return ngrams != nil && t.Name == ngrams.Table.Name
	})
	largest := slices.MaxFunc(weights, func(a, b *gguf.Tensor) int { return cmp.Compare(a.File.Size(), b.File.Size()) })
	drive, err := measureDrive(ctx, largest.File, 0, largest.File.Size())
	if err == nil {
		r.judgeLoad(drive)
		if ngrams != nil {
			drive, err = measureDrive(ctx, ngrams.Table.File, ngrams.Table.Offset, ngrams.Table.Size())
		}
	}
	if err != nil {
		r.find(Fault, "check the drive and its cable, or move the model to another", "%v", err)
		return
	}
	r.Model.Drive = &drive
	if drive.Cached {
		r.find(Note, "",
			"the model's file system reads only through its cache, so the drive may be slower than measured")
	}
	if ngrams != nil {
		use.rows = min(firstPrompt*ngrams.Heads(), ngrams.Table.Rows())
		use.fasterDir, _ = hardware.ListDrives().FasterFolder(drive.File, ple.CopyBytes(ngrams.Table))
		r.judgeTable(drive, use)
	}
}

func (r *Report) judgeLoad(d Drive) {
	m := r.Model
	m.LoadS = float64(m.WeightBytes) / d.BytesPerSecond
	if m.LoadS > slowLoad.Seconds() {
		r.find(Slow, "move the model to an SSD; HF_HUB_CACHE sets where downloads go",
			"each start takes about %v, to read %s at %s/s",
			span(m.LoadS), units.File(m.WeightBytes), units.File(int64(d.BytesPerSecond)))
	}
}

// span rounds a time to what is worth saying.
func span(seconds float64) time.Duration {
	d := time.Duration(min(seconds, 1e9) * float64(time.Second))
	if d < 10*time.Second {
		return max(d.Round(100*time.Millisecond), 100*time.Millisecond)
	}
	return d.Round(time.Second)
}
