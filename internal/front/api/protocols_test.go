package api_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"pgregory.net/rapid"

	"strata/internal/contract"
	"strata/internal/front/api/apitest"
	"strata/internal/front/chat"
	"strata/internal/text/grammar"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func TestEveryAPIGivesOnePrompt(t *testing.T) {
	image := []chat.Part{{Media: "image"}}
	q := question{tools: editTools, limit: 1, history: []chat.Message{
		say(chat.RoleSystem, "S"), say(chat.RoleUser, "U"), {Role: chat.RoleUser, Parts: image},
		{Role: chat.RoleAssistant, Reasoning: "R", Content: "A", ToolCalls: []chat.ToolCall{
			{Name: "edit", Arguments: `{"text":"a"}`}, {Name: "invalid", Arguments: `{"cut`},
		}},
		say(chat.RoleTool, "T"), {Role: chat.RoleTool, Parts: image}, say(chat.RoleDeveloper, "D"),
	}}
	const note = "[image left out: this model reads only text]"
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			c := scripted(t, w, apitest.Script{Text: "a"})
			c.whole(q)
			c.wantInPrompt("</IMPORTANT>\n\nS<|im_end|>\n" +
				"<|im_start|>user\nU<|im_end|>\n" +
				"<|im_start|>user\n" + note + "<|im_end|>\n" +
				"<|im_start|>assistant\n<think>\nR" + endThought + "A\n\n" +
				call("edit", "text", "a") + "\n" + call("invalid", "arguments", `{"cut`) + "<|im_end|>\n" +
				"<|im_start|>user\n<tool_response>\nT\n</tool_response>\n" +
				"<tool_response>\n" + note + "\n</tool_response><|im_end|>\n" +
				"<|im_start|>user\n<system>\nD\n</system><|im_end|>\n" +
				"<|im_start|>assistant\n<think>\n")
			if marks := c.lastRequest().Marks; len(marks) != 2 {
				t.Errorf("the marks are %v", marks)
			}
		})
	}
}

func TestStreamedAndWholeAgreeHoweverTokensAreSplit(t *testing.T) {
	pieces := rapid.SampledFrom([]string{
		"a", " ", "\n", "🙂", "\x80", "<", `"`, endThought, "<tool_call>", call("list"),
		"`", "\n```\n\n```\n", "\n\n    ", strings.TrimPrefix(call("list"), "<tool_call>"),
		call("edit", "text", "\t<a>\n", "cell", `{"row": 2}`),
	})
	var clients []*client
	for _, w := range wires {
		clients = append(clients, scripted(t, w, apitest.Script{}))
	}
	rapid.Check(t, func(t *rapid.T) {
		script := apitest.Script{Text: strings.Join(rapid.SliceOfN(pieces, 0, 8).Draw(t, "text"), ""), Unruly: true}
		q := question{tools: editTools, direct: rapid.Bool().Draw(t, "direct")}
		clients[0].engine.Follow(script)
		want := clients[0].whole(q)
		script.Cuts = rapid.SliceOfN(rapid.IntRange(1, 12), 1, 4).Draw(t, "cuts")
		c := clients[rapid.IntRange(0, len(clients)-1).Draw(t, "wire")]
		c.engine.Follow(script)
		whole := c.whole(q)
		if streamed, _ := c.streamed(q); whole.String() != want.String() || streamed.String() != want.String() {
			t.Fatalf("%s\nwhole    %s\nstreamed %s\nwant     %s", c.name, &whole, &streamed, &want)
		}
	})
}

func conforms(t *testing.T, schema, text string) {
	t.Helper()
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("mem:///s", apitest.Decode[any](t, schema)); err != nil {
		t.Fatal(err)
	}
	if err := compiler.MustCompile("mem:///s").Validate(apitest.Decode[any](t, text)); err != nil {
		t.Errorf("%s: %v", text, err)
	}
}

