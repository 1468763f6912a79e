package anthropic

import (
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"strings"

	"strata/internal/front/api"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
)

// signature stands where Anthropic signs its reasoning. We check none, but some clients drop a block that has none.
const signature = "c3RyYXRh"

// blockKind is how a kind of block and its deltas are spelled.
type blockKind struct{ name, delta, field string }

var (
	thinkingBlock = &blockKind{"thinking", "thinking_delta", "thinking"}
	textBlock     = &blockKind{"text", "text_delta", "text"}
	callBlock     = &blockKind{"tool_use", "input_json_delta", "partial_json"}
)

var stopReasons = map[generate.Ending]string{
	generate.EndTurn:       "end_turn",
	generate.EndCalls:      "tool_use",
	generate.EndStopString: "stop_sequence",
	generate.EndLength:     "max_tokens",
}

// reply is an api.EarlyComposer. A block stays open until the next begins, so that there is always one to keep alive.
type reply struct {
	id, model string
	thinks    bool
	outcome   generate.Outcome

	content []api.Object // the blocks that have ended
	open    *blockKind
	call    chat.Event // that began the open block, if that is a call
	text    strings.Builder
}

func newReply(q *query) *reply {
	return &reply{id: "msg_" + rand.Text(), thinks: q.Thinking == nil || *q.Thinking, content: []api.Object{}}
}

func (r *reply) Assign(m *generate.Model, job *generate.Job) {
	r.model = m.Name
	if job != nil {
		r.thinks = job.Thinking
		r.outcome.PromptTokens = len(job.Prompt())
	}
}

func event(kind string, fields api.Object) api.Event {
	fields["type"] = kind
	return api.Event{Name: kind, Data: fields}
}

func (r *reply) Begin() []api.Event {
	message := r.message(api.Object{"stop_reason": nil, "stop_sequence": nil})
	return []api.Event{event("message_start", api.Object{"message": message})}
}

func (r *reply) Add(e chat.Event) []api.Event {
	switch e.Kind {
	case chat.EventReasoning:
		return r.write(thinkingBlock, e.Text)
	case chat.EventText:
		return r.write(textBlock, e.Text)
	case chat.EventArguments:
		return r.write(callBlock, e.Text)
	case chat.EventCall:
		events := r.endBlock()
		r.call = e
		return append(events, r.beginBlock(callBlock))
	}
	return nil
}

// KeepAlive is an empty delta, since Claude Code gives up on a stream of pings after ten minutes.
func (r *reply) KeepAlive(p *api.Progress) []api.Event {
	kind := r.open
	switch {
	case kind != nil:
	case r.thinks:
		kind = thinkingBlock
	default:
		kind = textBlock
	}
	events := r.write(kind, "")
	events[len(events)-1].Data.(api.Object)["progress"] = p
	return events
}

func (r *reply) End(o generate.Outcome) []api.Event {
	r.outcome = o
	return append(r.endBlock(),
		event("message_delta", api.Object{"delta": r.ending(), "usage": r.usage()}),
		event("message_stop", api.Object{}),
	)
}

// Fail calls an error an overload, the one type after which Claude Code tries again with a stream. A full context keeps
// its own type, since trying again would not help.
func (*reply) Fail(e *api.Error) []api.Event {
	if !e.Final() {
		e = &api.Error{Status: http.StatusServiceUnavailable, Message: e.Message}
	}
	return []api.Event{{Name: "error", Data: protocol{}.ErrorBody(e)}}
}

func (r *reply) Whole() any { return r.message(r.ending()) }

func (r *reply) write(kind *blockKind, text string) (events []api.Event) {
	if r.open != kind {
		events = r.endBlock()
		events = append(events, r.beginBlock(kind))
	}
	r.text.WriteString(text)
	return append(events, r.delta(api.Object{"type": kind.delta, kind.field: text}))
}

func (r *reply) delta(delta api.Object) api.Event {
	return event("content_block_delta", api.Object{"index": len(r.content), "delta": delta})
}

func (r *reply) beginBlock(kind *blockKind) api.Event {
	r.open = kind
	return event("content_block_start", api.Object{"index": len(r.content), "content_block": r.block("")})
}

func (r *reply) endBlock() (events []api.Event) {
	if r.open == nil {
		return nil
	}
	if r.open == thinkingBlock {
		events = append(events, r.delta(api.Object{"type": "signature_delta", "signature": signature}))
	}
	events = append(events, event("content_block_stop", api.Object{"index": len(r.content)}))
	r.content = append(r.content, r.block(signature))
	r.open = nil
	r.text.Reset()
	return events
}

// block returns the open block as far as it has got.
func (r *reply) block(signature string) api.Object {
	text := r.text.String()
	switch r.open {
	case thinkingBlock:
		return api.Object{"type": r.open.name, "thinking": text, "signature": signature}
	case callBlock:
		if !json.Valid([]byte(text)) { // not begun, or cut off
			text = "{}"
		}
		return api.Object{"type": r.open.name, "id": r.call.ID, "name": r.call.Text, "input": json.RawMessage(text)}
	}
	return api.Object{"type": r.open.name, "text": text}
}

func (r *reply) ending() api.Object {
	ending := api.Object{"stop_reason": stopReasons[r.outcome.Ending], "stop_sequence": nil}
	if r.outcome.Ending == generate.EndStopString {
		ending["stop_sequence"] = r.outcome.StopString
	}
	return ending
}

// usage leaves the cached tokens out of input_tokens, because clients add up the three input figures.
func (r *reply) usage() api.Object {
	u := r.outcome
	return api.Object{
		"input_tokens":                u.PromptTokens - u.CachedTokens,
		"cache_read_input_tokens":     u.CachedTokens,
		"cache_creation_input_tokens": 0,
		"output_tokens":               u.GeneratedTokens,
	}
}

func (r *reply) message(ending api.Object) api.Object {
	m := api.Object{
		"id": r.id, "type": "message", "role": chat.RoleAssistant, "model": r.model,
		"content": r.content, "usage": r.usage(),
	}
	maps.Copy(m, ending)
	return m
}
