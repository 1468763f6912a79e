package api_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"strata/internal/front/api/apitest"
	"strata/internal/front/chat"
	"strata/internal/text/grammar"
)

// What only one API has, and what its coding agent does with it.

func names(events []apitest.Event) string {
	var list []string
	for _, e := range events {
		list = append(list, strings.TrimPrefix(e.Name, "response."))
	}
	return strings.Join(slices.Compact(list), " ")
}

const fullAnswer = "R" + endThought + "A\n\n<tool_call>\n<function=list>\n</function>\n</tool_call>"

func TestMessagesEvents(t *testing.T) {
	c := scripted(t, messagesWire, apitest.Script{Text: fullAnswer})
	events := c.send(question{tools: editTools}, true).Events()
	const block = "content_block_start content_block_delta content_block_stop "
	want := "message_start " + strings.Repeat(block, 3) + "message_delta message_stop"
	if got := names(events); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	apitest.MatchJSON(t, events[0].Data,
		`{"message":{"type":"message","role":"assistant","content":[],"stop_reason":null}}`)
	apitest.MatchJSON(t, events[3].Data, `{"index":0,"delta":{"type":"signature_delta"}}`)
	apitest.MatchJSON(t, events[8].Data, `{"index":2,"content_block":{"type":"tool_use","name":"list","input":{}}}`)
	apitest.MatchJSON(t, c.send(question{stop: "A"}, false).Body(),
		`{"stop_reason":"stop_sequence","stop_sequence":"A"}`)
}

func TestClaudeCodeChangesThatKeepThePrompt(t *testing.T) {
	c := scripted(t, messagesWire, apitest.Script{Text: "a"})
	prompt := func(billing, user, tool, more string) string {
		body := fmt.Sprintf(`{
			"system":[{"type":"text","text":"x-anthropic-billing-header: %s"},
				{"type":"text","text":"S","cache_control":{"type":"ephemeral"}}],
			"tools":[{"name":"A"},%s{"name":"Placeholder","defer_loading":true},
				{"type":"web_search_20250305","name":"web_search"},{"name":"Z"}],
			"messages":[{"role":"user","content":%s}%s]}`, billing, tool, user, more)
		reply := node{apitest.Decode[any](t, wantStatus(t, c.Do(c.route, body), 200))}
		used := reply.number("usage.input_tokens") + apitest.CachedTokens
		counted := c.Do("POST /v1/messages/count_tokens?beta=true", body).Body()
		apitest.MatchJSON(t, counted, fmt.Sprintf(`{"input_tokens":%d}`, used))
		return c.lastPrompt()
	}
	first := prompt("1", `[{"type":"text","text":"U","cache_control":{"type":"ephemeral"}}]`, "", "")
	second := prompt("2", `"U"`, `{"name":"Late","defer_loading":true},`, `,
		{"role":"assistant","content":[{"type":"tool_use","id":"1","name":"A","input":{}}]},
		{"role":"user","content":[{"type":"tool_result","tool_use_id":"1",
			"content":[{"type":"tool_reference","tool_name":"Late"},{"type":"tool_reference","tool_name":"Late"}]}]}`)
	rest, ok := strings.CutPrefix(second, first)
	if !ok || strings.Count(rest, `"name": "Late"`) != 1 || strings.Contains(second, "billing") {
		t.Errorf("%s\nbecame\n%s", first, second)
	}
	named := func(t grammar.Tool, name string) bool { return t.Name == name }
	if got := c.lastRequest().Constraint.Tools; !slices.EqualFunc(got, []string{"A", "Late", "Z"}, named) {
		t.Errorf("the answer may call %v", got)
	}
}

func TestMessagesContinueABegunAnswer(t *testing.T) {
	c := scripted(t, messagesWire, apitest.Script{Text: " is 4"})
	c.want(question{history: []chat.Message{say(chat.RoleUser, "2+2?"), say(chat.RoleAssistant, "It")}},
		`"" " is 4" stop`)
	const want = "2+2?<|im_end|>\n<|im_start|>assistant\n<think>\n" + endThought + "It"
	if prompt := c.lastPrompt(); !strings.HasSuffix(prompt, want) {
		t.Error(prompt)
	}
}

func TestResponsesEvents(t *testing.T) {
	c := scripted(t, responsesWire, apitest.Script{Text: fullAnswer})
	events := c.send(question{tools: editTools}, true).Events()
	want := "created in_progress " +
		"output_item.added content_part.added reasoning_text.delta reasoning_text.done " +
		"content_part.done output_item.done " +
		"output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done " +
		"output_item.added function_call_arguments.delta function_call_arguments.done output_item.done completed"
	if got := names(events); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	for i, e := range events {
		apitest.MatchJSON(t, e.Data, fmt.Sprintf(`{"type":%q,"sequence_number":%d}`, e.Name, i))
	}
	apitest.MatchJSON(t, last(c.send(question{limit: 1}, true).Events()).Data, `{"type":"response.incomplete",
		"response":{"incomplete_details":{"reason":"max_output_tokens"},"output":[{"status":"incomplete"}]}}`)
	apitest.MatchJSON(t, c.send(question{more: object{"previous_response_id": "resp_1"}}, false).Body(),
		`{"error":{"param":"previous_response_id"}}`)
}

func TestResponsesItemsComeBackAsGenerated(t *testing.T) {
	const patch = "*** a\n\"b\""
	script := "R" + endThought + call("apply_patch", "input", patch)
	c := scripted(t, responsesWire, apitest.Script{Text: script})
	q := question{
		more: object{
			"input": "U", "tools": []object{{"type": "custom", "name": "apply_patch"}},
			"include": []string{"reasoning.encrypted_content"},
		},
	}
	body := c.send(q, false).Body()
	apitest.MatchJSON(t, body,
		`{"output":[{"type":"reasoning"},{"type":"custom_tool_call","name":"apply_patch","input":`+encode(patch)+`}]}`)
	first, output := c.lastPrompt(), apitest.Decode[struct{ Output []object }](t, body).Output
	delete(output[0], "content")

	// The first reasoning is all that came of a stream that broke.
	broken := object{"type": "reasoning", "content": []object{{"type": "reasoning_text", "text": "lost"}}}
	input := []object{{"role": "user", "content": "U"}, broken}
	q.more["input"] = input
	c.whole(q)
	if c.lastPrompt() != first {
		t.Errorf("the retry's prompt is %s", c.lastPrompt())
	}
	q.more["input"] = slices.Concat(input, output, []object{{"type": "custom_tool_call_output", "output": "done"}})
	c.whole(q)
	c.wantInPrompt(first + script + "<|im_end|>\n<|im_start|>user\n<tool_response>\ndone")
}

func TestCodexCompactionKeepsTheCache(t *testing.T) {
	c := scripted(t, responsesWire, apitest.Script{Text: "R" + endThought + "A", Remembers: true})
	q := question{
		tools: editTools, history: []chat.Message{say(chat.RoleUser, "U")}, more: object{"prompt_cache_key": "thread"},
	}
	first := c.whole(q)
	q.tools = nil
	q.history = append(q.history, first.message(), say(chat.RoleUser, "Summarize."))
	if second := c.whole(q); second.Cached < first.Prompt || c.lastRequest().Constraint.Choice != grammar.ChoiceNone {
		t.Errorf("after %#v came %#v", first, second)
	}
	q.more["prompt_cache_key"] = "another"
	c.whole(q)
	if strings.Contains(c.lastPrompt(), "edit") {
		t.Error("another conversation was shown the tools")
	}
}
