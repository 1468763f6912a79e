package openai_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"strata/internal/front/api/apitest"
)

const (
	tools = `"tools":[
		{"type":"function","function":{"name":"read","description":"Read a file",
			"parameters":{"type":"object","properties":{"path":{"type":"string"},"limit":{"type":"integer"}}}}},
		{"type":"function","function":{"name":"list"}}]`
	noThinking = `"chat_template_kwargs":{"enable_thinking":false}`

	readArguments = "<parameter=path>\na.go\n</parameter>\n<parameter=limit>\n5\n</parameter>\n" +
		"</function>\n</tool_call>"
	readCall = "<tool_call>\n<function=read>\n" + readArguments
	listCall = "<tool_call>\n<function=list>\n</function>\n</tool_call>"
	readJSON = `{"type":"function","function":{"name":"read","arguments":"{\"path\":\"a.go\",\"limit\":5}"}}`
	listJSON = `{"type":"function","function":{"name":"list","arguments":"{}"}}`
)

func TestChatAnswers(t *testing.T) {
	for name, c := range map[string]struct{ script, fields, message, finish string }{
		"reasoning": {
			"Hm.\n</think>\n\nCafé 🙂", `"tool_choice":"auto"`,
			`{"role":"assistant","reasoning_content":"Hm.","content":"Café 🙂"}`, "stop",
		},
		"no thinking": {"Hi", noThinking, `{"content":"Hi"}`, "stop"},
		"no effort":   {"Hi", `"reasoning_effort":"none"`, `{"content":"Hi"}`, "stop"},
		"length": {
			"12345", noThinking + `,"max_tokens":9,"max_completion_tokens":3`, `{"content":"123"}`, "length",
		},
		"length in thought": {"12345", `"max_tokens":3`, `{"reasoning_content":"123","content":""}`, "length"},
		"stop string": {
			"Total: 1\n</think>\n\nSum.Total: 2", `"stop":"Total:"`,
			`{"reasoning_content":"Total: 1","content":"Sum."}`, "stop",
		},
		"calls": {
			"Hm.\n</think>\n\nLooking.\n\n" + readCall + "\n" + listCall, tools,
			`{"reasoning_content":"Hm.","content":"Looking.","tool_calls":[` + readJSON + "," + listJSON + `]}`,
			"tool_calls",
		},
		"cut-off call": {
			"<tool_call>\n<function=read>\n<parameter=path>\n" + strings.Repeat("1", 99),
			tools + "," + noThinking + `,"max_tokens":60,"parallel_tool_calls":false`,
			`{"tool_calls":[{"function":{"name":"read"}}]}`, "length",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, apitest.Script{Text: c.script})
			want := fmt.Sprintf(`[{"index":0,"message":%s,"logprobs":null,"finish_reason":%q}]`, c.message, c.finish)
			f.wantChoices(want, chatRoute, hello, c.fields)
		})
	}
}

func TestChatEnvelopes(t *testing.T) {
	f := start(t, apitest.Script{Text: "12</think>" + readCall + listCall})
	body := f.whole(chatRoute, hello, tools)
	apitest.MatchJSON(t, body, `{"object":"chat.completion","choices":[{"message":{"content":null}}],
		"usage":{"completion_tokens_details":{"reasoning_tokens":3}}}`)
	chunks := f.streamed(chatRoute, hello, tools)
	apitest.MatchJSON(t, chunks[0],
		`{"object":"chat.completion.chunk","choices":[{"delta":{"role":"assistant"},"finish_reason":null}]}`)

	for _, text := range []string{body, strings.Join(chunks, "")} {
		if ids := regexp.MustCompile(`"id":"call_\w+"`).FindAllString(text, -1); len(ids) != 2 || ids[0] == ids[1] {
			t.Errorf("the two calls have the ids %v", ids)
		}
	}
}

func TestChatStopsTheEngineAtAStopString(t *testing.T) {
	f := start(t, apitest.Script{Text: "123456789"})
	apitest.MatchJSON(t, f.whole(chatRoute, hello, noThinking, `"stop":["","34"]`),
		`{"choices":[{"message":{"content":"12"}}],"usage":{"completion_tokens":4}}`)
	if n := f.engine.Status().GeneratedTokens; n != 4 {
		t.Errorf("the engine generated %d tokens, want 4", n)
	}
}

func TestChatHistoryReachesTheTemplate(t *testing.T) {
	f := start(t, apitest.Script{Unruly: true})
	f.whole(chatRoute, tools, `"reasoning_effort":"low","messages":[
		{"role":"developer","content":"Be brief."},
		{"role":"user","content":[{"type":"text","text":"Open a.go"}]},
		{"role":"assistant","content":null,"reasoning_content":"Hm.",
			"tool_calls":[`+readJSON+`,{"function":{"name":"read","arguments":{"path":"a.go","limit":5}}}]},
		{"role":"tool","tool_call_id":"1","content":"package a"}]`)
	prompt := f.lastPrompt()
	for _, want := range []string{
		"Reasoning effort is set to low.",
		`{"type": "function", "function": {"name": "read", "description": "Read a file", ` +
			`"parameters": {"type": "object", "properties": {"path"`,
		"Be brief.<|im_end|>\n<|im_start|>user\nOpen a.go<|im_end|>\n" +
			"<|im_start|>assistant\n<think>\nHm.\n</think>\n\n" + readCall + "\n" + readCall + "<|im_end|>\n" +
			"<|im_start|>user\n<tool_response>\npackage a\n</tool_response><|im_end|>\n" +
			"<|im_start|>assistant\n<think>\n",
	} {
		if !strings.Contains(prompt, want) {
			t.Errorf("the prompt lacks %q:\n%s", want, prompt)
		}
	}
}

func TestChatLogprobsAndTokenIDs(t *testing.T) {
	// In a byte-level vocabulary, id 0 is "!" and 16 is "1"; 127 and 109 are the two bytes of "ñ".
	const top = `"logprob":-0.5,"top_logprobs":[{"token":"!","logprob":-1,"bytes":[33]}]`
	f := start(t, apitest.Script{Text: "1ñ"})
	f.wantChoices(`[{"message":{"content":"1ñ"},"token_ids":[16,127,109],"logprobs":{"content":[
		{"token":"1","bytes":[49],`+top+`},
		{"token":"bytes:\\xc3","bytes":[195],`+top+`},
		{"token":"bytes:\\xb1","bytes":[177],`+top+`}]}}]`,
		chatRoute, hello, noThinking, `"max_tokens":3,"logprobs":true,"top_logprobs":1,"return_token_ids":true`)
}
