package api_test

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"strata/internal/front/api"
	"strata/internal/front/api/apitest"
)

func TestStatusListsFailuresWithTheirCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, api.Options{}, apitest.Script{Text: "a", Err: errors.New("the logits are not finite")})
		f.server.Handle(http.MethodPost, "/wordy", plain{}, func(*api.Exchange) error {
			return &api.Error{Status: http.StatusBadRequest, Message: strings.Repeat("é", 5000)}
		})
		wantRequests := func(refused ...string) {
			t.Helper()
			synctest.Wait()
			apitest.MatchJSON(t, f.Do("GET /status", "").Body(), `{"requests": {
				"recent": [{"api": "/say", "status": 500, "error": "the logits are not finite"}],
				"refused": [`+strings.Join(refused, ",")+`]}}`)
		}
		f.Do("POST /say", "{}").Events()
		wantStatus(t, f.Do("POST /say", "[]"), 400)
		wantStatus(t, f.Do("GET /favicon.ico", ""), 404)
		wantRequests(`{"api": "/say", "status": 400, "error": "the request body must be a JSON object"}`)

		// Refusals push out only each other.
		for range 40 {
			wantStatus(t, f.Do("POST /wordy", "{}"), 400)
		}
		wantRequests(slices.Repeat([]string{`{"error": "` + strings.Repeat("é", 300) + `…"}`}, 32)...)
	})
}
