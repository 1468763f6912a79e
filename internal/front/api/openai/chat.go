package openai

import (
	"strata/internal/contract"
	"strata/internal/front/api"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
	"strata/internal/text/tokenizer"
)

type chatChoice struct {
	Index        int           `json:"index"`
	Message      *message      `json:"message,omitempty"`
	Delta        *delta        `json:"delta,omitempty"`
	Logprobs     *chatLogprobs `json:"logprobs"`
	FinishReason *string       `json:"finish_reason"`
	TokenIDs     []int32       `json:"token_ids,omitzero"`
}

type message struct {
	Role      chat.Role  `json:"role"`
	Content   *string    `json:"content"`
	Reasoning string     `json:"reasoning_content,omitempty"`
	ToolCalls []toolCall `json:"tool_calls,omitempty"`
}

type delta struct {
	Role      chat.Role  `json:"role,omitempty"`
	Content   *string    `json:"content,omitempty"`
	Reasoning string     `json:"reasoning_content,omitempty"`
	ToolCalls []toolCall `json:"tool_calls,omitempty"`
}

type toolCall struct {
	Index    *int     `json:"index,omitempty"` // in a delta
	ID       string   `json:"id,omitempty"`
	Type     string   `json:"type,omitempty"`
	Function function `json:"function"`
}

type function struct {
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments"`
}

func newCall(id, name, arguments string) toolCall {
	return toolCall{ID: id, Type: "function", Function: function{Name: name, Arguments: arguments}}
}

type chatLogprobs struct {
	Content []tokenLogprobs `json:"content"`
}

type tokenLogprobs struct {
	tokenLogprob
	Top []tokenLogprob `json:"top_logprobs"`
}

type tokenLogprob struct {
	Token   string  `json:"token"`
	Logprob float32 `json:"logprob"`
	Bytes   []int   `json:"bytes"`
}

func chatCompletions(x *api.Exchange) error {
	var request chatRequest
	if err := x.Decode(&request); err != nil {
		return err
	}
	m, err := x.Model()
	if err != nil {
		return err
	}
	job, err := request.job(m, x)
	if err != nil {
		return err
	}
	request.Messages = nil // they may hold pictures, and the answer may be long in coming
	reply := &chatReply{request: &request, tokenizer: m.Text.Tokenizer, jobs: job.Variants(request.answers)}
	if request.ReturnTokenIDs {
		reply.promptIDs = job.Prompt()
	}
	if request.Stream {
		return reply.stream(x, newEnvelope[chatChoice]("chatcmpl-", "chat.completion.chunk", m))
	}
	return reply.whole(x, newEnvelope[chatChoice]("chatcmpl-", "chat.completion", m))
}

type chatReply struct {
	request   *chatRequest
	tokenizer *tokenizer.Tokenizer
	jobs      []*generate.Job
	promptIDs []int32
}

// record adds to a choice what the request wants to know of a token, and tells whether that is anything.
func (r *chatReply) record(c *chatChoice, t *contract.Token) bool {
	if t == nil {
		return false
	}
	if r.request.ReturnTokenIDs {
		c.TokenIDs = append(c.TokenIDs, t.ID)
	}
	if r.request.logprobs {
		entry := tokenLogprobs{tokenLogprob: r.describe(t.ID, t.Logprob), Top: make([]tokenLogprob, len(t.Top))}
		for i, other := range t.Top {
			entry.Top[i] = r.describe(other.Token, other.Logprob)
		}
		if c.Logprobs == nil {
			c.Logprobs = new(chatLogprobs)
		}
		c.Logprobs.Content = append(c.Logprobs.Content, entry)
	}
	return r.request.ReturnTokenIDs || r.request.logprobs
}

func (r *chatReply) describe(id int32, logprob float32) tokenLogprob {
	piece := r.tokenizer.Piece(id)
	bytes := make([]int, len(piece))
	for i := range bytes {
		bytes[i] = int(piece[i])
	}
	return tokenLogprob{Token: tokenText(piece), Logprob: logprob, Bytes: bytes}
}

