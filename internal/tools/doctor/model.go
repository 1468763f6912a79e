package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/backend"
	"strata/internal/engine/model"
	"strata/internal/engine/ple"
	"strata/internal/engine/tower"
	"strata/internal/files/gguf"
	"strata/internal/hub"
	"strata/internal/plan"
	"strata/internal/sys/hardware"
	"strata/internal/text/units"
	"strata/internal/tools/estimate"
)

// slowLoad is the time to load the weights that is worth a finding.
const slowLoad = 2 * time.Minute

// Drive is the measured speed of one.
type Drive = estimate.Drive

// probeTime is how long each of a drive's two speeds is measured for.
const probeTime = time.Second

// Model is the model that was examined.
type Model struct {
	Name string `json:"name"`
	// Path is empty for a model that is not on this PC. DownloadBytes is then what it takes to get.
	DownloadBytes int64  `json:"download_bytes"`
	Path          string `json:"path"`
	Architecture  string `json:"architecture"`
	WeightBytes   int64  `json:"weight_bytes"`
	TableBytes    int64  `json:"table_bytes"`
	DraftLayer    bool   `json:"draft_layer"`
	// Tower is the file with its vision tower, or is empty.
	Tower string `json:"vision_tower"`
	// Drive holds the n-gram table if there is one, and otherwise the weights.
	Drive *Drive `json:"drive"`
	// LoadS is the time to read the weights. FirstPromptS is the most that 8,000 new tokens wait for the table.
	LoadS        float64 `json:"load_s"`
	FirstPromptS float64 `json:"first_prompt_drive_s"`
	// Plan is empty if the model does not fit.
	Plan []PlanItem `json:"plan"`

	// Estimate is nil if the model's drive could not be measured. Quality is empty if none is published.
	Estimate *Outlook    `json:"estimate"`
	Quality  hub.Quality `json:"published_quality"`

	planLines []string
	// basis says what the estimate rests on.
	basis []string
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
	if errors.Is(err, hub.ErrNotHere) {
		return r.previewModel(ctx, o)
	}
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
	costs, err := estimate.Open(settings.FS(), settings)
	if err != nil {
		return err
	}
	r.describeModel(source.Name, m, o)
	r.Model.Path = m.Files().Path
	if m.NGrams != nil && !m.CanDraft() && o.Engine.Window != 1 {
		r.find(Slow, "a model from `strata models` comes with one; otherwise name it with --mtp",
			"there is no draft layer, so answers are slower than they could be")
	}
	if release, ok := hub.Find(o.Model); ok && o.Engine.Tower == "" && hub.LacksTower(release, o.Hub) {
		r.find(Note, "`strata pull "+release.Name+"` fetches it",
			"the model reads no pictures without its vision tower")
	}
	if settings.Tower != "" {
		costs.Sizes.Tower = r.examineTower(settings.WithDefaults(), m.Width)
	}
	tableRAM := r.examinePlan(costs.Sizes, machine, o)
	use := tableUse{ram: tableRAM, mode: o.Engine.TableMode, copyDir: o.Engine.TableCopyDir}
	r.examineDrives(ctx, m.Files(), m.NGrams, use)
	if r.Model.Drive == nil {
		return nil
	}
	pc, err := measurePC(machine, o, o.store(true))
	if err != nil {
		r.find(Note, "", "the speed can't be estimated: %v", err)
		return nil
	}
	pc.limits.Drive = *r.Model.Drive
	downloads, _, _ := hub.Room()
	o.store(true).ForgetDrive(downloads)
	r.judgeSpeed(pc, costs)
	return nil
}

func (r *Report) examineTower(s contract.Settings, width int) plan.Tower {
	t, err := tower.Open(s.FS(), s.Tower, width)
	if err != nil {
		r.find(Note, "name another with --mmproj", "the vision tower can't be used: %v", err)
		return plan.Tower{}
	}
	defer t.Close()
	r.Model.Tower = s.Tower
	return backend.TowerSizes(t, s.PictureTokens, width)
}

func (r *Report) describeModel(name string, m *model.Model, o Options) {
	release, _ := hub.Find(name)
	r.Model = &Model{
		Name: name, WeightBytes: m.StoredBytes(), DraftLayer: m.CanDraft(), Plan: []PlanItem{},
		Quality: release.Quality(), argument: o.Model,
	}
	r.Model.Architecture, _ = m.Files().Meta.String("general.architecture")
	if m.NGrams != nil {
		r.Model.TableBytes = m.NGrams.Table.Size()
	}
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
	drive, err := estimate.MeasureDrive(ctx, largest.File, 0, largest.File.Size(), probeTime)
	if err == nil {
		r.judgeLoad(drive)
		if ngrams != nil {
			table := ngrams.Table
			drive, err = estimate.MeasureDrive(ctx, table.File, table.Offset, table.Size(), probeTime)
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
