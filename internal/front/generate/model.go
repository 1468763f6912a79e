// Package generate turns a conversation or a prompt into an answer: it checks the request, runs it on an engine and
// parses the tokens into events. It knows nothing of HTTP.
package generate

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"strata/internal/contract"
	"strata/internal/front/chat"
	"strata/internal/text/grammar"
	"strata/internal/text/sample"
)

// Engine is the part of a contract.Engine that answers requests.
type Engine interface {
	Generate(ctx context.Context, r contract.Request, emit func(contract.Token) error) (contract.Result, error)
	Status() contract.Status
	Context() int
	Vocab() int
}

// Model is a model as it is served: an engine, with its tokenizer and template. It checks requests and makes jobs of
// them, so that a client's mistakes are known before a response begins.
type Model struct {
	Name   string
	Engine Engine
	Text   *chat.Processor
	Log    *slog.Logger // the default one, if nil

	Defaults Defaults
	// TowerUnusable is set while the engine runs without the vision tower.
	TowerUnusable atomic.Bool

	calls          callMemory
	tower          *tower // nil if it reads no pictures
	noTowerWarning sync.Once
}

// Chat returns the job of answering a conversation.
func (m *Model) Chat(c chat.Conversation, use ToolUse, o Options) (*Job, error) {
	prompt, err := m.render(c, use, o, m.Engine.Context())
	if err != nil {
		return nil, err
	}
	tokens, pictures := prompt.forEngine()
	job, err := m.newJob("messages", tokens, prompt.Sampling, o, prompt.NewParser)
	if err != nil {
		return nil, err
	}
	job.Thinking = prompt.Thinking
	job.textBytes, _ = measureText(&c)
	job.calls = &m.calls
	job.callPrefix = use.IDPrefix
	job.request.Pictures = pictures
	for _, mark := range prompt.Marks() {
		job.request.Marks = append(job.request.Marks, prompt.padded(mark))
	}
	job.request.Constraint, err = constrain(prompt.Prompt, use, o, job.request.MaxTokens)
	return job, err
}

// Complete returns the job of continuing plain text.
func (m *Model) Complete(prompt []int32, o Options) (*Job, error) {
	if err := checkTokens("prompt", slices.Values(prompt), m.Engine.Vocab()); err != nil {
		return nil, err
	}
	job, err := m.newJob("prompt", prompt, m.Text.CompletionSampling(), o, m.Text.NewTextParser)
	if err == nil {
		job.request.Constraint, err = constrain(new(chat.Prompt), ToolUse{}, o, job.request.MaxTokens)
	}
	return job, err
}

// Infill returns the job of filling in a gap. The field is the one that asks for that.
func (m *Model) Infill(field string, g chat.Gap, o Options) (*Job, error) {
	if !m.Text.CanInfill() {
		return nil, invalid(field, "needs a model with fill-in-the-middle tokens, and this one has none")
	}
	if err := m.checkGap(g); err != nil {
		return nil, err
	}
	prompt, ends := m.Text.Infill(g)
	if !o.IgnoreEOS {
		o.StopTokens = slices.Concat(o.StopTokens, ends)
	}
	return m.Complete(prompt, o)
}

// Count returns the tokens of a conversation's prompt, whether or not that fits the context.
func (m *Model) Count(c chat.Conversation, use ToolUse, o Options) (int, error) {
	prompt, err := m.render(c, use, o, anyLength)
	if err != nil {
		return 0, err
	}
	return prompt.length(), nil
}

// render gives up early on a prompt that has far more tokens than a limit.
func (m *Model) render(c chat.Conversation, use ToolUse, o Options, limit int) (prompt, error) {
	use.steer(&c)
	c.Effort = m.Defaults.effort(c.Options, o)
	// A mask begins at the start of an answer, so it can't hold one that the client has begun.
	switch masked := o.Output != nil || c.MustCall; {
	case masked && c.Continue > chat.ContinueIfAble:
		return prompt{}, invalid("continue_final_message", "can't be combined with a JSON format or a required call")
	case masked:
		c.Continue = chat.ContinueNever
	}
	if err := (&grammar.Spec{Tools: grammarTools(c.Tools)}).Check(); err != nil {
		return prompt{}, refusal("tools", err)
	}
	if err := m.checkConversation(&c); err != nil {
		return prompt{}, err
	}
	c.Messages = m.calls.restore(c.Messages)
	c.CheckText = func(text string) error { return m.checkText("messages", text, limit) }
	p, err := m.renderWithPictures(c, o, limit)
	if fault, ok := errors.AsType[*chat.RequestError](err); ok {
		return p, refusal("messages", fault)
	}
	return p, err
}

func (m *Model) newJob(
	field string, prompt []int32, recommended sample.Params, o Options, newParser func(stop []string) *chat.Parser,
) (*Job, error) {
	if err := o.check(m.Engine.Vocab()); err != nil {
		return nil, err
	}
	bias, err := m.sumBiases(o)
	if err != nil {
		return nil, err
	}
	limit := m.Engine.Context()
	room := limit - len(prompt)
	prefillOnly := o.MaxTokens != nil && *o.MaxTokens == 0
	switch {
	case len(prompt) == 0:
		return nil, invalid(field, "must not be empty")
	case o.TruncatePrompt > 0 && len(prompt) > o.TruncatePrompt:
		return nil, invalid("truncate_prompt_tokens", "would cut this prompt of %d tokens, which is never done",
			len(prompt))
	case room < 0:
		return nil, &TooLongError{Field: field, Size: len(prompt), Limit: limit}
	case room == 0 && !prefillOnly:
		return nil, &TooLongError{Field: field, Size: len(prompt), Limit: limit - 1} // the answer needs a token
	}

	r := contract.Request{
		ID: lastID.Add(1), Prompt: prompt, MaxTokens: room, Sampling: m.Defaults.fill(o.Sampling).over(recommended),
		Logprobs: o.Logprobs, TopLogprobs: o.TopLogprobs, PromptLogprobs: o.PromptLogprobs,
	}
	r.Sampling.LogitBias = bias
	r.Sampling.RepetitionWindow = o.RepetitionWindow
	if o.MaxTokens != nil {
		r.MaxTokens = min(*o.MaxTokens, room)
	}
	if !o.IgnoreEOS {
		r.StopTokens = m.Text.Tokenizer.StopTokens()
	}
	r.StopTokens = append(r.StopTokens, o.StopTokens...)
	stops := chat.Stops{
		Strings: slices.DeleteFunc(slices.Clone(o.Stop), func(stop string) bool { return stop == "" }),
		Tokens:  o.StopTokens, PastEOS: o.IgnoreEOS, Keep: o.KeepStop, ShowControl: o.ShowControl,
	}
	newReader := func() *chat.Reader { return chat.NewReader(newParser(stops.Strings), stops) }
	return &Job{
		engine: m.Engine, request: r, newReader: newReader, hidesReasoning: o.HideReasoning, lineLimits: o.Lines,
	}, nil
}
