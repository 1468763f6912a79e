// Package doctor examines this machine and a model on it, and says what will be slow and what to do about it.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime"

	"strata/internal/contract"
	"strata/internal/engine/backend"
	"strata/internal/hub"
)

// reportFormat is raised when a field of Report changes its meaning.
const reportFormat = 1

// Options say what to examine.
type Options struct {
	Version string
	// Model is a name that hub.Resolve takes, or empty for none. It need not be on this PC.
	Model string
	// Engine has no Model yet, and its Draft is as the user gave it.
	Engine contract.Settings
	Hub    hub.Options
	// SelfTest checks every kernel of the GPU and measures its speeds.
	SelfTest bool
	// Tune checks and tunes the GPU's driver afresh.
	Tune bool
	// Log hears how those two are getting on. It may be nil.
	Log *slog.Logger
	// Settings are shown as they are, so they must hold no secret.
	Settings []Setting
}

// Setting is one that came from a variable or the config file.
type Setting struct {
	Name   string `json:"name"`
	Value  string `json:"value"`
	Source string `json:"source"`
}

// Report is what was found.
type Report struct {
	Format   int       `json:"format"`
	Version  string    `json:"version"`
	System   string    `json:"system"`
	CPU      CPU       `json:"cpu"`
	Memory   Memory    `json:"memory"`
	GPUs     []GPU     `json:"gpus"`
	Folders  []Folder  `json:"folders"`
	Settings []Setting `json:"settings"`
	Model    *Model    `json:"model"`
	Findings []Finding `json:"findings"`
}

// Level is how much a finding matters.
type Level string

// The levels.
const (
	Note Level = "note"
	Slow Level = "slow"
	// Fault is something that keeps the model from being served as it was asked for.
	Fault Level = "fault"
)

// Finding says in plain words what is so, and what to do about it.
type Finding struct {
	Level  Level  `json:"level"`
	Text   string `json:"text"`
	Advice string `json:"advice,omitempty"`
}

func (r *Report) find(level Level, advice, format string, args ...any) {
	r.Findings = append(r.Findings, Finding{level, fmt.Sprintf(format, args...), advice})
}

// Faults counts the findings of that level.
func (r *Report) Faults() (n int) {
	for _, f := range r.Findings {
		if f.Level == Fault {
			n++
		}
	}
	return n
}

// Examine takes a few seconds, without the self-test. It downloads no model. What goes wrong becomes a finding.
func Examine(ctx context.Context, o Options) *Report {
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	r := &Report{
		Format: reportFormat, Version: o.Version,
		System: runtime.GOOS + "/" + runtime.GOARCH + " " + systemVersion(),
		GPUs:   []GPU{}, Settings: append([]Setting{}, o.Settings...), Findings: []Finding{},
	}
	machine, whyNoGPU := backend.Machine(o.Engine)
	r.examineCPU(o.Engine.Threads)
	r.examineMemory(machine)
	r.examineGPUs(ctx, o, machine.GPU, whyNoGPU)
	r.examineFolders(o.Hub.StateDir)
	if o.Model != "" {
		if err := r.examineModel(ctx, o, machine); err != nil {
			r.find(Fault, "`strata models` lists what is on this PC, and `strata pull` fetches the rest",
				"the model can't be used: %v", err)
		}
	} else {
		r.recommendModel(ctx, o)
	}
	return r
}
