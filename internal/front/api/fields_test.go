package api_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"strata/internal/contract"
	"strata/internal/front/api/apitest"
	"strata/internal/front/chat"
)

// The fields that other servers' clients send. Their names and values are from those servers' documentation.

// textWire is Completions, which has the shared fields but no conversation.
var textWire = wire{
	name: "completions", route: "POST /v1/completions",
	write: func(q question) object {
		return object{"prompt": "Hi", "max_tokens": -1, "stop": q.stop, "stream_options": object{"include_usage": true}}
	},
	readWhole: readText, readEvent: readText,
}

func readText(a *answer, n node) {
	readChat(a, n)
	a.Text += n.text("choices.0.text")
}

// eachRoute runs a test on every route that generates.
func eachRoute(t *testing.T, routes []wire, script apitest.Script, test func(*client)) {
	t.Helper()
	for _, w := range routes {
		t.Run(w.name, func(t *testing.T) { test(scripted(t, w, script)) })
	}
}

var allWires = append([]wire{textWire}, wires...)

// post sends the least that the route needs, and some fields exactly as they are written.
func (c *client) post(fields string) *apitest.Response {
	c.t.Helper()
	least := `"messages":[{"role":"user","content":"Hi"}]`
	if other, ok := map[string]string{"completions": `"prompt":"Hi"`, "responses": `"input":"Hi"`}[c.name]; ok {
		least = other
	}
	return c.Do(c.route, "{"+strings.TrimSuffix(least+","+fields, ",")+"}")
}

// asked returns what the engine is asked for some fields, apart from what differs between any two requests.
func (c *client) asked(fields string) contract.Request {
	c.t.Helper()
	if r := c.post(fields); r.Status != 200 {
		c.t.Fatalf("%s: got %d %s", fields, r.Status, r.Body())
	}
	r := c.lastRequest()
	r.ID = 0
	if !strings.Contains(fields, `seed":7`) {
		r.Sampling.Seed = 0
	}
	return r
}

// wantAlike checks that each spelling asks the engine for the same as the field that is its key, and that this is
// something else than no field does.
func (c *client) wantAlike(groups map[string][]string) {
	c.t.Helper()
	plain := c.asked("")
	for ours, spellings := range groups {
		want := c.asked(ours)
		if ours != "" && reflect.DeepEqual(want, plain) {
			c.t.Errorf("%s changes nothing", ours)
		}
		for _, fields := range spellings {
			if got := c.asked(fields); !reflect.DeepEqual(got, want) {
				c.t.Errorf("%s asks for\n%+v\nbut %s for\n%+v", fields, got, ours, want)
			}
		}
	}
}

func TestOtherSpellings(t *testing.T) {
	const schema = `{"type":"object","required":["a"]}`
	eachRoute(t, allWires, apitest.Script{Unruly: true}, func(c *client) {
		c.wantAlike(map[string][]string{
			`"max_tokens":100`: {
				`"max_tokens":100.0`, `"max_tokens":1e2`, `"max_completion_tokens":100`, `"max_output_tokens":100.0`,
				`"n_predict":100`, `"num_predict":100`, `"max_length":100`, `"options":{"num_predict":100}`,
				`"max_tokens":100,"options":{"num_predict":5}`, `"max_tokens":null,"n_predict":100`,
			},
			`"top_k":7`: {`"top_k":7.0`, `"top_k":1, "T\u006fp_K" : 7 `, `"options":{"top_k":7,"num_ctx":8192}`},
			`"seed":7`:  {`"seed":7.0`, `"sampler_seed":7`},
			`"repetition_penalty":1.5`: {
				`"repeat_penalty":1.5`, `"rep_pen":1.5`, `"repeat_penalty":1.5,"repeat_last_n":-1`,
			},
			`"repetition_penalty":1`:                  {`"repeat_penalty":0`, `"rep_pen":1.5,"repeat_last_n":0`},
			`"repeat_penalty":1.5,"repeat_last_n":64`: {`"rep_pen":1.5,"rep_pen_range":64`},
			// In the fixture's vocabulary, the digits from 0 are the ids from 15.
			`"logit_bias":{"16":2,"17":2}`: {
				`"logit_bias":[[16,2],[17.0,2.0]]`, `"logit_bias":[["12",2]]`, `"logit_bias":[[16,1],[17,2],[16,1]]`,
			},
			`"logit_bias":{"0":-1e9}`: {`"logit_bias":[[0,false]]`, `"logit_bias":{"!":false}`},

			`"logit_bias":[[1,false],[2,false]]`: {`"custom_token_bans":"1, 2"`},
			`"logit_bias":[["<|im_end|><|endoftext|>",false]]`: {
				`"bypass_eos":false,"ban_eos_token":true`,
			},

			`"ignore_eos":true,"max_tokens":2`: {`"ignore_eos":false,"bypass_eos":true,"max_tokens":2`},
			`"response_format":{"type":"json_object"}`: {
				`"format":"json"`, `"structured_outputs":{"json_object":true}`,
				`"response_format":{"type":"json_object","schema":[]}`,
			},
			`"response_format":{"type":"json_schema","json_schema":{"schema":` + schema + `}}`: {
				`"json_schema":` + schema, `"guided_json":` + encode(schema), `"format":` + schema,
				`"structured_outputs":{"json":` + schema + `,"regex":null}`,
				`"response_format":{"type":"json_object"},"json_schema":` + schema,
			},
		})
	})
}

