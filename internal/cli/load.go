package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"strata/internal/api"
	"strata/internal/chat"
	"strata/internal/engine"
	"strata/internal/gguf"
	"strata/internal/hub"
	"strata/internal/statedir"
	"strata/internal/storage"
)

const (
	// loadPoll is how soon a loaded model is noticed.
	loadPoll = 5 * time.Millisecond
	// loadReportPeriod also keeps a quick load quiet.
	loadReportPeriod = 3 * time.Second
)

// session is a model from its name to the end of its use.
type session struct {
	name     string
	flags    *options
	parallel int
	queue    int

	opened func(*api.Model)                        // if set, hears of the model before its weights are read
	use    func(context.Context, *api.Model) error // runs once they are; the engine stops when it returns
}

// run fetches, opens, loads and uses the model. The end of ctx cuts any of that short.
func (s *session) run(ctx context.Context) error {
	settings, err := s.flags.engine()
	if err != nil {
		return err
	}
	settings.Parallel, settings.Queue = s.parallel, s.queue
	settings.State = statedir.Open(s.flags.stateDir(), slog.Default())
	storage.SetLimit(seconds(s.flags.WatchdogIOS))
	if settings.Window > engine.MaxWindow {
		slog.Warn(fmt.Sprintf("--spec %d is lowered to %d, the longest window there is", settings.Window, engine.MaxWindow))
	}
	if s.flags.PLEGGUF != "" {
		if settings.Table, err = gguf.OpenFile(s.flags.PLEGGUF); err != nil {
			return err
		}
		defer settings.Table.Close()
	}
	if s.flags.MTP != "" {
		if settings.Draft, err = gguf.Open(s.flags.MTP); err != nil {
			return err
		}
		defer settings.Draft.Close()
	}
	source, err := hub.Resolve(ctx, s.name, hub.Options{StateDir: s.flags.stateDir(), Progress: os.Stderr})
	if err != nil {
		return err
	}
	files, err := gguf.Open(source.Path)
	if err != nil {
		return err
	}
	defer files.Close()
	e, err := engine.New(files, settings)
	if err != nil {
		return inFile(files.Path, err)
	}
	text, err := chat.New(files.Meta, slog.Default())
	if err != nil {
		return inFile(files.Path, err)
	}
	model := &api.Model{Name: source.Name, Engine: e, Text: text}
	if s.opened != nil {
		s.opened(model)
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return inFile(files.Path, e.Run(ctx)) })
	group.Go(func() error {
		err := awaitWeights(ctx, model)
		if err == nil {
			s.remember(source)
			err = s.use(ctx, model)
		}
		stop()
		return err
	})
	return group.Wait()
}

func (s *session) remember(m hub.Model) {
	if err := hub.Remember(s.flags.stateDir(), m); err != nil {
		slog.Warn("this model will not be the default next time", "error", err)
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
