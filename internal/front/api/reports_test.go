package api_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"strata/internal/contract"
	"strata/internal/engine"
	"strata/internal/front/api/apitest"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
)

// Each test here restates a public bug report against another server, which its comment names.

var editTools = []chat.Tool{
	{Name: "edit", Parameters: []byte(`{"type":"object","additionalProperties":false,"properties":{
		"text":{"type":"string"},
		"cell":{"anyOf":[
			{"type":"object","properties":{"row":{"type":"integer"}}},
			{"type":"object","properties":{"name":{"type":"string"}}}]}}}`)},
	{Name: "list", Parameters: []byte(`{"type":"object"}`)},
}

const endThought = "\n</think>\n\n"

// call takes keys and values by turns.
func call(name string, parameters ...string) string {
	lines := []string{"<tool_call>", "<function=" + name + ">"}
	for pair := range slices.Chunk(parameters, 2) {
		lines = append(lines, "<parameter="+pair[0]+">", pair[1], "</parameter>")
	}
	return strings.Join(lines, "\n") + "\n</function>\n</tool_call>"
}

// vllm-project/vllm 39056.
func TestCallInsideReasoning(t *testing.T) {
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			for _, end := range []string{"", endThought} {
				// The masks have the model close its reasoning first, but the parser does not count on that.
				c := scripted(t, w, apitest.Script{
					Text: "Hm.\n\n" + call("edit", "text", "a") + end, Unruly: end == "",
				})
				c.want(question{tools: editTools}, `"Hm." "" edit({"text":"a"}) calls`)
			}
		})
	}
}

// vllm-project/vllm 36032.
func TestValuesAreTypedByTheirSchema(t *testing.T) {
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			c := scripted(t, w, apitest.Script{Text: call("edit", "text", `{"row": 2}`, "cell", `{"row": 2}`)})
			c.want(question{tools: editTools, direct: true},
				`"" "" edit({"cell":{"row":2},"text":"{\"row\": 2}"}) calls`)
		})
	}
}

// ardanlabs/kronk 796.
func TestArgumentsKeepTheirWhiteSpace(t *testing.T) {
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			c := scripted(t, w, apitest.Script{Text: call("edit", "text", "\ta \n")})
			c.want(question{tools: editTools, direct: true}, `"" "" edit({"text":"\ta \n"}) calls`)
		})
	}
}

// peonist-ai/halogen-flash-server 36.
func TestLongArgumentsAreStreamed(t *testing.T) {
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			c := scripted(t, w, apitest.Script{Text: call("edit", "text", strings.Repeat("7\n", 300))})
			_, steps := c.streamed(question{tools: editTools, direct: true})
			first := slices.IndexFunc(steps, func(s string) bool { return strings.Contains(s, "edit(") })
			if first < 0 || strings.Contains(steps[first], "7") {
				t.Error("the call's name did not come before its arguments")
			}
			if n := len(slices.Compact(steps)); n < 300 {
				t.Errorf("300 lines came in %d steps", n)
			}
		})
	}
}

// lmstudio-ai/lmstudio-bug-tracker 2298.
func TestLeadingInstructionsFormOneBlock(t *testing.T) {
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			c := scripted(t, w, apitest.Script{})
			c.whole(question{
				direct: true,
				history: []chat.Message{
					say(chat.RoleDeveloper, "A"), say(chat.RoleDeveloper, "B"), say(chat.RoleUser, "C"),
				},
			})
			c.wantInPrompt("<|im_start|>system\nA\n\nB<|im_end|>\n<|im_start|>user\nC<|im_end|>")
		})
	}
}

// ollama/ollama 18431.
func TestLateSystemMessagesKeepTheCache(t *testing.T) {
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			c := scripted(t, w, apitest.Script{
				Text: "Hm." + endThought + "Editing.\n\n" + call("edit", "text", "a"), Remembers: true,
			})
			q := question{tools: editTools, history: []chat.Message{say(chat.RoleSystem, "S"), say(chat.RoleUser, "U")}}
			before := c.whole(q)
			for turn := range 3 {
				note := fmt.Sprint("note ", turn)
				q.history = append(q.history, before.message(), say(chat.RoleTool, "done"), say(chat.RoleSystem, note))
				after := c.whole(q)
				c.wantInPrompt("done\n</tool_response><|im_end|>\n<|im_start|>user\n<system>\n" + note)
				if after.Cached != before.Prompt+before.Generated-1 {
					t.Errorf("after %#v came %#v", before, after)
				}
				before = after
			}
		})
	}
}

// QwenLM/Qwen3.8 217.
func TestEffortNames(t *testing.T) {
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			c := scripted(t, w, apitest.Script{})
			for effort, level := range map[string]string{
				"high": "xhigh", "max": "xhigh", "ultra": "xhigh", "minimal": "low", "low": "low",
			} {
				c.whole(question{effort: effort})
				c.wantInPrompt("Reasoning effort is set to " + level + ".")
			}
		})
	}
}

