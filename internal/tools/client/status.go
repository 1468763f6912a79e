package client

import (
	"context"
	"encoding/json"
)

// The states of a server.
const (
	Loading  = "loading"
	Ready    = "ok"
	Unloaded = "unloaded"
	Draining = "draining"
)

// Status is the part of /status that the commands use.
type Status struct {
	State       string  `json:"status"`
	Version     string  `json:"version"`
	UptimeS     int64   `json:"uptime_s"`
	IdleUnloadS float64 `json:"idle_unload_s"`
	Device      string  `json:"device"`
	Model       Model   `json:"model"`
	Requests    struct {
		Running, Queued int
		Active          []Progress
		Recent          []Finished
	}
	Plan []struct {
		RAM  int64 `json:"ram_bytes"`
		VRAM int64 `json:"vram_bytes"`
	}

	// JSON is the whole reply.
	JSON json.RawMessage `json:"-"`
}

// Model is the one that a server has. Its name is empty until its file is open.
type Model struct {
	Name, Path  string
	Context     int
	Tools       *bool // nil if the server does not say
	Pictures    bool
	WeightBytes int64 `json:"weight_bytes"`
	LoadedBytes int64 `json:"loaded_bytes"`
}

// Progress is how far a request has got.
type Progress struct {
	Stage                   string
	Done, Tokens, Generated int
	Picture, Pictures       int
	PictureDone             float64 `json:"picture_done"`
	LeftS                   float64 `json:"left_s"`
	WeightBytes             int64   `json:"weight_bytes"`
	LoadedBytes             int64   `json:"loaded_bytes"`
}

// Finished is a request that has ended.
type Finished struct {
	Prompt    int     `json:"prompt_tokens"`
	Cached    int     `json:"cached_tokens"`
	Generated int     `json:"generated_tokens"`
	PromptTPS float64 `json:"prompt_tps"`
	DecodeTPS float64 `json:"decode_tps"`
	Error     string
}

// Status asks the server what it is doing. It succeeds only with a server of ours.
func (c Client) Status(ctx context.Context) (s Status, err error) {
	s.JSON, err = c.get(ctx, "/status", &s)
	if err != nil {
		return Status{}, err
	}
	var ours struct{ Model, Requests map[string]any }
	if json.Unmarshal(s.JSON, &ours) != nil || s.State == "" || ours.Model == nil || ours.Requests == nil {
		return Status{}, c.foreign("does not report a model and its requests at /status")
	}
	return s, nil
}

// Model describes the model, once its file is open. It works through a proxy that passes on only /v1, though it then
// knows no more than the name and the context.
func (c Client) Model(ctx context.Context) (Model, error) {
	var list struct {
		Data []struct {
			ID      string
			Context int `json:"max_model_len"`
		}
	}
	if _, err := c.get(ctx, "/v1/models", &list); err != nil {
		return Model{}, err
	}
	if len(list.Data) == 0 || list.Data[0].Context <= 0 {
		return Model{}, c.foreign("does not name a model and its context")
	}
	var status struct{ Model Model }
	_, _ = c.get(ctx, "/status", &status)
	m := status.Model
	m.Name = list.Data[0].ID
	m.Context = list.Data[0].Context
	return m, nil
}
