package api

import (
	"cmp"
	"encoding/json"

	"strata/internal/front/chat"
	"strata/internal/front/generate"
)

// thinking is what one field says about reasoning. Each of them may be a switch, a word or an object.
type thinking struct {
	Type    string `json:"type"` // from Messages
	Budget  *Int   `json:"budget_tokens"`
	Effort  string `json:"effort"`  // from Responses
	Enabled *bool  `json:"enabled"` // from OpenRouter
}

var switchWords = map[string]bool{
	"on": true, "enabled": true, "true": true, "off": false, "disabled": false, "false": false,
}

func (f *Fields) thinking(v value) (t thinking) {
	switch Kind(v.raw) {
	case JSONNull:
	case JSONObject:
		t = *decode[thinking](f, v)
	case JSONString:
		t.Effort = *decode[string](f, v)
	default:
		t.Enabled = decode[bool](f, v)
	}
	if on, isSwitch := switchWords[t.Effort]; isSwitch {
		t.Enabled = &on
		t.Effort = ""
	}
	if t.Type != "" {
		t.Enabled = new(t.Type != "disabled")
	}
	if t.Budget != nil && *t.Budget < -1 {
		f.fail(Invalid(v.name+".budget_tokens", "must be at least -1, not %d", *t.Budget))
	}
	return t
}

// Steer checks and translates the fields that say how a conversation is rendered, and how long the model thinks.
func (f *Fields) Steer(c *chat.Options, s *generate.Options) error {
	var budget *int
	for _, v := range append(f.all("thinking"), f.first("reasoning_effort"), f.first("reasoning")) {
		t := f.thinking(v)
		c.Thinking = cmp.Or(c.Thinking, t.Enabled)
		c.Effort = cmp.Or(c.Effort, t.Effort)
		budget = cmp.Or(budget, (*int)(t.Budget))
	}
	if budget = cmp.Or(budget, f.integer(f.first("thinking_token_budget"), -1)); budget != nil {
		s.ThinkingBudget = max(*budget, 0)
		if *budget == 0 {
			c.Thinking = new(false)
		}
	}
	c.TemplateArgs = f.templateArgs()
	f.readContinuation(c)
	return f.err
}

func (f *Fields) templateArgs() json.RawMessage {
	args, err := ReadObject("chat_template_kwargs", f.first("chat_template_kwargs").raw)
	f.fail(err)
	documents := f.first("documents").raw
	if Kind(documents) != JSONArray {
		return args
	}
	joined := map[string]json.RawMessage{"documents": documents}
	_ = json.Unmarshal(args, &joined) // there may be none
	args, err = json.Marshal(joined)
	f.fail(err)
	return args
}

var continuations = map[string]chat.Continuation{
	`false`:               chat.ContinueNever,
	`true`:                chat.ContinueMessage,
	`"content"`:           chat.ContinueText,
	`"reasoning_content"`: chat.ContinueReasoning,
}

// readContinuation leaves c.Continue as the route has set it, unless the request says otherwise.
func (f *Fields) readContinuation(c *chat.Options) {
	v := f.first("continue_final_message")
	if given, known := continuations[string(v.raw)]; known {
		c.Continue = given
	} else if v.raw != nil {
		f.fail(Invalid(v.name, `must be true, false, "content" or "reasoning_content"`))
	}
	if f.is("add_generation_prompt", false) {
		c.Continue = max(c.Continue, chat.ContinueMessage)
	}
	if f.is("continue_assistant_turn", true) {
		c.Continue = max(c.Continue, chat.ContinueIfAble)
	}
}
