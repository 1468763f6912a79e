// Package responses serves OpenAI's Responses API. It stores no responses: each request carries its whole history.
package responses

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"net/http"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"strata/internal/front/api"
	"strata/internal/front/api/openai"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
	"strata/internal/text/grammar"
)

// recentConversations is more than the prefix cache holds.
const recentConversations = 64

// Register adds the protocol's route to a server.
func Register(s *api.Server) {
	tools, _ := lru.New[[sha256.Size]byte, []chat.Tool](recentConversations) // only a bad size fails
	s.Handle(http.MethodPost, "/v1/responses", openai.Protocol{}, (&service{lastTools: tools}).respond)
}

type service struct {
	lastTools *lru.Cache[[sha256.Size]byte, []chat.Tool] // by prompt_cache_key
}

type request struct {
	generate.Sampling
	api.Thinking
	Instructions      *string           `json:"instructions"`
	Input             json.RawMessage   `json:"input"`
	Tools             []json.RawMessage `json:"tools"`
	ToolChoice        json.RawMessage   `json:"tool_choice"`
	ParallelToolCalls *bool             `json:"parallel_tool_calls"`
	MaxOutputTokens   *int              `json:"max_output_tokens"`
	Stream            bool              `json:"stream"`
	Include           []string          `json:"include"`
	Metadata          json.RawMessage   `json:"metadata"`
	PromptCacheKey    string            `json:"prompt_cache_key"`
	Text              struct {
		Format api.Format `json:"format"`
	} `json:"text"`

	// Read only to be refused.
	PreviousResponseID string          `json:"previous_response_id"`
	Conversation       json.RawMessage `json:"conversation"`
	Background         bool            `json:"background"`
}

const storesNothing = "the server stores no responses; send the whole history as input"

func (r *request) check() error {
	switch {
	case r.PreviousResponseID != "":
		return api.Unsupported("previous_response_id", storesNothing)
	case api.Kind(r.Conversation) != api.JSONNull:
		return api.Unsupported("conversation", storesNothing)
	case r.Background:
		return api.Unsupported("background", "the server stores no responses; use stream")
	}
	return api.CheckAtLeast("max_output_tokens", r.MaxOutputTokens, 1)
}

func (s *service) respond(x *api.Exchange) error {
	var r request
	if err := x.Decode(&r); err != nil {
		return err
	}
	tools := toolbox{byName: map[string]tool{}}
	var c chat.Conversation
	settings := generate.Options{Sampling: r.Sampling, MaxTokens: r.MaxOutputTokens}
	use, useErr := openai.ReadToolUse(r.ToolChoice, r.ParallelToolCalls)
	var historyErr, outputErr error
	c.Messages, historyErr = readHistory(&r)
	settings.Output, outputErr = r.Text.Format.Output("text.format")
	toolsErr := tools.read("tools", r.Tools, nil)
	thinkingErr := r.Apply(&c.Options, &settings)
	if err := cmp.Or(r.check(), historyErr, toolsErr, useErr, outputErr, thinkingErr); err != nil {
		return err
	}
	c.Tools = tools.list
	use.Name = tools.chosen(use.Name, r.ToolChoice)

	m, err := x.Model()
	if err != nil {
		return err
	}
	job, err := s.newJob(m, r.PromptCacheKey, c, use, settings)
	if err != nil {
		return api.RenameField(err, "messages", "input")
	}
	return x.Answer(job, r.Stream, newReply(m, &r, tools.byName))
}

// newJob puts a conversation's last tools back in its prompt if the request has none, though they can't be called. To
// compact a history, Codex sends it without its tools. They open the prompt, so the prefix cache would miss all of it.
func (s *service) newJob(
	m *generate.Model, cacheKey string, c chat.Conversation, use generate.ToolUse, settings generate.Options,
) (*generate.Job, error) {
	key := sha256.Sum256([]byte(cacheKey))
	answered := slices.ContainsFunc(c.Messages, func(m chat.Message) bool { return m.Role == chat.RoleAssistant })
	if last, ok := s.lastTools.Get(key); ok && answered && len(c.Tools) == 0 && use.Choice == grammar.ChoiceAuto {
		shown := c
		shown.Tools = last
		// With the tools, the prompt may be too long. It is then tried without them.
		if job, err := m.Chat(shown, generate.ToolUse{Choice: grammar.ChoiceNone}, settings); err == nil {
			return job, nil
		}
	}
	job, err := m.Chat(c, use, settings)
	if err == nil && cacheKey != "" && len(c.Tools) > 0 {
		s.lastTools.Add(key, c.Tools)
	}
	return job, err
}