func TestNoLimit(t *testing.T) {
	eachRoute(t, allWires, apitest.Script{}, func(c *client) {
		for _, fields := range []string{
			`"max_tokens":-1`, `"max_tokens":-1.0`, `"max_completion_tokens":-1`, `"max_output_tokens":-1`,
			`"n_predict":-1`, `"num_predict":-2`, `"max_length":0`, `"max_tokens":1e30`,
		} {
			if r := c.asked(fields); len(r.Prompt)+r.MaxTokens != apitest.Context {
				c.t.Errorf("%s allows %d tokens", fields, r.MaxTokens)
			}
		}
	})
}

func TestNeutralValuesChangeNothing(t *testing.T) {
	eachRoute(t, allWires, apitest.Script{}, func(c *client) {
		c.wantAlike(map[string][]string{"": {
			`"logit_bias":[],"response_format":[ ],"chat_template_kwargs":[],"stream_options":[],"tool_choice":[],
			"metadata":[],"text":[],"output_config":[],"reasoning":[],"thinking":[],"options":[],"stop":{}`,
			`"grammar":"","typical_p":1.0,"tfs_z":1,"mirostat":0,"mirostat_tau":5,"dry_multiplier":0.0,"dry_base":1.75,
			"xtc_probability":0,"xtc_threshold":0.1,"top_n_sigma":-1,"dynatemp_range":0,"adaptive_target":-0.01,
			"min_keep":0,"n_probs":0,"n_indent":0,"t_max_predict_ms":-1,"lora":[{"id":0,"scale":0}],"cache_prompt":true,
			"samplers":["top_k","temperature"],"json_schema":{},"seed":-1,"n":1.0`,
			`"top_a":0,"typical":1,"tfs":1,"nsigma":0,"smoothing_factor":0,"rep_pen_slope":0.7,"memory":"",
			"banned_tokens":[],"custom_token_bans":"","sampler_order":[6,0,1,3,4,2,5],"trim_stop":true`,
			`"use_beam_search":false,"length_penalty":1,"min_tokens":0,"bad_words":[],"allowed_token_ids":null,
			"stop_token_ids":[],"skip_special_tokens":true,"structured_outputs":{},"chat_template":null,
			"add_generation_prompt":true,"truncate_prompt_tokens":4000,"thinking_token_budget":-1,"best_of":1.0`,
			`"xtc_probability":0.5,"xtc_threshold":1,"format":{},"memory":{"on":true},"keep_alive":"5m","ttl":300`,
		}})
		c.asked(`"min_tokens":2,"max_tokens":2,"ignore_eos":true`)
	})
}

