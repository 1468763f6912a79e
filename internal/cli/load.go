package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"strata/internal/engine"
	"strata/internal/files/gguf"
	"strata/internal/files/statedir"
	"strata/internal/files/storage"
	"strata/internal/front/api"
	"strata/internal/front/chat"
	"strata/internal/front/supervisor"
	"strata/internal/hub"
)

const (
	// loadPoll is how soon a loaded model is noticed.
	loadPoll = 5 * time.Millisecond
	// loadReportPeriod also keeps a quick load quiet.
	loadReportPeriod = 3 * time.Second
)

// session is a model from its name to the end of its use.
type session struct {
	name  string
	order engineOrder
	// supervised, if set, puts the engine in a process of its own.
	supervised *supervisor.Options
	// log is shared by all who write to the state folder.
	log *slog.Logger

	opened func(*api.Model)                        // if set, hears of the model before its weights are read
	use    func(context.Context, *api.Model) error // runs once they are; the engine stops when it returns
}

// runnableEngine is in this process or another.
type runnableEngine interface {
	api.Engine
	Run(context.Context) error
}

// run fetches, opens, loads and uses the model. The end of ctx cuts any of that short.
func (s *session) run(ctx context.Context) error {
	flags := s.order.Flags
	s.log = statedir.WarnOnce(slog.Default())
	storage.SetLimit(seconds(flags.WatchdogIOS))
	if flags.Spec != nil && *flags.Spec > engine.MaxWindow {
		slog.Warn(fmt.Sprintf("--spec %d is lowered to %d, the longest window there is", *flags.Spec, engine.MaxWindow))
	}
	source, meta, err := s.find(ctx)
	if err != nil {
		return err
	}
	e, opened, err := s.newEngine()
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return inFile(source.Path, e.Run(ctx)) })
	group.Go(func() error {
		text, err := chat.New(meta, slog.Default())
		// What the engine has against a model says more than what the tokenizer has.
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-opened:
		}
		if err != nil {
			return inFile(source.Path, err)
		}
		model := &api.Model{Name: source.Name, Engine: e, Text: text}
		if s.opened != nil {
			s.opened(model)
		}
		if err = awaitWeights(ctx, model); err == nil {
			s.remember(source)
			err = s.use(ctx, model)
		}
		stop()
		return err
	})
	return group.Wait()
}

// find fills in the order's files. This is all that a server's front process reads of them.
func (s *session) find(ctx context.Context) (hub.Model, gguf.Metadata, error) {
	flags := s.order.Flags
	o := hub.Options{StateDir: flags.stateDir(), Progress: os.Stderr}
	source, err := hub.Resolve(ctx, s.name, o)
	if err != nil {
		return source, nil, err
	}
	files, err := gguf.Open(source.Path)
	if err != nil {
		return source, nil, err
	}
	defer files.Close()
	s.order.Model, s.order.Draft = source.Path, source.Draft
	if flags.MTP != "" {
		s.order.Draft, err = hub.ResolveDraft(ctx, flags.MTP, files, o)
	}
	return source, files.Meta, err
}

// newEngine also returns a channel that is closed once the engine knows the model.
func (s *session) newEngine() (runnableEngine, <-chan struct{}, error) {
	if s.supervised == nil {
		opened := make(chan struct{})
		close(opened)
		e, err := s.order.open(supervisor.Setup{Log: s.log})
		return e, opened, err
	}
	o := *s.supervised
	config, err := json.Marshal(s.order)
	o.Args, o.Config, o.Log = []string{"engine"}, config, s.log
	e := supervisor.New(o)
	return e, e.Opened(), err
}

func (s *session) remember(m hub.Model) {
	folder := s.order.Flags.stateDir()
	if folder == "" {
		s.log.Warn("there is no state folder, so this model will not be the default next time; --state-dir names one")
	} else if err := hub.Remember(folder, m); err != nil {
		statedir.Open(folder, s.log).ReportUnwritable(err)
	}
}

// inFile makes sure that an error names a model file, whichever shard that is.
func inFile(path string, err error) error {
	if err == nil || strings.Contains(err.Error(), path) || strings.Contains(err.Error(), ".gguf") {
		return err
	}
	return fmt.Errorf("%s: %w", path, err)
}

func awaitWeights(ctx context.Context, m *api.Model) error {
	started, reported := time.Now(), time.Now()
	for {
		status := m.Engine.Status()
		if status.Ready {
			return nil
		}
		if time.Since(reported) >= loadReportPeriod {
			reported = time.Now()
			slog.Info(loadProgress(m.Name, status, time.Since(started)))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(loadPoll):
		}
	}
}

func loadProgress(name string, s engine.Status, elapsed time.Duration) string {
	done, all := float64(s.LoadedBytes), float64(s.WeightBytes)
	line := fmt.Sprintf("loading %s: %.2f of %.2f GB", name, done/1e9, all/1e9)
	if done == 0 {
		return line
	}
	left := time.Duration(float64(elapsed) * (all - done) / done)
	return fmt.Sprintf("%s at %.0f MB/s, about %v left", line, done/1e6/elapsed.Seconds(), left.Round(time.Second))
}
