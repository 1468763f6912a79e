package api

import (
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"strata/internal/front/generate"
)

const (
	// recentRequests is about what fits on a screen.
	recentRequests = 32
	// causeLength is the characters of an error's message that /status shows. A message may quote the request.
	causeLength = 300
)

// requestRecord is what /status shows of a request that reached the engine.
type requestRecord struct {
	ID         uint64  `json:"id"`
	API        string  `json:"api"`
	Started    int64   `json:"started"`
	Status     int     `json:"status"`
	Prompt     int     `json:"prompt_tokens"`
	Cached     int     `json:"cached_tokens"`
	Generated  int     `json:"generated_tokens"`
	FirstToken float64 `json:"first_token_s"`
	PromptTPS  float64 `json:"prompt_tps"`
	DecodeTPS  float64 `json:"decode_tps"`
	Error      string  `json:"error,omitempty"`
}

// refusalRecord is what /status shows of a request that was refused before that.
type refusalRecord struct {
	API     string `json:"api"`
	Started int64  `json:"started"`
	Status  int    `json:"status"`
	Error   string `json:"error"`
}

// history keeps the latest records.
type history[T any] struct {
	mu     sync.Mutex
	recent []T // newest first
}

func (h *history[T]) add(r T) {
	h.mu.Lock()
	defer h.mu.Unlock()
	kept := h.recent[:min(len(h.recent), recentRequests-1)]
	h.recent = slices.Insert(kept, 0, r)
}

func (h *history[T]) list() []T {
	h.mu.Lock()
	defer h.mu.Unlock()
	return append([]T{}, h.recent...)
}

// shownCause returns a failure's message, cut to causeLength.
func shownCause(failure *Error) string {
	if failure == nil {
		return ""
	}
	cause := fmt.Sprintf("%.*s", causeLength, failure.Message)
	if len(cause) < len(failure.Message) {
		cause += "…"
	}
	return cause
}

// isBrowsing reports whether browsers make such a request unasked: for an icon, or as the page's poll without a key.
func isBrowsing(r *http.Request) bool {
	return r.Method == http.MethodGet && (r.Pattern == "/" || r.Pattern == "/status")
}

// record enters a request in the history, the metrics and the log.
func (x *Exchange) record(failure *Error) {
	r, s, u := x.Request, x.server, x.usage
	if failure == nil && r.Method != http.MethodPost {
		return // monitors poll, and would flood the log
	}
	status := x.status
	if failure != nil {
		status = failure.Status
	}
	level := slog.LevelInfo
	if status >= http.StatusInternalServerError {
		level = slog.LevelWarn
	}
	s.metrics.observe(r.Pattern, status, time.Since(x.started), u)

	attrs := []any{"status", status, "took", time.Since(x.started).Round(time.Millisecond)}
	if jobs := x.jobs.Load(); jobs != nil {
		s.history.add(requestRecord{
			ID: (*jobs)[0].ID(), API: r.Pattern, Started: x.started.Unix(), Status: status,
			Prompt: u.PromptTokens, Cached: u.CachedTokens, Generated: u.GeneratedTokens,
			FirstToken: rounded(u.FirstToken.Seconds()),
			PromptTPS:  rounded(u.PromptSpeed()),
			DecodeTPS:  rounded(u.DecodeSpeed()),
			Error:      shownCause(failure),
		})
		_, e := s.snapshot()
		attrs = append(attrs, logAttrs(u, e.Device)...)
	} else if failure != nil && status != statusHungUp && !isBrowsing(r) {
		s.refusals.add(refusalRecord{
			API: r.Pattern, Started: x.started.Unix(), Status: status, Error: shownCause(failure),
		})
	}
	if failure != nil {
		attrs = append(attrs, "error", fmt.Sprintf("%.1000s", failure.Message))
	}
	s.options.Log.Log(r.Context(), level, fmt.Sprintf("%.20s %.200s", r.Method, r.URL.EscapedPath()), attrs...)
}

func logAttrs(u generate.Usage, device string) []any {
	attrs := []any{
		"prompt", u.PromptTokens, "cached", u.CachedTokens, "generated", u.GeneratedTokens,
		"prompt_tok/s", fmt.Sprintf("%.1f", u.PromptSpeed()), "decode_tok/s", fmt.Sprintf("%.1f", u.DecodeSpeed()),
	}
	if u.Drafted > 0 {
		attrs = append(attrs, "drafts_accepted", fmt.Sprintf("%d/%d", u.Accepted, u.Drafted))
	}
	if u.ExpertLookups > 0 && onGPU(device) {
		share := float64(u.ExpertHits) / float64(u.ExpertLookups)
		attrs = append(attrs, "expert_hits", fmt.Sprintf("%.1f%%", 100*share))
	}
	return attrs
}