func TestFieldsThatWouldChangeTheAnswerAreRefused(t *testing.T) {
	eachRoute(t, allWires, apitest.Script{}, func(c *client) {
		for name, fields := range map[string]string{
			"grammar": `"root ::= \"a\""`, "guided_regex": `"a+"`, "guided_choice": `["a"]`, "typical_p": `0.9`,
			"tfs": `0.9`, "mirostat": `2`, "mirostat_mode": `1`, "dry_multiplier": `0.8`, "xtc_probability": `0.5`,
			"top_a": `0.1`, "top_n_sigma": `1`, "dynatemp_range": `0.5`, "smoothing_factor": `0.2`, "min_keep": `5`,
			"rep_pen_slope": `0.7,"rep_pen":1.1`, "use_beam_search": `true`, "bad_words": `["a"]`, "min_tokens": `5`,
			"banned_tokens": `["a"]`, "allowed_token_ids": `[1]`, "chat_template": `"{{1}}"`, "memory": `"Once"`,
			"lora": `[{"id":0,"scale":1}]`, "options.mirostat": `{"mirostat":1}`,
			"structured_outputs.regex": `{"regex":"a+"}`, "images": `["AAAA"]`,
			"reasoning_budget_message": `"Enough.","reasoning_budget_tokens":9`,
		} {
			outer, _, _ := strings.Cut(name, ".")
			body := wantStatus(c.t, c.post(fmt.Sprintf(`%q:%s`, outer, fields)), 400)
			apitest.MatchJSON(c.t, body, `{"error":{"code":"unsupported_parameter"}}`)
			if !strings.Contains(body, name+" is not supported") {
				c.t.Errorf("%s: got %s", name, body)
			}
		}
		for name, value := range map[string]string{
			"n_predict": `-3`, "max_tokens": `1.5`, "logit_bias": `[[1,true]]`, "stop_token_ids": `[4294967297]`,
			"json_schema": `5`, "repeat_last_n": `"all"`, "truncate_prompt_tokens": `1`, "stop_sequence": `[1]`,
		} {
			r := c.post(fmt.Sprintf(`%q:%s`, name, value))
			if body := wantStatus(c.t, r, 400); !strings.Contains(body, name) {
				c.t.Errorf("%s: got %s", name, body)
			}
		}
		if n := len(c.engine.Requests()); n > 0 {
			c.t.Errorf("%d refused requests reached the engine", n)
		}
	})
}

func TestThinkingSpellings(t *testing.T) {
	eachRoute(t, wires, apitest.Script{Unruly: true}, func(c *client) {
		for ending, spellings := range map[string][]string{
			"<think>\n": {
				`"thinking":true`, `"think":true`, `"think":"high"`, `"reasoning":"on"`, `"reasoning":{"enabled":true}`,
				`"thinking":{"type":"enabled","budget_tokens":-1}`,
			},
			endThought: {
				`"thinking":false`, `"think":false`, `"reasoning":"off"`, `"reasoning_effort":"off"`,
				`"reasoning_budget_tokens":0`, `"thinking_budget_tokens":0.0`,
			},
		} {
			for _, fields := range spellings {
				if r := c.asked(fields); !strings.HasSuffix(c.lastPrompt(), ending) || r.Constraint != nil {
					c.t.Errorf("%s gives the prompt %q and %+v", fields, c.lastPrompt(), r.Constraint)
				}
			}
		}
		c.wantAlike(map[string][]string{
			`"thinking_token_budget":50`: {`"reasoning_budget_tokens":50`, `"thinking":{"budget_tokens":50.0}`},
			`"reasoning_effort":"low"`:   {`"think":"low"`, `"reasoning":"low"`},
		})
		c.engine.Follow(apitest.Script{Text: "R" + endThought + "A"})
		c.want(question{more: object{"include_reasoning": false}}, `"" "A" stop`)
	})
}

func TestEmptyListsStandForMapsInTools(t *testing.T) {
	eachRoute(t, wires, apitest.Script{Text: call("list")}, func(c *client) {
		for _, schema := range []string{`[]`, `{"type":"object","properties":[]}`} {
			tools := []chat.Tool{{Name: "list", Parameters: []byte(schema)}}
			calls := []chat.ToolCall{{Name: "list", Arguments: "[]"}}
			called := chat.Message{Role: chat.RoleAssistant, ToolCalls: calls}
			history := []chat.Message{say(chat.RoleUser, "U"), called, say(chat.RoleTool, "T")}
			c.want(question{tools: tools, direct: true, history: history}, `"" "" list({}) calls`)
			c.wantInPrompt(call("list"))
		}
	})
}

