package api

import (
	"cmp"
	"encoding/json"

	"strata/internal/front/chat"
	"strata/internal/front/generate"
)

// Thinking is what a request says about reasoning. Clients borrow these fields from one API for another, so every
// protocol takes them all.
type Thinking struct {
	Effort    string `json:"reasoning_effort"` // from Chat Completions
	Reasoning struct {
		Effort string `json:"effort"`
	} `json:"reasoning"` // from Responses
	Switch struct {
		Type   string `json:"type"`
		Budget *int   `json:"budget_tokens"`
	} `json:"thinking"` // from Messages

	// From vLLM and Qwen.
	TemplateArgs json.RawMessage `json:"chat_template_kwargs"`
	Enable       *bool           `json:"enable_thinking"`
	TokenBudget  *int            `json:"thinking_token_budget"`
	Budget       *int            `json:"thinking_budget"`
}

// Apply checks the fields and translates them.
func (t *Thinking) Apply(o *chat.Options, s *generate.Options) (err error) {
	o.Effort = cmp.Or(t.Effort, t.Reasoning.Effort)
	o.Thinking = t.Enable
	if t.Switch.Type != "" {
		o.Thinking = new(t.Switch.Type != "disabled")
	}
	if budget := cmp.Or(t.Switch.Budget, t.TokenBudget, t.Budget); budget != nil {
		s.ThinkingBudget = max(*budget, 0)
		if *budget == 0 {
			o.Thinking = new(false)
		}
	}
	o.TemplateArgs, err = ReadObject("chat_template_kwargs", t.TemplateArgs)
	return cmp.Or(err, CheckAtLeast("thinking.budget_tokens", t.Switch.Budget, 0),
		CheckAtLeast("thinking_token_budget", t.TokenBudget, -1), CheckAtLeast("thinking_budget", t.Budget, -1))
}
