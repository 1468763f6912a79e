package api

import (
	"net/http"
	"strings"
	"time"

	"strata/internal/contract"
	"strata/internal/front/generate"
	"strata/internal/front/models"
	"strata/internal/sys/progress"
)

// The states of a server, as /health and /status name them.
const (
	stageLoading  = "loading"
	stageReady    = "ok"
	stageUnloaded = "unloaded"
	stageDraining = "draining"
)

// snapshot returns the model, which is nil until it has been opened, and its engine's status.
func (s *Server) snapshot() (*generate.Model, contract.Status) {
	m := s.options.Models.Current()
	if m == nil {
		return nil, contract.Status{Device: "cpu"}
	}
	return m, m.Engine.Status()
}

func (s *Server) serviceState() models.State {
	if s.options.Service == nil {
		return models.State{Phase: models.Loaded}
	}
	return s.options.Service.State()
}

// stage also says whether a load balancer should send requests. It should while the model is unloaded, since they load
// it, and while it loads again, since they wait and a conversation's prefix is here.
func (s *Server) stage(phase models.Phase, e *contract.Status) (stage string, healthy bool) {
	_, draining := s.inFlight.state()
	switch {
	case draining:
		return stageDraining, false
	case phase == models.Unloaded:
		return stageUnloaded, true
	case phase == models.Loading:
		return stageLoading, true
	case phase == models.Unloading || e.Ready:
		return stageReady, true
	}
	return stageLoading, false
}

func (s *Server) health(x *Exchange) error {
	_, state, e := s.steadySnapshot()
	stage, healthy := s.stage(state.Phase, &e)
	code := http.StatusOK
	if !healthy {
		code = http.StatusServiceUnavailable
	}
	return x.write(code, map[string]string{"status": stage})
}

// steadySnapshot is snapshot with the service's state at the same moment.
func (s *Server) steadySnapshot() (*generate.Model, models.State, contract.Status) {
	for {
		state := s.serviceState()
		m, e := s.snapshot()
		if state == s.serviceState() {
			return m, state, e
		}
	}
}

func (s *Server) status(x *Exchange) error {
	m, state, e := s.steadySnapshot()
	stage, _ := s.stage(state.Phase, &e)
	model := Object{
		"name": "", "path": state.Path, "context": 0, "tools": false, "pictures": false,
		"weight_bytes": e.WeightBytes, "loaded_bytes": e.LoadedBytes,
	}
	if m != nil {
		model["name"] = m.Name
		model["context"] = m.Engine.Context()
		model["pictures"] = m.ReadsPictures()
		model["tools"] = m.Text.TakesTools()
	}
	table, cache := &e.Table, &e.Cache
	return x.Reply(Object{
		"status":   stage,
		"version":  s.options.Version,
		"uptime_s": int64(time.Since(s.started).Seconds()),
		"device":   e.Device,
		"model":    model,

		"idle_unload_s": state.IdleUnload.Seconds(),

		"engine": Object{"pid": e.PID, "restarts": e.Restarts},
		"requests": Object{
			"running": e.Running, "queued": e.Queued, "queue_limit": e.QueueLimit,
			"recent": s.history.list(), "refused": s.refusals.list(),
			"active": each(e.Requests, func(p contract.Progress) any { return newProgress(p, &e) }),
		},
		"tokens":      Object{"prompt": e.PromptTokens, "cached": e.CachedTokens, "generated": e.GeneratedTokens},
		"experts":     expertFigures(&e),
		"speculation": Object{"drafted": e.Drafted, "accepted": e.Accepted},
		"pictures": Object{
			"encoded": e.PicturesEncoded, "tower_loaded": e.Tower.Loaded,
			"tower_vram_bytes": e.Tower.VRAM, "tower_ram_bytes": e.Tower.RAM,
		},
		"waits": each(e.Waits, func(w progress.State) any {
			return Object{"kind": w.Kind, "stage": w.Stage, "unit": w.Unit, "done": w.Done, "total": w.Total}
		}),
		"table": Object{
			"mode": table.Mode, "file": table.File, "bytes": table.Size, "bytes_in_ram": table.BytesInRAM,
			"rows_asked": table.RowsAsked, "rows_read": table.RowsRead,
			"reads": table.Reads, "reads_per_s": rounded(table.ReadsPerSecond),
		},
		"cache": Object{
			"saves": cache.Saves, "ram_bytes": cache.RAM, "ram_limit": cache.RAMLimit,
			"disk_bytes": cache.Disk, "disk_limit": cache.DiskLimit,
		},
		"plan": each(e.Plan, func(i contract.PlanItem) any {
			return Object{"name": i.Name, "vram_bytes": i.VRAM, "ram_bytes": i.RAM, "disk_bytes": i.Disk}
		}),
	})
}

// expertFigures counts no misses without a GPU, where nothing is looked for in VRAM.
func expertFigures(e *contract.Status) Object {
	var misses int64
	if onGPU(e.Device) {
		misses = e.ExpertLookups - e.ExpertHits
	}
	return Object{"lookups": e.ExpertLookups, "vram_hits": e.ExpertHits, "vram_misses": misses}
}

func onGPU(device string) bool { return !strings.HasPrefix(device, "cpu") }

// each returns a JSON array, which is never null.
func each[T any](items []T, describe func(T) any) []any {
	out := make([]any, len(items))
	for i, item := range items {
		out[i] = describe(item)
	}
	return out
}