func TestContinuingTheLastMessage(t *testing.T) {
	const turn = "U<|im_end|>\n<|im_start|>assistant\n<think>\n"
	continues := object{"continue_final_message": true, "add_generation_prompt": false}
	after := func(last chat.Message, fields object) question {
		last.Role = chat.RoleAssistant
		return question{history: []chat.Message{say(chat.RoleUser, "U"), last}, more: fields}
	}
	eachRoute(t, wires, apitest.Script{}, func(c *client) {
		want := func(q question, prompt, script, answer string) {
			c.t.Helper()
			c.engine.Follow(apitest.Script{Text: script})
			c.want(q, answer)
			if got := c.lastPrompt(); !strings.HasSuffix(got, turn+prompt) {
				c.t.Errorf("%v: the prompt is %q, want it to end in %q", q.more, got, prompt)
			}
		}
		for _, fields := range []object{
			continues, {"continue_final_message": true}, {"continue_final_message": "content"},
			{"add_generation_prompt": false}, {"continue_assistant_turn": true},
		} {
			want(after(chat.Message{Content: "One two"}, fields), endThought+"One two", " three", `"" " three" stop`)
		}
		want(after(chat.Message{Reasoning: "R", Content: "A"}, continues), "R"+endThought+"A", "B", `"" "B" stop`)
		want(after(chat.Message{Content: "<think>\nR" + endThought}, continues), "R"+endThought, "A", `"" "A" stop`)
		want(after(chat.Message{Content: "<think>\nSo"}, continues), "So", " on"+endThought+"A", `" on" "A" stop`)
		want(after(chat.Message{Reasoning: "So", Content: "A"}, object{"continue_final_message": "reasoning_content"}),
			"So", " on"+endThought+"B", `" on" "B" stop`)

		c.whole(after(chat.Message{Content: "One two"}, object{"continue_final_message": false}))
		c.wantInPrompt("One two<|im_end|>\n<|im_start|>assistant\n")

		masked := after(chat.Message{Content: "{"}, continues)
		masked.schema = "{}"
		called := after(chat.Message{ToolCalls: []chat.ToolCall{{Name: "list", Arguments: "{}"}}}, continues)
		for _, q := range []question{masked, called, {more: continues}} {
			if body := wantStatus(c.t, c.send(q, false), 400); !strings.Contains(body, "continue") {
				c.t.Errorf("got %s", body)
			}
		}
	})

	c := scripted(t, chatWire, apitest.Script{})
	for _, mark := range []string{"prefix", "partial"} {
		c.asked(`"messages":[{"role":"user","content":"U"},{"role":"assistant","content":"One","` + mark + `":true}]`)
		if got := c.lastPrompt(); !strings.HasSuffix(got, turn+endThought+"One") {
			t.Errorf("%s: the prompt is %q", mark, got)
		}
	}
}

func TestStopStringsWhateverTokensSpellThem(t *testing.T) {
	const start = "<|im_start|>"
	eachRoute(t, allWires, apitest.Script{}, func(c *client) {
		id, _ := c.model.Text.Tokenizer.Added(start)
		for _, r := range []struct {
			script string
			fields object
			want   string
		}{
			{"a" + start + "b", object{"stop": start}, "a"},
			{"a.\n" + start + "user\nb", object{"stop": []string{"\n" + start + "user"}}, "a."},
			{"a\n" + start + "b", object{"stop": "\n" + start + "user"}, "a\nb"},
			{"a" + start, object{"stop": start + "user"}, "a"},
			{"a<|file_sep|>b", object{"stop": "<|"}, "a"},
			{"a" + start + "bc", object{"stop": "ab"}, ""},
			{"a" + start + "bc", object{"stop_sequence": []string{"c"}, "stopping_strings": []string{"c", "b"}}, "a"},
			{"a" + start + "b", object{"stop_token_ids": []int32{id}}, "a"},
			{"a2b", object{"stop_token_ids": []int32{17}}, "a"},
			{"a2b", object{"stop_token_ids": []int32{17}, "include_stop_str_in_output": true}, "a2"},
			{"abc", object{"stop": "b", "include_stop_str_in_output": true}, "ab"},
			{"a" + start + "b", object{"stop": start, "trim_stop": false}, "a" + start},
			{"a" + start + "b", object{"skip_special_tokens": false}, "a" + start + "b"},
			{"a<|im_end|>b", object{"stop": "<|im_end|>", "ignore_eos": true}, "a"},
		} {
			c.engine.Follow(apitest.Script{Text: r.script})
			c.want(question{direct: true, more: r.fields}, fmt.Sprintf(`"" %q stop`, r.want))
		}
		c.engine.Follow(apitest.Script{Text: "a" + start + "b", Cuts: []int{1}})
		c.want(question{direct: true, more: object{"stop": start}}, `"" "a" stop`)
	})

	eachRoute(t, wires, apitest.Script{}, func(c *client) {
		for _, r := range []struct{ script, stop, want string }{
			{"R" + start + "user" + endThought + "A", start, `"R" "" stop`},
			{"R</think>\n\nA", "</think>", `"R" "" stop`},
			{"a<b" + endThought + "c<d", "<", `"a<b" "c" stop`},
			{"R" + endThought + call("list"), "<|im_end|>", `"R" "" list({}) calls`},
			{"R" + endThought + call("list"), "</tool_call>", `"R" "" list({}) calls`},
		} {
			c.engine.Follow(apitest.Script{Text: r.script, Unruly: true})
			c.want(question{tools: editTools, more: object{"stop": r.stop}}, r.want)
		}
	})
}
