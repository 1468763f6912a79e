package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"strata/internal/engine/backend"
	"strata/internal/engine/model"
	"strata/internal/files/gguf"
	"strata/internal/hub"
	"strata/internal/plan"
	"strata/internal/text/units"
)

const (
	// firstPrompt is what a coding agent sends before its user's first word.
	firstPrompt = 8000
	// These are the waits that are worth a finding.
	slowPrompt, slowLoad = 15 * time.Second, 2 * time.Minute
)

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
	// LoadS is the time to read the weights. FirstPromptS is the most that 8,000 new tokens wait for the table's rows.
	LoadS        float64 `json:"load_s"`
	FirstPromptS float64 `json:"first_prompt_drive_s"`
	// Plan is empty if the model does not fit.
	Plan []PlanItem `json:"plan"`

	planLines []string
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

	r.Model = &Model{Name: source.Name, Path: files.Path, DraftLayer: m.CanDraft(), Plan: []PlanItem{}}
	r.Model.Architecture, _ = files.Meta.String("general.architecture")
	r.Model.WeightBytes = m.StoredBytes()
	if m.NGrams != nil {
		r.Model.TableBytes = m.NGrams.Table.Size()
		if !m.CanDraft() && o.Engine.Window != 1 {
			r.find(Slow, "a model from `strata models` comes with one; otherwise name it with --mtp", "there is no draft layer, so answers are slower than they could be")
		}
	}
	r.examineDrives(ctx, files, m.NGrams, r.examinePlan(backend.Sizes(m), machine, o), o)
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

func (r *Report) examineDrives(ctx context.Context, files *gguf.Files, ngrams *model.NGrams, tableRAM int64, o Options) {
	weights := slices.DeleteFunc(slices.Clone(files.Tensors), func(t *gguf.Tensor) bool { return ngrams != nil && t.Name == ngrams.Table.Name })
	file := slices.MaxFunc(weights, func(a, b *gguf.Tensor) int { return cmp.Compare(a.File.Size(), b.File.Size()) }).File
	drive, err := measureDrive(ctx, file, 0, file.Size())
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
	if r.Model.Drive = &drive; drive.Cached {
		r.find(Note, "", "the model's file system reads only through its cache, so the drive may be slower than measured")
	}
	if ngrams != nil {
		r.judgeTable(drive, min(firstPrompt*ngrams.Heads(), ngrams.Table.Rows()), tableRAM, o.Engine.TableCopyDir)
	}
}

func (r *Report) judgeLoad(d Drive) {
	if r.Model.LoadS = float64(r.Model.WeightBytes) / d.BytesPerSecond; r.Model.LoadS > slowLoad.Seconds() {
		r.find(Slow, "move the model to an SSD; HF_HUB_CACHE sets where downloads go",
			"each start takes about %v, to read %s at %s/s", span(r.Model.LoadS), units.File(r.Model.WeightBytes), units.File(int64(d.BytesPerSecond)))
	}
}

func (r *Report) judgeTable(d Drive, reads int, tableRAM int64, copyDir string) {
	m := r.Model
	passS := float64(m.TableBytes) / d.BytesPerSecond
	if m.FirstPromptS = float64(reads) / d.ReadsPerSecond; tableRAM >= m.TableBytes {
		m.FirstPromptS = min(m.FirstPromptS, passS) // by then all of it is in RAM
	}
	if m.FirstPromptS < slowPrompt.Seconds() {
		return
	}
	pass := span(passS)
	advice := fmt.Sprintf("move the model to an SSD, or keep a copy of its %s n-gram table on one with --ple-copy DIR", units.File(m.TableBytes))
	switch {
	case copyDir != "":
		advice = fmt.Sprintf("nothing, if %s is on an SSD: the table is read from there once it has been copied, which takes about %v", copyDir, pass)
	case tableRAM >= m.TableBytes:
		advice = fmt.Sprintf("wait about %v after each start, while the table is read into RAM; or %s", pass, advice)
	}
	r.find(Slow, advice, "a first 8,000-token prompt waits up to %v for this drive, which gives %.0f random reads a second; "+
		"it is served all the same, and text that was seen before is quick", span(m.FirstPromptS), d.ReadsPerSecond)
}

// span rounds a time to what is worth saying.
func span(seconds float64) time.Duration {
	d := time.Duration(min(seconds, 1e9) * float64(time.Second))
	if d < 10*time.Second {
		return max(d.Round(100*time.Millisecond), 100*time.Millisecond)
	}
	return d.Round(time.Second)
}
