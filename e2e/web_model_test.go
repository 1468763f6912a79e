//go:build unix

package e2e

import (
	"os"
	"path/filepath"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

func pageUnloadsAndSwitches(b tab, _ *stagedServer) {
	model := must(os.ReadFile("../testdata/qwen35-tiny/model.gguf"))
	second := writeFile(b.t, filepath.Join(b.t.TempDir(), "<b>second.gguf"), model)
	s := serve(b.t, "--model", second, "--api-key", apiKey)
	// The server offers the files that it has served.
	first := map[string]string{"model": must(filepath.Abs(fixture))}
	if err := s.client.Post(b.t.Context(), "../load", first, nil); err != nil {
		b.t.Fatal(err)
	}
	hasEngine := func() bool {
		var got status
		if err := s.client.Get(b.t.Context(), "../status", nil, &got); err != nil {
			b.t.Fatal(err)
		}
		return got.Engine.PID != 0
	}
	b.open(s.url)
	b.fill("[name=key]", apiKey+kb.Enter)
	b.sees(".server", "qwen4exp-tiny", "Ready")
	b.press("Settings")
	b.fill("[name=maxTokens]", "3"+kb.Tab+kb.Escape)

	b.doubleClick(".load")
	b.sees(".server", "qwen4exp-tiny", "Unloaded", "Load")
	b.do(chromedp.Reload())
	b.sees(".notice", "The next message loads it again")
	if hasEngine() {
		b.t.Error("the engine is still there")
	}
	b.say("Hello")
	b.sees(".answer", "3 tokens")
	b.sees(".server", "Ready")
	b.press("Unload")
	b.sees(".server", "Unloaded")
	b.counts(".load:enabled", 1)
	b.press("Load")
	b.sees(".server", "Ready")
	if !hasEngine() {
		b.t.Error("there is no engine")
	}

	b.click(`[title="Models"]`)
	b.sees("dialog [aria-current=true]", "qwen4exp-tiny")
	writeFile(b.t, second, model[:len(model)/2])
	b.counts("dialog li button:enabled", 2)
	b.press("Switch to <b>second")
	b.sees("dialog [role=alert]", "The switch to <b>second failed", "qwen4exp-tiny stays", "<b>second.gguf")
	b.sees(".server", "qwen4exp-tiny", "Ready")

	writeFile(b.t, second, model)
	b.counts("dialog li button:enabled", 2)
	b.press("Switch to <b>second")
	b.sees("dialog [aria-current=true]", "<b>second")
	b.sees(".server", "<b>second", "Ready")
	b.counts(".notice", 0)
}

func pageShowsALoadsProgress(b tab, s *stagedServer) {
	// An earlier restart does not make this load one.
	s.report(`{"status": "unloaded", "model": {"name": "big"}, "engine": {"restarts": 2}}`)
	b.sees(".server", "big", "Unloaded")
	b.say("Hello")
	<-s.requests
	s.report(`{"status": "loading", "engine": {"restarts": 2},
		"model": {"loaded_bytes": 1073741824, "weight_bytes": 4294967296}}`)
	s.events <- `: {"stage": "loading"}`
	b.sees(".answer", "Waiting for the model to load")
	b.sees(".notice", "The model is loading", "1.0 GiB of 4.0 GiB")
	b.counts(".load:disabled", 1)
	s.events <- `{"progress": {"stage": "reading a picture", "picture": 2, "pictures": 3, "picture_done": 0.25}}`
	b.sees(".answer", "Reading picture 2 of 3")
	b.counts(`.answer progress[value="0.25"]`, 1)
	s.finish("Hi")
	b.sees(".answer", "Hi")
}
