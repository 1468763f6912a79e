package api

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"

	"strata/internal/chat"
	"strata/internal/engine"
	"strata/internal/sample"
)

// Engine computes tokens. It may as well be in another process.
type Engine interface {
	// Generate blocks until the answer ends, and calls emit with each token. A cancelled ctx or an error
	// from emit stops the work.
	Generate(ctx context.Context, r engine.Request, emit func(engine.Token) error) (engine.Result, error)
	Status() engine.Status
	// Context is the most tokens that a sequence may have.
	Context() int
	// Vocab is the number of token ids.
	Vocab() int
}

// Model joins an engine to its text side. It checks requests and makes jobs of them, so that whatever
// is the client's fault is known before a response begins.
type Model struct {
	Name   string
	Engine Engine
	Text   *chat.Model
}

// Chat returns the job of answering a conversation.
func (m *Model) Chat(c chat.Conversation, use ToolUse, s Settings) (*Job, error) {
	c.NoToolCalls = use.Choice == ToolsNone
	prompt, err := m.render(c)
	if err != nil {
		return nil, err
	}
	tokens, given := prompt.Tokens, []int32(nil)
	if use.Choice == ToolsRequired {
		if tokens, given, err = m.openCall(c, prompt, use.Name); err != nil {
			return nil, err
		}
	}
	job, err := m.newJob("messages", tokens, prompt.Sampling, s, prompt.NewParser)
	if err != nil {
		return nil, err
	}
	job.given, job.oneCall = given, use.OneCall
	if c.NoToolCalls && len(c.Tools) > 0 {
		m.banCalls(&job.request.Sampling)
	}
	return job, nil
}

// Complete returns the job of continuing plain text.
func (m *Model) Complete(prompt []int32, s Settings) (*Job, error) {
	if err := checkTokens("prompt", slices.Values(prompt), m.Engine.Vocab()); err != nil {
		return nil, err
	}
	return m.newJob("prompt", prompt, m.Text.CompletionSampling(), s, m.Text.NewTextParser)
}

func (m *Model) render(c chat.Conversation) (*chat.Prompt, error) {
	prompt, err := m.Text.Prompt(c)
	if fault, ok := errors.AsType[*chat.RequestError](err); ok {
		return nil, &Error{Status: http.StatusBadRequest, Field: "messages", Message: fault.Reason}
	}
	return prompt, err
}

func (m *Model) newJob(field string, prompt []int32, recommended sample.Params, s Settings, newParser func(stop []string) *chat.Parser) (*Job, error) {
	if err := s.check(m.Engine.Vocab()); err != nil {
		return nil, err
	}
	window := m.Engine.Context()
	room := window - len(prompt)
	onlyRead := s.MaxTokens != nil && *s.MaxTokens == 0
	switch {
	case len(prompt) == 0:
		return nil, Invalid(field, "must not be empty")
	case room < 0:
		return nil, tooLong(field, len(prompt), window)
	case room == 0 && !onlyRead:
		return nil, tooLong(field, len(prompt), window-1) // the answer needs a token
	}

	r := engine.Request{
		ID: lastID.Add(1), Prompt: prompt, MaxTokens: room, Sampling: s.over(recommended),
		Logprobs: s.Logprobs, TopLogprobs: s.TopLogprobs, PromptLogprobs: s.PromptLogprobs,
	}
	r.Sampling.LogitBias = maps.Clone(s.LogitBias)
	if s.MaxTokens != nil {
		r.MaxTokens = min(*s.MaxTokens, room)
	}
	if !s.IgnoreEOS {
		r.StopTokens = m.Text.Tokenizer.StopTokens()
	}
	stop := slices.DeleteFunc(slices.Clone(s.Stop), func(stop string) bool { return stop == "" })
	return &Job{engine: m.Engine, request: r, newParser: func() *chat.Parser { return newParser(stop) }}, nil
}
