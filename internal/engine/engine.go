// Package engine runs requests on a model. One goroutine loops over steps: it admits requests, plans a batch of their
// next tokens, runs it and samples. Callers only queue requests and collect tokens, so none can hold up a step.
package engine

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"

	"strata/internal/arena"
	"strata/internal/device"
	"strata/internal/device/cpu"
	"strata/internal/device/cpu/kernel"
	"strata/internal/gguf"
	"strata/internal/model"
	"strata/internal/ple"
	"strata/internal/quant"
)

const (
	// defaultParallel covers an agent's main conversation, its title request and a couple of subagents.
	defaultParallel = 4
	// defaultChunk gives each of 512 experts about 10 tokens to spread its unpacking over.
	defaultChunk = 512
)

// Options configure an engine. A zero value stands for the default.
type Options struct {
	Threads    int
	MaxContext int // tokens a sequence; the default is what the model was trained for
	Parallel   int // requests at once
	Chunk      int // prompt tokens a step
	// Table is a file with the n-gram table, to use in place of the model's own.
	Table *gguf.Model
	Log   *slog.Logger
}

// Engine serves one model.
type Engine struct {
	options Options
	model   *model.Model

	mutex   sync.Mutex
	status  Status
	queue   []*job
	ended   error         // why no more requests are taken
	arrived chan struct{} // holds a value if the queue may have grown
}

// New checks that files are a model that can be run. It reads no weights.
func New(files *gguf.Model, o Options) (*Engine, error) {
	m, err := model.New(files, model.Options{Table: o.Table, Cache: quant.F16})
	if err != nil {
		return nil, err
	}
	o.Threads = cmp.Or(o.Threads, cpu.DefaultThreads())
	o.MaxContext = cmp.Or(o.MaxContext, m.Context)
	o.Parallel = cmp.Or(o.Parallel, defaultParallel)
	o.Chunk = cmp.Or(o.Chunk, defaultChunk)
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	if o.MaxContext > m.Context {
		o.Log.Warn(fmt.Sprintf("the model was trained for a context of %d tokens; answers past that may be poor", m.Context))
	}
	e := &Engine{options: o, model: m, arrived: make(chan struct{}, 1), status: Status{Device: "cpu"}}
	for _, w := range m.Weights {
		e.status.WeightBytes += w.StoredBytes()
	}
	return e, nil
}

// Context is the most tokens that a prompt and its answer may have together.
func (e *Engine) Context() int { return e.options.MaxContext }

// Vocab is the number of token ids.
func (e *Engine) Vocab() int { return e.model.Vocab }

// Status returns a snapshot.
func (e *Engine) Status() Status {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	status := e.status
	status.Queued = len(e.queue)
	return status
}

func (e *Engine) update(change func(*Status)) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	change(&e.status)
}

// Run loads the weights and then serves requests. It returns nil once ctx ends, or the reason why loading failed.
func (e *Engine) Run(ctx context.Context) error {
	d := cpu.New(kernel.Variants()[0], e.options.Threads)
	defer d.Close()
	e.update(func(s *Status) { s.Device = d.Name() })
	err := e.serve(ctx, d)
	if ctx.Err() != nil {
		err = nil
	}
	e.end(cmp.Or(err, ErrStopped))
	return err
}

func (e *Engine) serve(ctx context.Context, d device.Device) error {
	ram, err := arena.New(d.RAMBytes(e.model.Weights))
	if err != nil {
		return err
	}
	defer ram.Close()
	err = d.Load(ctx, e.model.Weights, ram.Bytes, func(bytes int64) {
		e.update(func(s *Status) { s.LoadedBytes += bytes })
	})
	if err != nil {
		return err
	}
	e.update(func(s *Status) { s.Ready = true })

	var table model.RowReader
	if e.model.NGrams != nil {
		table = ple.NewTable(e.model.NGrams.Table)
	}
	runner := model.NewRunner(e.model, d, table)
	l := &loop{Engine: e, runner: runner, idle: idleSequences{runner: runner}}
	l.run(ctx)
	return nil
}

// end fails the queued requests, and all later ones.
func (e *Engine) end(reason error) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	for _, j := range e.queue {
		j.finish(reason)
	}
	e.queue, e.ended, e.status.Ready = nil, reason, false
}
