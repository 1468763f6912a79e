// Package engine runs requests on a model. One goroutine loops over steps: it admits requests, schedules a batch of
// their next tokens, runs it and samples. A long prefill goes through the model a sublayer at a time, and decode steps
// run in between. Callers only queue requests and collect tokens, and a request whose table rows or saved state are
// still being read sits out until they have come.
package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/backend"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/model"
	"strata/internal/engine/ple"
	"strata/internal/engine/prefix"
	"strata/internal/engine/tower"
	"strata/internal/files/statedir"
	"strata/internal/plan"
	"strata/internal/sys/mailbox"
	"strata/internal/sys/progress"
	"strata/internal/text/grammar"
	"strata/internal/text/tokenizer"
)

// Storing the saved prefixes at the end may take closingTime, unless the drive makes no progress for closingPatience.
const (
	closingTime     = 2 * time.Minute
	closingPatience = 5 * time.Second
)

// Engine serves one model.
type Engine struct {
	settings contract.Settings
	options  Options
	model    *model.Model
	tower    *tower.Tower // nil if the model reads no pictures
	loader   *backend.Loader
	state    *statedir.Dir
	compiler func() (*grammar.Compiler, error)
	// awake is notified when the loop may have something to do.
	awake mailbox.Signal

	board            progress.Board
	compute, loading *progress.Wait

	mutex   sync.Mutex
	status  contract.Status
	queue   []*job
	running []*job // in order of admission; only the loop changes it, so the loop may read it freely
	table   *ple.Table
	plan    *plan.Plan
	ended   error // why no more requests are taken
}

// Open checks that the settings name a model that can be run, and plans its memory. It reads no weights.
func Open(s contract.Settings, o Options) (*Engine, error) {
	s = s.WithDefaults()
	s.Threads = cmp.Or(s.Threads, cpu.DefaultThreads())
	o.fillDefaults()
	o.FS.Limit = s.ReadLimit
	m, err := model.Open(o.FS, s)
	if err != nil {
		return nil, err
	}
	e := &Engine{
		settings: s, options: o, model: m, state: statedir.Open(o.FS, s.StateDir, o.Log), awake: mailbox.NewSignal(),
	}
	towerErr := e.openTower()
	if towerErr != nil && !s.TowerFound {
		m.Close()
		return nil, towerErr
	}
	e.compute = e.board.Add(progress.Compute, "computing a step", "layers")
	e.loading = e.board.Add(progress.Drive, "loading the weights", "bytes")
	e.compiler = sync.OnceValues(func() (*grammar.Compiler, error) {
		t, err := tokenizer.New(m.Files().Meta)
		if err != nil {
			return nil, err
		}
		return grammar.NewCompiler(t), nil
	})
	e.loader, err = backend.NewLoader(backend.Options{
		Settings: s, Model: m, Tower: e.tower, State: e.state, Shared: o.Shared, Board: &e.board, Log: o.Log,
		Compute: e.compute, Planned: e.planned, Loaded: e.loaded, Running: func() int { return len(e.running) },
		Resized: func(p *plan.Plan) { e.update(func(s *contract.Status) { s.Plan = p.Items }) },
	})
	if err != nil {
		e.closeFiles()
		return nil, err
	}
	e.status = contract.Status{
		Device: "cpu", Context: e.loader.Context(), QueueLimit: s.Queue, WeightBytes: m.StoredBytes(),
		Identity: m.Identity,
	}
	if towerErr != nil {
		e.status.Tower.Unusable = true
		o.Log.Warn(fmt.Sprintf("the model will read no pictures: %v", towerErr))
	}
	return e, nil
}

func (e *Engine) planned(device string, p *plan.Plan, bytes int64) {
	e.loading.Begin(bytes)
	e.update(func(s *contract.Status) {
		s.Device = device
		e.plan = p
		s.Plan = p.Items
		s.Tower.VRAM, s.Tower.RAM = p.Tower.VRAM, p.Tower.RAM
		s.Context = p.Context
		s.LoadedBytes, s.WeightBytes = 0, bytes
	})
}

