package bench

import (
	"cmp"
	"context"
	"slices"

	"strata/internal/contract"
	"strata/internal/engine/model"
	"strata/internal/files/gguf"
	"strata/internal/files/storage"
	"strata/internal/plan"
	"strata/internal/tools/estimate"
)

// addEstimates sets the figures of the cost model beside those that were measured. The cost model is given only what
// `strata models` has: the header, the plan and brief timings of the machine.
func addEstimates(ctx context.Context, report *Report, fsys storage.FS, s contract.Settings, p *plan.Plan) error {
	m, err := estimate.Open(fsys, s)
	if err != nil {
		return err
	}
	var limits estimate.Limits
	if limits.CPU, err = estimate.MeasureCPU(report.Threads, m.Types()); err != nil {
		return err
	}
	if p.ExpertsInFile > 0 || m.Sizes.Table > 0 {
		if limits.Drive, err = measureDrive(ctx, fsys, s); err != nil {
			return err
		}
		limits.Drive.Computed = report.RandomWeights != nil
	}
	if l := report.GPULimits; l != nil {
		limits.GPU = estimate.GPU{
			Memory: l.BytesPerSecond, Bus: l.UploadPerSecond, Madds: max(l.MatrixMadds, l.FloatMadds),
			RoundTripS: l.RoundTripSeconds,
		}
	}
	run := estimate.Run{Model: m, Plan: p, Limits: &limits}
	for i := range report.Results {
		switch r := &report.Results[i]; {
		case r.Prompt > 0:
			r.Estimate = run.Prompt(r.Prompt, r.Depth)
		case r.Sequences == 1 && r.Window == 1:
			r.Estimate = run.Decode(r.Depth + len(r.Text) + r.Decode/2)
		}
	}
	return nil
}

// measureDrive reads the largest of the files with the weights.
func measureDrive(ctx context.Context, fsys storage.FS, s contract.Settings) (estimate.Drive, error) {
	m, err := model.Open(fsys, s.WithDefaults())
	if err != nil {
		return estimate.Drive{}, err
	}
	defer m.Close()
	weights := slices.DeleteFunc(slices.Clone(m.Files().Tensors), func(t *gguf.Tensor) bool {
		return m.NGrams != nil && t.Name == m.NGrams.Table.Name
	})
	byFileSize := func(a, b *gguf.Tensor) int { return cmp.Compare(a.File.Size(), b.File.Size()) }
	file := slices.MaxFunc(weights, byFileSize).File
	return estimate.MeasureDrive(ctx, file, 0, file.Size(), estimate.BriefProbe)
}
