package responses

import (
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"strata/internal/front/api"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
	"strata/internal/text/sample"
)

// itemKind is how a kind of output item and its events are spelled.
type itemKind struct {
	name, idPrefix string
	events         string // the middle of the names of its delta and done events
	field          string // that holds its whole text
	hasPart        bool   // the text is in a content part
}

var (
	reasoningItem = &itemKind{"reasoning", "rs_", "reasoning_text", "text", true}
	messageItem   = &itemKind{"message", "msg_", "output_text", "text", true}
	functionItem  = &itemKind{"function_call", "fc_", "function_call_arguments", "arguments", false}
	customItem    = &itemKind{"custom_tool_call", "ctc_", "custom_tool_call_input", "input", false}
)

// The states of a response and of its items.
const (
	inProgress = "in_progress"
	completed  = "completed"
	incomplete = "incomplete"
	failed     = "failed"
)

// reply is an api.EarlyComposer. An item stays open until the next begins or the answer ends, since only then is it
// known whether it was cut off.
type reply struct {
	query    *query
	tools    map[string]tool
	seals    bool // the client asked for encrypted_content
	response api.Object
	sequence int

	output []api.Object // the items that have ended
	open   *itemKind
	itemID string
	call   chat.Event // that began the open item, if that is a call
	text   strings.Builder
}

func newReply(q *query) *reply {
	return &reply{
		query:  q,
		tools:  q.toolbox.byName,
		seals:  slices.Contains(q.Include, "reasoning.encrypted_content"),
		output: []api.Object{},
		response: api.Object{
			"id": "resp_" + rand.Text(), "object": "response", "created_at": time.Now().Unix(),
			"status": inProgress, "completed_at": nil, "error": nil, "incomplete_details": nil, "usage": nil,
		},
	}
}

func (r *reply) Assign(m *generate.Model, job *generate.Job) {
	sampling := sample.Params{Temperature: 1} // the schema wants numbers even before they are known
	if job != nil {
		sampling = job.Sampling()
	}
	maps.Copy(r.response, r.query.echo(sampling))
	r.response["model"] = m.Name
}

func (r *reply) event(kind string, fields api.Object) api.Event {
	fields["type"] = "response." + kind
	fields["sequence_number"] = r.sequence
	r.sequence++
	return api.Event{Name: "response." + kind, Data: fields}
}

func (r *reply) announce(kind string) api.Event {
	return r.event(kind, api.Object{"response": r.Whole()})
}

func (r *reply) Begin() []api.Event {
	return []api.Event{r.announce("created"), r.announce(inProgress)}
}

func (r *reply) Add(e chat.Event) []api.Event {
	switch e.Kind {
	case chat.EventReasoning:
		return r.write(reasoningItem, e.Text)
	case chat.EventText:
		return r.write(messageItem, e.Text)
	case chat.EventArguments:
		return r.write(r.open, e.Text)
	case chat.EventCall:
		events := r.endItem(completed)
		r.call = e
		if r.tools[e.Text].Type == "custom" {
			return append(events, r.beginItem(customItem)...)
		}
		return append(events, r.beginItem(functionItem)...)
	}
	return nil
}

// KeepAlive is an empty delta once an item is open. A response.in_progress event would leave that item out, and a
// client may take the event for the whole output so far.
func (r *reply) KeepAlive(p *api.Progress) []api.Event {
	var e api.Event
	if r.open == nil {
		e = r.announce(inProgress)
	} else {
		e = r.textEvent(".delta", "delta", "")
	}
	e.Data.(api.Object)["progress"] = p
	return []api.Event{e}
}

func (r *reply) End(o generate.Outcome) []api.Event {
	status := completed
	if o.Ending == generate.EndLength {
		status = incomplete
		r.response["incomplete_details"] = api.Object{"reason": "max_output_tokens"}
	} else {
		r.response["completed_at"] = time.Now().Unix()
	}
	r.response["status"] = status
	r.response["usage"] = api.Object{
		"input_tokens":          o.PromptTokens,
		"input_tokens_details":  api.Object{"cached_tokens": o.CachedTokens, "cache_write_tokens": 0},
		"output_tokens":         o.GeneratedTokens,
		"output_tokens_details": api.Object{"reasoning_tokens": o.ReasoningTokens},
		"total_tokens":          o.PromptTokens + o.GeneratedTokens,
	}
	events := r.endItem(status)
	return append(events, r.announce(status))
}

