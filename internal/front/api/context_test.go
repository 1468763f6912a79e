package api_test

import (
	"fmt"
	"strings"
	"testing"

	"strata/internal/contract"
	"strata/internal/front/api/apitest"
	"strata/internal/front/chat"
)

func TestFullContextGivesA400(t *testing.T) {
	const (
		code    = `"code":"context_length_exceeded","message":"prompt is too long: the context is full: no room"`
		refusal = `{"error":{"type":"invalid_request_error",` + code + `}}`
	)
	lastEvents := map[string]string{
		"chat":      refusal,
		"messages":  refusal,
		"responses": `{"type":"response.failed","response":{"error":{` + code + `}}}`,
	}
	full := fmt.Errorf("%w: no room", contract.ErrContextFull)
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			for _, text := range []string{"", "a"} {
				c := scripted(t, w, apitest.Script{Text: text, Err: full})
				apitest.MatchJSON(t, wantStatus(t, c.send(question{}, false), 400), refusal)
				apitest.MatchJSON(t, last(c.send(question{}, true).Events()).Data, lastEvents[w.name])
			}
		})
	}
}

func TestContextIsReadAfresh(t *testing.T) {
	q := question{history: []chat.Message{say(chat.RoleUser, strings.Repeat("1", 1000))}}
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			c := scripted(t, w, apitest.Script{})
			for _, step := range []struct{ context, status int }{{4096, 200}, {512, 400}, {2048, 200}} {
				c.engine.SetContext(step.context)
				wantStatus(t, c.send(q, false), step.status)
				for route, form := range map[string]string{
					"GET /v1/models":     `{"data":[{"max_model_len":%d}]}`,
					"GET /v1/models/any": `{"max_model_len":%d}`,
					"GET /status":        `{"model":{"context":%d}}`,
				} {
					apitest.MatchJSON(t, c.Do(route, "").Body(), fmt.Sprintf(form, step.context))
				}
			}
		})
	}
}