func (e *Engine) loaded(bytes int64) {
	e.loading.Advance(bytes)
	e.update(func(s *contract.Status) { s.LoadedBytes += bytes })
}

// Close closes the model's files, once Run has returned.
func (e *Engine) Close() {
	e.loader.Close()
	e.closeFiles()
}

func (e *Engine) closeFiles() {
	if e.tower != nil {
		e.tower.Close()
	}
	e.model.Close()
}

// Context is the most tokens that a prompt and its answer may have together: what the memory plan has room for.
func (e *Engine) Context() (tokens int) {
	e.update(func(s *contract.Status) { tokens = s.Context })
	return tokens
}

// Plan is the memory plan that was loaded, or nil before that.
func (e *Engine) Plan() (p *plan.Plan) {
	e.update(func(*contract.Status) { p = e.plan })
	return p
}

// Threads is the number of compute threads.
func (e *Engine) Threads() int { return e.settings.Threads }

// Vocab is the number of token ids.
func (e *Engine) Vocab() int { return e.model.Vocab }

// Run loads the weights and then serves requests. It returns nil once ctx ends, or else the reason why loading or the
// device failed. Either way, the requests in flight end with an error that wraps ErrStopped.
func (e *Engine) Run(ctx context.Context) error {
	err := e.serve(ctx)
	if ctx.Err() != nil {
		err = nil
	}
	reason := contract.ErrStopped
	if err != nil {
		reason = fmt.Errorf("%w: %w", contract.ErrStopped, err)
	}
	e.end(reason)
	return err
}

func (e *Engine) serve(ctx context.Context) error {
	if e.settings.MaxContext > e.model.Context {
		e.options.Log.Warn(fmt.Sprintf(
			"the model was trained for a context of %d tokens; answers past that may be poor", e.model.Context))
	}
	// Indexing the vocabulary takes a moment that the first request with tools should not have to wait for.
	go e.compiler() //nolint:errcheck // that request reports the error
	b, err := e.loader.Load(ctx)
	e.loading.End()
	if err != nil {
		return err
	}
	defer b.Close()

	l := newLoop(e, b)
	if e.model.NGrams != nil {
		closeTable, err := e.openTable(b.TableRAM, l.budget)
		if err != nil {
			return err
		}
		defer closeTable()
	}
	l.cache = prefix.New(l.runner, prefix.Options{
		RAM: l.budget, Disk: e.settings.CacheDisk.Value, Dir: e.state, Wake: e.awake.Notify,
		Identity: sha256.Sum256(fmt.Append(nil, e.model.Identity, b.Layout)),
	})
	defer l.cache.Close(closingTime, closingPatience)
	e.update(func(s *contract.Status) { s.Ready = true })
	return l.run(ctx)
}

func (e *Engine) openTable(ram, reserve int64) (closeTable func(), err error) {
	o := &e.options
	// The table gives way under memory pressure, so it need not leave room for the largest cache that there could be.
	reserve = min(reserve, e.model.SequenceBytes(32<<10)+8*int64(e.model.StateBytes))
	table, err := ple.Open(e.model.NGrams.Table, ple.Options{
		Mode: e.settings.TableMode, CopyDir: e.settings.TableCopyDir, RAM: ram, Reserve: reserve,
		FS: o.FS, Shared: o.Shared, State: e.state, Board: &e.board, Log: o.Log,
	})
	if err != nil {
		return nil, err
	}
	e.update(func(*contract.Status) { e.table = table })
	return func() {
		e.update(func(*contract.Status) { e.table = nil })
		table.Close()
	}, nil
}

// end fails the queued requests, and all later ones.
func (e *Engine) end(reason error) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	for _, j := range e.queue {
		j.tokensOut.Close(reason)
	}
	e.queue = nil
	e.ended = reason
	e.status.Ready = false
}
