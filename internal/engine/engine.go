// Package engine runs requests on a model. One goroutine loops over steps: it admits requests, plans a batch of their
// next tokens, runs it and samples. It waits for nothing but the device. Callers only queue requests and collect
// tokens, and a request whose table rows or saved state are still being read sits out until they have come.
package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"strata/internal/engine/model"
	"strata/internal/engine/ple"
	"strata/internal/engine/prefix"
	"strata/internal/files/gguf"
	"strata/internal/sys/progress"
	"strata/internal/text/grammar"
	"strata/internal/text/tokenizer"
)

// closingTime is for storing saved prefixes at shutdown.
const closingTime = 5 * time.Second

// Engine serves one model.
type Engine struct {
	options  Options
	model    *model.Model
	compiler func() (*grammar.Compiler, error)
	// awake holds a value if the loop may have something to do.
	awake chan struct{}

	mutex   sync.Mutex
	status  Status
	queue   []*job
	running []*job // in order of admission; only the loop changes it, so the loop may read it freely
	table   *ple.Table
	ended   error // why no more requests are taken
}

// New checks that files are a model that can be run. It reads no weights.
func New(files *gguf.Model, o Options) (*Engine, error) {
	o.fillDefaults()
	if o.Draft == nil && model.HasDraftLayer(files) {
		o.Draft = files
	}
	if o.Window == 1 {
		o.Draft = nil
	}
	m, err := model.New(files, model.Options{Table: o.Table, Cache: o.CacheType(), Draft: o.Draft})
	if err != nil {
		return nil, err
	}
	o.MaxContext = cmp.Or(o.MaxContext, m.Context)
	e := &Engine{options: o, model: m, awake: make(chan struct{}, 1), status: Status{Device: "cpu", QueueLimit: o.Queue}}
	for _, w := range m.Weights {
		e.status.WeightBytes += w.StoredBytes()
	}
	e.compiler = sync.OnceValues(func() (*grammar.Compiler, error) {
		t, err := tokenizer.New(files.Meta)
		if err != nil {
			return nil, err
		}
		return grammar.NewCompiler(t), nil
	})
	return e, nil
}

// Context is the most tokens that a prompt and its answer may have together.
func (e *Engine) Context() int { return e.options.MaxContext }

// Threads is the number of compute threads.
func (e *Engine) Threads() int { return e.options.Threads }

// Vocab is the number of token ids.
func (e *Engine) Vocab() int { return e.model.Vocab }

func (e *Engine) wake() { notify(e.awake) }

// Run loads the weights and then serves requests. It returns nil once ctx ends, or else the reason why loading or the
// device failed. Either way, the requests in flight end with an error that wraps ErrStopped.
func (e *Engine) Run(ctx context.Context) error {
	err := e.serve(ctx)
	if ctx.Err() != nil {
		err = nil
	}
	reason := ErrStopped
	if err != nil {
		reason = fmt.Errorf("%w: %w", ErrStopped, err)
	}
	e.end(reason)
	return err
}

func (e *Engine) serve(ctx context.Context) error {
	o := &e.options
	if o.MaxContext > e.model.Context {
		o.Log.Warn(fmt.Sprintf("the model was trained for a context of %d tokens; answers past that may be poor", e.model.Context))
	}
	compute, loading := o.Board.Add(progress.Compute, "computing a step", "layers"), o.Board.Add(progress.Drive, "loading the weights", "bytes")
	loading.Begin(e.Status().WeightBytes)
	// Indexing the vocabulary takes a moment that the first request with tools should not have to wait for.
	go e.compiler() //nolint:errcheck // that request reports the error
	b, err := e.openBackend(ctx, compute, func(bytes int64) {
		loading.Advance(bytes)
		e.update(func(s *Status) { s.LoadedBytes += bytes })
	})
	loading.End()
	if err != nil {
		return err
	}
	defer b.close()

	l := &loop{
		Engine: e, backend: b, runner: model.NewRunner(e.model, o.WrapDevice(b.Device), compute),
		chunk: cmp.Or(o.Chunk, b.chunk), budget: cmp.Or(o.CacheRAM, b.cacheRAM),
		busy: o.Board.Add(progress.Compute, "scheduling and sampling", "steps"),
	}
	if e.model.NGrams != nil {
		closeTable, err := e.openTable(b.tableRAM, l.budget)
		if err != nil {
			return err
		}
		defer closeTable()
	}
	l.cache = prefix.New(l.runner, prefix.Options{
		RAM: l.budget, Disk: o.CacheDisk, Dir: o.State, Wake: e.wake,
		Identity: sha256.Sum256(fmt.Append(nil, e.model.Identity, b.layout)),
	})
	defer l.cache.Close(closingTime)
	e.update(func(s *Status) { s.Ready = true })
	return l.run(ctx)
}

func (e *Engine) openTable(ram, reserve int64) (closeTable func(), err error) {
	o := &e.options
	// The table gives way under memory pressure, so it need not leave room for the largest cache that there could be.
	reserve = min(reserve, e.model.SequenceBytes(32<<10)+8*int64(e.model.StateBytes))
	table, err := ple.Open(e.model.NGrams.Table, ple.Options{
		Mode: o.TableMode, CopyDir: o.TableCopyDir, RAM: ram, Reserve: reserve,
		Shared: o.Shared, State: o.State, Board: o.Board, Log: o.Log,
	})
	if err != nil {
		return nil, err
	}
	e.update(func(*Status) { e.table = table })
	return func() {
		e.update(func(*Status) { e.table = nil })
		table.Close()
	}, nil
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