func (r *chatReply) whole(x *api.Exchange, response envelope[chatChoice]) error {
	response.Choices = make([]chatChoice, len(r.jobs))
	used, err := x.Run(r.jobs, func(i int) api.Listener {
		response.Choices[i].Index = i
		return &wholeAnswer{reply: r, choice: &response.Choices[i]}
	})
	if err != nil {
		return err
	}
	response.Usage = newUsage(used)
	response.PromptTokenIDs = r.promptIDs
	return x.Reply(response)
}

type wholeAnswer struct {
	reply  *chatReply
	choice *chatChoice
	events []chat.Event
}

func (a *wholeAnswer) Step(s generate.Step) error {
	a.reply.record(a.choice, s.Token)
	a.events = append(a.events, s.Events...)
	return nil
}

func (a *wholeAnswer) End(o generate.Outcome) error {
	answer := chat.Collect(a.events)
	m := &message{Role: answer.Role, Reasoning: answer.Reasoning}
	if answer.Content != "" || len(answer.ToolCalls) == 0 {
		m.Content = &answer.Content
	}
	for _, call := range answer.ToolCalls {
		m.ToolCalls = append(m.ToolCalls, newCall(call.ID, call.Name, call.Arguments))
	}
	a.choice.Message = m
	a.choice.FinishReason = finishReason(o.Ending)
	return nil
}

func (r *chatReply) emptyChunk(index int) chatChoice {
	return chatChoice{Index: index, Delta: &delta{}, TokenIDs: r.request.tokenIDs()}
}

func (r *chatReply) stream(x *api.Exchange, head envelope[chatChoice]) error {
	out := newChunks(x, head, len(r.jobs), r.emptyChunk)
	for i := range r.jobs {
		opening := out.wrap(r.emptyChunk(i))
		opening.Choices[0].Delta = &delta{Role: chat.RoleAssistant, Content: new("")}
		if i == 0 {
			opening.PromptTokenIDs = r.promptIDs
		}
		if err := out.stream.Send(api.Event{Data: opening}); err != nil {
			return err
		}
	}
	used, err := x.Run(r.jobs, func(i int) api.Listener { return &streamedAnswer{reply: r, out: out, index: i} })
	if err != nil {
		return err
	}
	return out.finish(&r.request.Options, used)
}

type streamedAnswer struct {
	reply *chatReply
	out   *chunks[chatChoice]
	index int
}

// Step sends a chunk for each event, since clients expect one kind of delta at a time. The token's own
// details go with the first.
func (a *streamedAnswer) Step(s generate.Step) error {
	choice := a.reply.emptyChunk(a.index)
	unsent := a.reply.record(&choice, s.Token)
	for _, e := range s.Events {
		if e.Kind == chat.EventCallEnd {
			continue
		}
		choice.Delta = newDelta(e)
		if err := a.out.send(choice); err != nil {
			return err
		}
		choice = a.reply.emptyChunk(a.index)
		unsent = false
	}
	if unsent {
		return a.out.send(choice)
	}
	return nil
}

func (a *streamedAnswer) End(o generate.Outcome) error {
	choice := a.reply.emptyChunk(a.index)
	choice.FinishReason = finishReason(o.Ending)
	return a.out.end(a.index, choice)
}

func newDelta(e chat.Event) *delta {
	switch e.Kind {
	case chat.EventReasoning:
		return &delta{Reasoning: e.Text}
	case chat.EventCall:
		call := newCall(e.ID, e.Text, "")
		call.Index = &e.Call
		return &delta{ToolCalls: []toolCall{call}}
	case chat.EventArguments:
		return &delta{ToolCalls: []toolCall{{Index: &e.Call, Function: function{Arguments: e.Text}}}}
	default:
		return &delta{Content: &e.Text}
	}
}
