package openai

import (
	"time"

	"strata/internal/front/api"
)

type catalogue struct{ created int64 }

type modelEntry struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
	Context int    `json:"max_model_len"`
	// Architecture has the modalities, where OpenRouter and llama.cpp put them.
	Architecture api.Object `json:"architecture"`
	*anthropicEntry
}

// anthropicEntry has the further fields that Anthropic's API gives at the same routes.
type anthropicEntry struct {
	Type           string    `json:"type"`
	DisplayName    string    `json:"display_name"`
	CreatedAt      time.Time `json:"created_at"`
	MaxInputTokens int       `json:"max_input_tokens"`
	MaxTokens      int       `json:"max_tokens"`
	Lifecycle      string    `json:"lifecycle"`

	Capabilities api.Object `json:"capabilities"`
}

// entry describes the model. Anthropic's clients are known by a header that their API requires.
func (c catalogue) entry(x *api.Exchange) (modelEntry, error) {
	m, err := x.Model()
	if err != nil {
		return modelEntry{}, err
	}
	e := modelEntry{ID: m.Name, Object: "model", Created: c.created, OwnedBy: "strata", Context: m.Engine.Context()}
	inputs := []string{"text"}
	if m.ReadsPictures() {
		inputs = append(inputs, "image")
	}
	e.Architecture = api.Object{"input_modalities": inputs, "output_modalities": []string{"text"}}
	if x.Request.Header.Get("Anthropic-Version") != "" {
		e.anthropicEntry = &anthropicEntry{
			Type: "model", DisplayName: m.Name, CreatedAt: time.Unix(c.created, 0).UTC(),
			MaxInputTokens: e.Context, MaxTokens: e.Context, Lifecycle: "active",
			Capabilities: api.Object{"image_input": api.Object{"supported": m.ReadsPictures()}},
		}
	}
	return e, nil
}

func (c catalogue) list(x *api.Exchange) error {
	e, err := c.entry(x)
	if err != nil {
		return err
	}
	return x.Reply(api.Object{
		"object": "list", "data": []modelEntry{e}, "has_more": false, "first_id": e.ID, "last_id": e.ID,
	})
}

// get describes the one model under any id, since requests may call it by any name.
func (c catalogue) get(x *api.Exchange) error {
	e, err := c.entry(x)
	if err != nil {
		return err
	}
	return x.Reply(e)
}
