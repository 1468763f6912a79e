package api

import (
	"context"
	"errors"
	"maps"
	"slices"

	"strata/internal/engine"
	"strata/internal/front/chat"
	"strata/internal/text/grammar"
	"strata/internal/text/sample"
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

	calls callMemory
}

// Chat returns the job of answering a conversation.
func (m *Model) Chat(c chat.Conversation, use ToolUse, s Settings) (*Job, error) {
	use.steer(&c)
	c.Continue = c.Continue && s.Output == nil
	prompt, err := m.Render(c)
	if err != nil {
		return nil, err
	}
	job, err := m.newJob("messages", prompt.Tokens, prompt.Sampling, s, prompt.NewParser)
	if err != nil {
		return nil, err
	}
	job.request.Marks, job.Thinking = prompt.Marks(), prompt.Thinking
	job.calls, job.callPrefix = &m.calls, use.IDPrefix
	job.request.Constraint, err = constrain(prompt, use, s, job.request.MaxTokens)
	return job, err
}

// Complete returns the job of continuing plain text.
func (m *Model) Complete(prompt []int32, s Settings) (*Job, error) {
	if err := checkTokens("prompt", slices.Values(prompt), m.Engine.Vocab()); err != nil {
		return nil, err
	}
	job, err := m.newJob("prompt", prompt, m.Text.CompletionSampling(), s, m.Text.NewTextParser)
	if err == nil {
		job.request.Constraint, err = constrain(new(chat.Prompt), ToolUse{}, s, job.request.MaxTokens)
	}
	return job, err
}

// Render returns a conversation's prompt, whether or not that fits the context.
func (m *Model) Render(c chat.Conversation) (*chat.Prompt, error) {
	if err := (&grammar.Spec{Tools: grammarTools(c.Tools)}).Check(); err != nil {
		return nil, refusal("tools", err)
	}
	c.Messages = m.calls.restore(c.Messages)
	prompt, err := m.Text.Prompt(c)
	if fault, ok := errors.AsType[*chat.RequestError](err); ok {
		return nil, refusal("messages", fault)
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
