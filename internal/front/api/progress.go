package api

import (
	"math"
	"slices"

	"strata/internal/contract"
	"strata/internal/front/generate"
)

// Progress is how far a request has got, in /status and in the keep-alive events of its stream.
type Progress struct {
	ID    uint64 `json:"id"`
	Stage string `json:"stage"`
	// Done of the prompt's Tokens are cached or computed, and Generated ones have followed.
	Done      int `json:"done"`
	Tokens    int `json:"tokens"`
	Generated int `json:"generated"`
	// RowsDone of the n-gram table's Rows have arrived. While some have not, ReadsPerSecond is the drive's rate.
	RowsDone       int64   `json:"rows_done"`
	Rows           int64   `json:"rows"`
	ReadsPerSecond float64 `json:"reads_per_s"`
	// Left is the seconds that the rest of the prompt should take, or 0 if that is unknown.
	Left float64 `json:"left_s"`
	// PictureDone is the share that has been read of the Picture, counted from 1, that it waits for.
	Picture     int     `json:"picture,omitempty"`
	Pictures    int     `json:"pictures,omitempty"`
	PictureDone float64 `json:"picture_done,omitempty"`
	// LoadedBytes of the model's WeightBytes are in memory. They are given only while it loads.
	LoadedBytes int64 `json:"loaded_bytes,omitempty"`
	WeightBytes int64 `json:"weight_bytes,omitempty"`
}

func newProgress(p contract.Progress, s *contract.Status) Progress {
	out := Progress{
		ID: p.ID, Stage: string(p.Stage), Done: p.Done, Tokens: p.Tokens, Generated: p.Generated,
		RowsDone: p.RowsDone, Rows: p.Rows, Left: rounded(p.Left.Seconds()),
	}
	if p.RowsDone < p.Rows {
		out.ReadsPerSecond = rounded(s.Table.ReadsPerSecond)
	}
	if p.Stage == contract.Encode {
		out.Picture, out.Pictures = p.Picture, p.Pictures
		out.PictureDone = rounded(p.PictureDone)
	}
	if !s.Ready {
		out.Stage = stageLoading
		out.LoadedBytes, out.WeightBytes = s.LoadedBytes, s.WeightBytes
	}
	return out
}

// progress describes the first of the request's jobs that the engine has. Until it has one, the request is queued.
func (x *Exchange) progress() *Progress {
	_, status := x.server.snapshot()
	jobs := x.jobs.Load()
	if jobs == nil {
		return new(newProgress(contract.Progress{Stage: contract.Queued}, &status))
	}
	first := (*jobs)[0]
	found := contract.Progress{ID: first.ID(), Stage: contract.Queued, Tokens: len(first.Prompt())}
	for _, p := range status.Requests {
		if slices.ContainsFunc(*jobs, func(j *generate.Job) bool { return j.ID() == p.ID }) {
			found = p
			break
		}
	}
	return new(newProgress(found, &status))
}

// rounded keeps three decimals.
func rounded(v float64) float64 { return math.Round(v*1000) / 1000 }