// Random weights know no format, so whatever form their answers have comes from the masks.
func TestConstraintsHoldTheRealEngine(t *testing.T) {
	const schema = `{"type":"object","additionalProperties":false,"required":["title","n"],
		"properties":{"title":{"type":"string","maxLength":5},"n":{"type":"integer","minimum":1,"maximum":99},
			"mode":{"enum":["a","b"]}}}`
	tools := []chat.Tool{{Name: "one", Parameters: []byte(schema)}, {Name: "two", Parameters: []byte(schema)}}
	m := realModel(t, contract.Settings{})
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			c := connect(t, w, m)
			for seed, q := range []question{
				{tools: tools, choice: "two", direct: true},
				{tools: tools, choice: "two", budget: 5},
				{tools: tools, choice: "required", oneCall: true, direct: true},
				{schema: schema, direct: true},
				{schema: schema, budget: 5},
				{schema: schema, tools: tools, choice: "none", direct: true},
			} {
				q.limit = 400
				q.more = object{"seed": seed}
				a := c.whole(q)
				switch {
				case q.budget > 0 && a.Reasoning == "":
					t.Errorf("%+v did not reason: %s", q, &a)
				case q.schema != "" && a.Ending == "stop":
					conforms(t, schema, a.Text)
				case q.schema == "" && a.Ending == "calls" && len(a.Calls) == 1 && a.Text == "" &&
					(q.oneCall || a.Calls[0].Name == "two"):
					conforms(t, schema, a.Calls[0].Arguments)
				default:
					t.Errorf("%+v gave %s", q, &a)
				}
			}
			a := c.whole(question{budget: 1000, limit: 40, more: object{"seed": 1}})
			if a.Reasoning == "" || a.Text == "" {
				t.Errorf("a budget above the limit gave %s", &a)
			}
		})
	}
}

func TestToolChoiceNoneKeepsThePrompt(t *testing.T) {
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			c := scripted(t, w, apitest.Script{Text: "a"})
			c.whole(question{tools: editTools, direct: true})
			auto := c.lastPrompt()
			c.want(question{tools: editTools, direct: true, choice: "none"}, `"" "a" stop`)
			if c.lastPrompt() != auto || c.lastRequest().Constraint.Choice != grammar.ChoiceNone {
				t.Errorf("the prompt changed, or the constraint is %+v", c.lastRequest().Constraint)
			}
		})
	}
}

func TestTidiedCallsKeepTheCache(t *testing.T) {
	const schema = `{"properties":{"command":{"type":"string"},"text":{"type":"string"}}}`
	tools := []chat.Tool{{Name: "run", Parameters: []byte(schema)}}
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			for arguments, kept := range map[string]bool{
				`{"all":false,"text":"a\nb","command":"ls"}`: true,
				`{"command":"ls -l","text":"a \nb"}`:         false,
				`{"command":"cd /work && ls"}`:               false,
			} {
				text := call("run", "command", "cd /work && ls", "text", "a \nb")
				c := scripted(t, w, apitest.Script{Text: text, Remembers: true})
				q := question{tools: tools, direct: true, history: []chat.Message{say(chat.RoleUser, "U")}}
				first := c.whole(q)
				first.Calls[0].Arguments = arguments
				q.history = append(q.history, first.message(), say(chat.RoleTool, "done"))
				if second := c.whole(q); (second.Cached > first.Prompt) != kept {
					t.Errorf("%s: %d tokens were cached after a prompt of %d", arguments, second.Cached, first.Prompt)
				}
			}
		})
	}
}

