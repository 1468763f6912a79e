package api_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"strata/internal/contract"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/front/api"
	"strata/internal/front/api/anthropic"
	"strata/internal/front/api/apitest"
	"strata/internal/front/api/openai"
	"strata/internal/front/api/responses"
	"strata/internal/front/chat"
	"strata/internal/front/models"
	"strata/internal/hub"
)

// duringASwitch serves the tiny model, and begins a switch to another whose weights take so long to load.
func duringASwitch(t *testing.T, loading time.Duration) *apitest.Client {
	t.Helper()
	const nextPath = "../../../testdata/qwen3-tiny/model.gguf"
	text, err := chat.New(gguftest.Open(t, nextPath).Meta, slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	_, first := apitest.NewModel(t, apitest.Script{}, nil)
	next := apitest.NewEngine(text.Tokenizer, apitest.Context, apitest.Script{Text: "a"})
	next.Loading.Store(true)
	time.AfterFunc(loading, func() { next.Loading.Store(false) })
	engines := []*apitest.Engine{first, next}
	started := 0
	service := models.NewService(models.Options{
		Settings: contract.Settings{StateDir: t.TempDir()},
		Start: models.InProcess(func(contract.Settings, contract.Environment) (contract.Engine, error) {
			started++
			return engines[started-1], nil
		}),
	})
	inBackground := func(f func(context.Context) error) {
		ended := make(chan error)
		go func() { ended <- f(t.Context()) }()
		t.Cleanup(func() {
			if err := <-ended; err != nil {
				t.Error(err)
			}
		})
		synctest.Wait()
	}
	inBackground(func(ctx context.Context) error { return service.Run(ctx, apitest.Fixture(t).Path) })
	inBackground(func(ctx context.Context) error {
		_, err := service.Switch(ctx, hub.Resolved{Name: "next", Path: nextPath})
		return err
	})
	server := api.NewServer(api.Options{
		Models: service, Service: service, Protocol: openai.Protocol{}, Log: slog.New(slog.DiscardHandler),
	})
	anthropic.Register(server)
	responses.Register(server)
	return apitest.Serve(t, server)
}

// Codex gives up after five minutes without an event, and Claude Code after ten without a delta.
func TestAStreamOutlastsALongSwitch(t *testing.T) {
	const messages = `{"stream": true, "max_tokens": 9, "messages": [{"role": "user", "content": "%s"}]}`
	const input = `{"stream": true, "input": "%s"}`
	tooLong := strings.Repeat("1 ", apitest.Context)
	for _, c := range []struct{ route, body, prompt, opening, keepAlive, last, holds string }{
		{"/v1/messages", messages, "a", "message_start", "content_block_delta", "message_stop", `"end_turn"`},
		{"/v1/messages", messages, tooLong, "message_start", "content_block_delta", "error", "too long"},
		{"/v1/responses", input, "a", "response.created", "response.in_progress", "response.completed", `"next"`},
		{"/v1/responses", input, tooLong, "response.created", "response.in_progress", "response.failed", "too long"},
	} {
		synctest.Test(t, func(t *testing.T) {
			reply := duringASwitch(t, 6*time.Minute).Do("POST "+c.route, strings.Replace(c.body, "%s", c.prompt, 1))
			reply.SkipComments()
			began := time.Now()
			events := reply.Events()
			if rest := time.Since(began); rest < 3*time.Minute {
				t.Errorf("%s: the first event came only %v before the last", c.route, rest)
			}
			openings, keepAlives, text := 0, 0, ""
			for _, e := range events {
				text += e.Data
				switch {
				case e.Waited > 5*time.Second:
					t.Errorf("%s: a silence of %v", c.route, e.Waited)
				case e.Name == c.opening:
					openings++
				case e.Name == c.keepAlive && strings.Contains(e.Data, `"stage":"loading"`):
					keepAlives++
				}
			}
			first, last := events[0], events[len(events)-1]
			if first.Name != c.opening || openings != 1 || keepAlives < 60 || last.Name != c.last ||
				!strings.Contains(text, c.holds) {
				t.Errorf("%d openings and %d keep-alives, from %v to %v", openings, keepAlives, first, last)
			}
		})
	}
}
