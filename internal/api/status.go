package api

import (
	"net/http"
	"os"
	"time"

	"strata/internal/engine"
)

// The stages of a server's life, as /health and /status name them.
const (
	stageLoading = "loading"
	stageReady   = "ok"
)

// snapshot returns the model, which is nil until it has been opened, and its engine's status.
func (s *Server) snapshot() (*Model, engine.Status) {
	select {
	case <-s.opened:
		return s.model, s.model.Engine.Status()
	default:
		return nil, engine.Status{Device: "cpu"}
	}
}

func stage(e engine.Status) string {
	if e.Ready {
		return stageReady
	}
	return stageLoading
}

func (s *Server) health(x *Exchange) error {
	_, e := s.snapshot()
	code := http.StatusOK
	if !e.Ready {
		code = http.StatusServiceUnavailable
	}
	return x.write(code, map[string]string{"status": stage(e)})
}

type statusReport struct {
	Status  string `json:"status"`
	Version string `json:"version"`
	Uptime  int64  `json:"uptime_s"`
	Device  string `json:"device"`
	Model   struct {
		Name        string `json:"name"`
		Context     int    `json:"context"`
		WeightBytes int64  `json:"weight_bytes"`
		LoadedBytes int64  `json:"loaded_bytes"`
	} `json:"model"`
	Engine struct {
		PID      int `json:"pid"`
		Restarts int `json:"restarts"`
	} `json:"engine"`
	Requests struct {
		Running int `json:"running"`
		Queued  int `json:"queued"`
	} `json:"requests"`
	Tokens struct {
		Prompt    int64 `json:"prompt"`
		Cached    int64 `json:"cached"`
		Generated int64 `json:"generated"`
	} `json:"tokens"`
	Experts struct {
		Lookups    int64 `json:"lookups"`
		VRAMHits   int64 `json:"vram_hits"`
		VRAMMisses int64 `json:"vram_misses"`
	} `json:"experts"`
	Speculation struct {
		Drafted  int64 `json:"drafted"`
		Accepted int64 `json:"accepted"`
	} `json:"speculation"`
}

// status reports zero restarts, VRAM look-ups and drafts: the engine runs in this process, on the CPU,
// one token a step.
func (s *Server) status(x *Exchange) error {
	m, e := s.snapshot()
	r := statusReport{Status: stage(e), Version: s.options.Version, Uptime: int64(time.Since(s.started).Seconds()), Device: e.Device}
	if m != nil {
		r.Model.Name, r.Model.Context = m.Name, m.Engine.Context()
	}
	r.Model.WeightBytes, r.Model.LoadedBytes = e.WeightBytes, e.LoadedBytes
	r.Engine.PID = os.Getpid()
	r.Requests.Running, r.Requests.Queued = e.Running, e.Queued
	r.Tokens.Prompt, r.Tokens.Cached, r.Tokens.Generated = e.PromptTokens, e.CachedTokens, e.GeneratedTokens
	r.Experts.Lookups = e.ExpertLookups
	return x.Reply(r)
}