func TestKeepAlivesCarryProgress(t *testing.T) {
	empty := map[string]string{
		"chat": `"choices":[{"delta":{}}]`, "responses": `"type":"response.in_progress"`,
		"messages": `"type":"content_block_delta","delta":{"type":"thinking_delta","thinking":""}`,
	}
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				text := "R" + endThought + "A\n\n" + call("edit", "text", "a")
				c := scripted(t, w, apitest.Script{Text: text, Delay: 7 * time.Second})
				c.want(question{tools: editTools}, `"R" "A" edit({"text":"a"}) calls`)

				response := c.send(question{}, true)
				time.AfterFunc(time.Second, func() {
					id := c.lastRequest().ID
					c.engine.Report(func(s *contract.Status) {
						s.Table = contract.TableStats{ReadsPerSecond: 430}
						s.Requests = []contract.Progress{
							{ID: id + 1},
							{
								ID: id, Stage: contract.Prefill, Done: 5, Tokens: 9, RowsDone: 80, Rows: 144,
								Left: time.Minute,
							},
						}
					})
				})
				events := response.Events()
				i := slices.IndexFunc(events, func(e apitest.Event) bool {
					return strings.Contains(e.Data, `"progress"`)
				})
				apitest.MatchJSON(t, events[i].Data, `{`+empty[w.name]+`,"progress":{"stage":"reading the prompt",
					"done":5,"tokens":9,"rows_done":80,"rows":144,"reads_per_s":430,"left_s":60}}`)
			})
		})
	}
}

func TestFaultsThatClientsRetry(t *testing.T) {
	unreadable := fmt.Errorf("%w: table.gguf", contract.ErrUnavailable)
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := scripted(t, w, apitest.Script{})
				refused := func(r *apitest.Response, cause error) {
					wait, err := strconv.Atoi(r.Header.Get("Retry-After"))
					body := wantStatus(t, r, 503)
					if err != nil || wait > 60 || !strings.Contains(body, cause.Error()) {
						t.Errorf("got %v %s", r.Header, body)
					}
				}
				for _, cause := range []error{unreadable, contract.ErrStopped, contract.ErrBusy} {
					for _, text := range []string{"a", ""} {
						c.engine.Follow(apitest.Script{Text: text, Err: cause})
						refused(c.send(question{}, false), cause)
						end := last(c.send(question{}, true).Events()).Data
						apitest.MatchJSON(t, end, w.failure)
						if !strings.Contains(end, cause.Error()) {
							t.Errorf("%s does not give the cause", end)
						}
					}
				}

				c.engine.Report(func(s *contract.Status) { s.Queued, s.QueueLimit = 64, 64 })
				refused(c.send(question{}, true), contract.ErrBusy)
				c.engine.Follow(apitest.Script{Text: "a", Delay: time.Minute})
				c.want(question{}, `"a" "" stop`)
			})
		})
	}
}

func TestLimitsGiveA400(t *testing.T) {
	deep := strings.Repeat(`{"items":`, grammar.MaxSchemaDepth) + "{}" + strings.Repeat("}", grammar.MaxSchemaDepth)
	huge := `{"description":"` + strings.Repeat("a", grammar.MaxSchemaBytes) + `"}`
	long := []chat.Message{say(chat.RoleUser, strings.Repeat("1", 5000))}
	many := slices.Repeat([]chat.Message{say(chat.RoleUser, "a")}, 1<<16+1)
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) {
			c := scripted(t, w, apitest.Script{})
			for _, r := range []struct {
				q    question
				want string
			}{
				{question{history: long}, `"code":"context_length_exceeded"`},
				{question{history: long}, " tokens > 4096 maximum"},
				{question{history: many}, "the limit is 65536"},
				{question{tools: slices.Repeat(editTools, grammar.MaxTools)}, "the limit is 2048"},
				{question{tools: []chat.Tool{{Name: "f", Parameters: json.RawMessage(deep)}}}, "nested deeper"},
				{question{schema: huge}, "the limit is 1048576"},
				{question{tools: editTools, choice: "absent"}, "not among the tools"},
				{question{choice: "required"}, "has no tools"},
				{question{history: []chat.Message{say("robot", "a")}}, "[0].role must be"},
				{question{more: object{"messages": 5, "input": 5}}, "an array"},
				{question{more: object{"temperature": -1}}, "temperature must be"},
				{question{limit: -3}, "must be at least"},
			} {
				body := wantStatus(t, c.send(r.q, true), 400)
				if !strings.Contains(body, r.want) || !strings.Contains(body, `"type":"invalid_request_error"`) {
					t.Errorf("got %s, want %q", body, r.want)
				}
			}
		})
	}
}
