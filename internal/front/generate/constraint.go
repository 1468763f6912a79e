package generate

import (
	"slices"

	"strata/internal/front/chat"
	"strata/internal/text/grammar"
)

// ToolUse steers an answer's calls. The zero value leaves them to the model.
type ToolUse struct {
	Choice   grammar.Choice
	Name     string // the tool of grammar.ChoiceNamed
	OneCall  bool   // end the answer after its first call
	IDPrefix string // begins the id of each call
}

func (u ToolUse) steer(c *chat.Conversation) {
	c.NoToolCalls = u.Choice == grammar.ChoiceNone
	c.MustCall = u.Choice == grammar.ChoiceRequired || u.Choice == grammar.ChoiceNamed
	c.OneCall = u.OneCall || u.Choice == grammar.ChoiceNamed
	if i := slices.IndexFunc(c.Tools, func(t chat.Tool) bool { return t.Name == u.Name }); i >= 0 {
		c.Tools = slices.Clone(c.Tools)
		c.Tools[i].Deferred = false
	}
}

// constrain returns what the answer to a prompt must look like, or nil if it is free.
func constrain(p *chat.Prompt, use ToolUse, o Options, maxTokens int) (*grammar.Spec, error) {
	spec := &grammar.Spec{
		Tools: grammarTools(p.Tools), Format: p.CallForm, Output: o.Output, Begun: p.Begun,
		Choice: use.Choice, Name: use.Name, SingleCall: use.OneCall,
	}
	if p.InReasoning || p.MayReason {
		budget := fitBudget(o.ThinkingBudget, maxTokens)
		spec.Reasoning = grammar.Reasoning{Start: grammar.ReasoningOptional, Budget: budget}
	}
	if p.InReasoning {
		spec.Reasoning.Start = grammar.ReasoningOpen
	}
	// The tools and the output have each been checked, so only the choice of a tool can be at fault.
	if err := spec.Check(); err != nil {
		return nil, refusal("tool_choice", err)
	}
	if len(spec.Tools) == 0 && spec.Output == nil && spec.Reasoning.Budget == 0 {
		return nil, nil
	}
	return spec, nil
}

// fitBudget lowers a thinking budget to three quarters of the token limit, if it would leave no room for the answer.
func fitBudget(budget, maxTokens int) int {
	const closing = 8 // tokens that closing the reasoning may take
	if budget == 0 || budget < maxTokens-closing {
		return budget
	}
	return max(min(maxTokens*3/4, maxTokens-closing), 1)
}

func grammarTools(tools []chat.Tool) (out []grammar.Tool) {
	for _, tool := range tools {
		out = append(out, grammar.Tool{Name: tool.Name, Schema: tool.Parameters})
	}
	return out
}