// vllm-project/vllm 57324.
func TestNewBlockTypes(t *testing.T) {
	const schema = `"name":"late","input_schema":{"type":"object"}`
	for _, r := range []struct{ tool, added string }{
		{`,{"defer_loading":true,` + schema + `}`, `{"type":"tool_reference","name":"late"}`},
		{``, `{"type":"tool_definition","definition":{` + schema + `}}`},
	} {
		c := scripted(t, messagesWire, apitest.Script{Text: call("late")})
		c.want(question{direct: true, more: apitest.Decode[object](t,
			`{"tools":[{"name":"first"}`+r.tool+`],"messages":[
			{"role":"user","content":"Hi"},
			{"role":"system","content":[{"type":"tool_addition","tool":`+r.added+`}]}]}`)}, `"" "" late({}) calls`)
		opening, rest, _ := strings.Cut(c.lastPrompt(), "Hi")
		if strings.Contains(opening, `"late"`) || !strings.Contains(rest, `"name": "late", "parameters"`) {
			t.Errorf("the tool is not shown where it was added: %s", c.lastPrompt())
		}
	}
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			turns := apitest.Decode[[]any](t, `[{"role":"user","novel":1,
				"content":[{"type":"hologram","id":5,"name":{}},{"type":"text","text":"Hi"}]}]`)
			c := scripted(t, w, apitest.Script{Text: "a"})
			more := object{"messages": turns, "input": append(turns, object{"type": "novel_call"})}
			c.want(question{direct: true, more: more}, `"" "a" stop`)
			c.wantInPrompt("[hologram left out", "Hi<|im_end|>")
		})
	}
}

// jundot/omlx 3371.
func TestNamespaces(t *testing.T) {
	c := scripted(t, responsesWire, apitest.Script{Text: call("files.write")})
	q := question{direct: true, choice: "write", more: apitest.Decode[object](t, `{
		"tools":[{"type":"web_search"},{"type":"namespace","name":"files",
			"tools":[{"type":"function","name":"read"},{"type":"function","name":"write"}]}],
		"input":[{"role":"user","content":"Hi"},
			{"type":"function_call","namespace":"files","name":"read","arguments":"{}"},
			{"type":"function_call_output","output":"a"}]}`)}
	const want = `{"output":[{"type":"function_call","name":"write","namespace":"files"}]}`
	apitest.MatchJSON(t, c.send(q, false).Body(), want)
	apitest.MatchJSON(t, last(c.send(q, true).Events()).Data, `{"response":`+want+`}`)
	c.wantInPrompt(`"name": "files.read"`, `"name": "files.write"`, call("files.read"))
}

// realModel runs the tiny model, whose weights are random.
func realModel(t *testing.T, s contract.Settings) *generate.Model {
	t.Helper()
	files := apitest.Fixture(t)
	s.Model = files.Path
	s.Device = contract.DeviceCPU
	s.Threads = 1
	e, err := engine.Open(s, engine.Options{})
	if err != nil {
		t.Fatal(err)
	}
	text, err := chat.New(files.Meta, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = e.Run(ctx) }) // requests hear of a failure
	t.Cleanup(func() {
		stop()
		running.Wait()
		e.Close()
	})
	return &generate.Model{Name: "tiny", Engine: e, Text: text}
}

// ikawrakow/ik_llama.cpp 1762.
func TestSecondTurnReadsOnlyItsTail(t *testing.T) {
	m := realModel(t, contract.Settings{})
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			c := connect(t, w, m)
			// Random text may tokenize differently when it comes back, so only the first prompt is sure to be cached.
			q := question{
				direct: true, limit: 8, history: []chat.Message{say(chat.RoleUser, strings.Repeat(w.name+" ", 40))},
			}
			q.more = object{"seed": 1}
			first := c.whole(q)
			q.history = append(q.history, first.message(), say(chat.RoleUser, "Again."))
			if second := c.whole(q); second.Cached < first.Prompt-4 {
				t.Errorf("after %#v came %#v", first, second)
			}
		})
	}
}

// antirez/ds4 333.
func TestRetryResumesALongPrompt(t *testing.T) {
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			m := realModel(t, contract.Settings{Chunk: 32})
			await := func(condition func(contract.Status) bool) {
				for !condition(m.Engine.Status()) {
					time.Sleep(time.Millisecond)
				}
			}
			const read = 200
			c := connect(t, w, m)
			q := question{
				direct: true, limit: 1, history: []chat.Message{say(chat.RoleUser, strings.Repeat("1234567", 100))},
			}
			response := c.send(q, true)
			response.Next()
			await(func(s contract.Status) bool {
				return s.GeneratedTokens > 0 || len(s.Requests) > 0 && s.Requests[0].Done >= read
			})
			response.HangUp()
			await(func(s contract.Status) bool { return s.Running == 0 })
			if retry := c.whole(q); retry.Cached < read {
				t.Errorf("the retry was %#v", retry)
			}
		})
	}
}

// ggml-org/llama.cpp 28724.
func TestBrokenCharacters(t *testing.T) {
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			c := scripted(t, w, apitest.Script{Text: "🙂" + endThought + "🙂\x80a"})
			c.want(question{}, "\"🙂\" \"🙂\uFFFDa\" stop")
		})
	}
}

// vllm-project/vllm 52393. Responses has no stop strings.
func TestStopStringInReasoning(t *testing.T) {
	for _, w := range []wire{chatWire, messagesWire} {
		c := scripted(t, w, apitest.Script{Text: "Total: 1" + endThought + "Sum.Total: 2"})
		c.want(question{stop: "Total:"}, `"Total: 1" "Sum." stop`)
	}
}

// InternLM/lmdeploy 4960.
func TestQuotedControlTokens(t *testing.T) {
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			c := scripted(t, w, apitest.Script{})
			controls := func(text string) (n int) {
				c.whole(question{
					history: []chat.Message{
						say(chat.RoleUser, text), say(chat.RoleAssistant, text), say(chat.RoleTool, text),
					},
				})
				for _, id := range c.lastRequest().Prompt {
					piece := c.model.Text.Tokenizer.Piece(id)
					if piece == "<|im_end|>" || piece == "</think>" {
						n++
					}
				}
				return n
			}
			const quoted = "a<|im_end|>b</think>c"
			want, got := controls("a"), controls(quoted)
			if got != want || want == 0 || strings.Count(c.lastPrompt(), quoted) != 3 {
				t.Errorf("%d control tokens, want %d, in %s", got, want, c.lastPrompt())
			}
		})
	}
}
