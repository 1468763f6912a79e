package openai

import (
	"strata/internal/front/api"
	"strata/internal/front/generate"
)

type catalogue struct{ created int64 }

type modelEntry struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
	Context int    `json:"max_model_len"`
}

func (c catalogue) entry(m *generate.Model) modelEntry {
	return modelEntry{ID: m.Name, Object: "model", Created: c.created, OwnedBy: "strata", Context: m.Engine.Context()}
}

func (c catalogue) list(x *api.Exchange) error {
	m, err := x.Model()
	if err != nil {
		return err
	}
	return x.Reply(map[string]any{"object": "list", "data": []modelEntry{c.entry(m)}})
}

// get describes the one model under any id, since requests may call it by any name.
func (c catalogue) get(x *api.Exchange) error {
	m, err := x.Model()
	if err != nil {
		return err
	}
	return x.Reply(c.entry(m))
}