func (r *reply) Fail(e *api.Error) []api.Event {
	code := "server_error" // which clients retry
	if e.Final() {
		code = e.Code
	}
	r.response["status"] = failed
	r.response["error"] = api.Object{"code": code, "message": e.Message}
	return []api.Event{r.announce(failed)}
}

func (r *reply) Whole() any {
	response := maps.Clone(r.response)
	response["output"] = r.output
	return response
}

func (r *reply) write(kind *itemKind, text string) (events []api.Event) {
	if r.open != kind {
		events = r.endItem(completed)
		events = append(events, r.beginItem(kind)...)
	}
	r.text.WriteString(text)
	if kind == customItem { // its input is known only once the JSON around it is whole
		return events
	}
	return append(events, r.textEvent(".delta", "delta", text))
}

func (r *reply) beginItem(kind *itemKind) []api.Event {
	r.open = kind
	r.itemID = kind.idPrefix + rand.Text()
	added := api.Object{"output_index": len(r.output), "item": r.item(inProgress, "")}
	events := []api.Event{r.event("output_item.added", added)}
	if kind.hasPart {
		events = append(events, r.itemEvent("content_part.added", api.Object{"part": r.part("")}))
	}
	return events
}

func (r *reply) endItem(status string) (events []api.Event) {
	if r.open == nil {
		return nil
	}
	text := r.text.String()
	if r.open == customItem {
		var arguments struct{ Input string }
		_ = json.Unmarshal([]byte(text), &arguments) // one that was cut off has no input
		text = arguments.Input
		events = append(events, r.textEvent(".delta", "delta", text))
	}
	done := r.textEvent(".done", r.open.field, text)
	if r.open == functionItem {
		done.Data.(api.Object)["name"] = r.called().Name
	}
	events = append(events, done)
	if r.open.hasPart {
		events = append(events, r.itemEvent("content_part.done", api.Object{"part": r.part(text)}))
	}
	item := r.item(status, text)
	events = append(events, r.event("output_item.done", api.Object{"output_index": len(r.output), "item": item}))
	r.output = append(r.output, item)
	r.open = nil
	r.text.Reset()
	return events
}

func (r *reply) itemEvent(kind string, fields api.Object) api.Event {
	fields["item_id"] = r.itemID
	fields["output_index"] = len(r.output)
	if r.open.hasPart {
		fields["content_index"] = 0
	}
	return r.event(kind, fields)
}

func (r *reply) textEvent(suffix, field, text string) api.Event {
	fields := api.Object{field: text}
	if r.open == messageItem {
		fields["logprobs"] = []any{}
	}
	return r.itemEvent(r.open.events+suffix, fields)
}

func (r *reply) part(text string) api.Object {
	part := api.Object{"type": r.open.events, "text": text}
	if r.open == messageItem {
		part["annotations"] = []any{}
		part["logprobs"] = []any{}
	}
	return part
}

func (r *reply) called() tool {
	if t, ok := r.tools[r.call.Text]; ok {
		return t
	}
	return tool{Name: r.call.Text}
}

func (r *reply) item(status, text string) api.Object {
	item := api.Object{"type": r.open.name, "id": r.itemID, "status": status}
	content := []api.Object{}
	if status != inProgress {
		content = append(content, r.part(text))
	}
	switch r.open {
	case reasoningItem:
		item["summary"] = []any{}
		item["content"] = content
		if r.seals && status != inProgress {
			item["encrypted_content"] = seal(text)
		}
	case messageItem:
		item["role"] = chat.RoleAssistant
		item["content"] = content
	default:
		t := r.called()
		item["call_id"] = r.call.ID
		item["name"] = t.Name
		item[r.open.field] = text
		if t.namespace != "" {
			item["namespace"] = t.namespace
		}
	}
	return item
}
