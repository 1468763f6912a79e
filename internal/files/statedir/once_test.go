package statedir

import (
	"io/fs"
	"log/slog"
	"strings"
	"syscall"
	"testing"

	"strata/internal/files/storage"
)

func TestSeveralWritersWarnOnce(t *testing.T) {
	var text strings.Builder
	log := WarnOnce(slog.New(slog.NewTextHandler(&text, nil)))
	Open(storage.FS{}, "state", log).ReportUnwritable(fs.ErrPermission)
	Open(storage.FS{}, "state", log.With("engine", 2)).ReportUnwritable(syscall.ENOSPC)
	log.Warn("something else")
	log.Warn("something else")
	if got := text.String(); strings.Count(got, "can't be written") != 1 || strings.Count(got, "something else") != 2 {
		t.Errorf("the log is:\n%s", got)
	}
}
