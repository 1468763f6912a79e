package statedir

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
)

// WarnOnce returns a logger that passes on only the first report of a folder that can't be written. Each Dir reports
// that once, but the front and every engine that it starts have their own Dir, and share one log.
func WarnOnce(log *slog.Logger) *slog.Logger {
	return slog.New(onceHandler{log.Handler(), new(atomic.Bool)})
}

type onceHandler struct {
	slog.Handler
	said *atomic.Bool
}

func (h onceHandler) Handle(ctx context.Context, r slog.Record) error {
	if strings.HasSuffix(r.Message, unwritableAdvice) && h.said.Swap(true) {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

func (h onceHandler) WithAttrs(attributes []slog.Attr) slog.Handler {
	return onceHandler{h.Handler.WithAttrs(attributes), h.said}
}

func (h onceHandler) WithGroup(name string) slog.Handler {
	return onceHandler{h.Handler.WithGroup(name), h.said}
}
