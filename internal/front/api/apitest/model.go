package apitest

import (
	"log/slog"
	"maps"
	"path/filepath"
	"runtime"
	"testing"

	"strata/internal/files/gguf"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
)

// ModelName is the name of the scripted model.
const ModelName = "scripted"

// Fixture opens the tiny model.
func Fixture(tb testing.TB) *gguf.Files {
	tb.Helper()
	_, here, _, _ := runtime.Caller(0)
	folder := filepath.Join(here, "../../../../../testdata/qwen4exp-tiny")
	return gguftest.Open(tb, filepath.Join(folder, "qwen4exp-tiny-00001-of-00002.gguf"))
}

// NewModel returns a scripted engine behind the tiny fixture's vocabulary and Qwen3.8's template.
// The keys of overrides replace the fixture's.
func NewModel(tb testing.TB, script Script, overrides map[string]any) (*generate.Model, *Engine) {
	tb.Helper()
	meta := Fixture(tb).Meta
	maps.Copy(meta, overrides)
	text, err := chat.New(meta, slog.New(slog.DiscardHandler))
	if err != nil {
		tb.Fatal(err)
	}
	e := NewEngine(text.Tokenizer, Context, script)
	return &generate.Model{Name: ModelName, Engine: e, Text: text}, e
}
