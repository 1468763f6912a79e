package openai_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"strata/internal/contract"
	"strata/internal/front/api"
	"strata/internal/front/api/apitest"
	"strata/internal/front/api/openai"
	"strata/internal/front/generate"
	"strata/internal/front/models"
	"strata/internal/text/sample"
)

const (
	chatRoute = "POST /v1/chat/completions"
	textRoute = "POST /v1/completions"
	// hello is the start of a chat request's fields.
	hello = `"model":"any","messages":[{"role":"user","content":"Hello"}]`
)

// prompts has the least that each route needs.
var prompts = map[string]string{chatRoute: hello, textRoute: `"prompt":[1,2,3]`}

type fixture struct {
	*apitest.Client
	t      *testing.T
	model  *generate.Model
	engine *apitest.Engine
}

func start(t *testing.T, script apitest.Script) *fixture {
	t.Helper()
	return startWith(t, script, nil)
}

func startWith(t *testing.T, script apitest.Script, meta map[string]any) *fixture {
	t.Helper()
	slot := new(models.Slot)
	server := api.NewServer(api.Options{Models: slot, Protocol: openai.Protocol{}, Log: slog.New(slog.DiscardHandler)})
	openai.Register(server)
	model, e := apitest.NewModel(t, script, meta)
	slot.Set(model)
	return &fixture{Client: apitest.Serve(t, server), t: t, model: model, engine: e}
}

func object(fields []string) string { return "{" + strings.Join(fields, ",") + "}" }

// whole returns the body of a successful response.
func (f *fixture) whole(route string, fields ...string) string {
	f.t.Helper()
	r := f.Do(route, object(fields))
	body := r.Body()
	if r.Status != http.StatusOK {
		f.t.Fatalf("got status %d: %s", r.Status, body)
	}
	return body
}

// streamed returns the chunks of a successful stream.
func (f *fixture) streamed(route string, fields ...string) (chunks []string) {
	f.t.Helper()
	for _, e := range f.Do(route, object(append(fields, `"stream":true`))).Events() {
		if e.Waited > 5*time.Second {
			f.t.Errorf("silent for %v before %s", e.Waited, e.Data)
		}
		chunks = append(chunks, e.Data)
	}
	if end := chunks[len(chunks)-1]; end != "[DONE]" {
		f.t.Fatalf("the stream ended with %s", end)
	}
	return chunks[:len(chunks)-1]
}

func (f *fixture) lastRequest() contract.Request {
	requests := f.engine.Requests()
	return requests[len(requests)-1]
}

func (f *fixture) lastPrompt() string { return f.model.Text.Tokenizer.Decode(f.lastRequest().Prompt) }

// addUp joins a stream's choices as a client does, into the form of a whole response's.
func addUp(t *testing.T, chunks []string) []any {
	t.Helper()
	var sum any
	for _, chunk := range chunks {
		sum = merge(sum, apitest.Decode[map[string]any](t, chunk)["choices"])
	}
	for _, choice := range sum.([]any) {
		choice := choice.(map[string]any)
		if delta, ok := choice["delta"]; ok {
			choice["message"] = delta
			delete(choice, "delta")
		}
	}
	return sum.([]any)
}

// merge appends strings and lists, except that an item with an index continues the item at that index.
func merge(sum, part any) any {
	switch part := part.(type) {
	case nil:
		return sum
	case string:
		text, _ := sum.(string)
		return text + part
	case map[string]any:
		fields, ok := sum.(map[string]any)
		if !ok {
			fields = map[string]any{}
		}
		for key, value := range part {
			fields[key] = merge(fields[key], value)
		}
		return fields
	case []any:
		list, _ := sum.([]any)
		for _, item := range part {
			fields, _ := item.(map[string]any)
			if index, ok := fields["index"].(float64); ok {
				list = append(list, make([]any, max(0, int(index)+1-len(list)))...)
				list[int(index)] = merge(list[int(index)], item)
			} else {
				list = append(list, item)
			}
		}
		return list
	default:
		return part
	}
}

// wantChoices checks the choices of a request, both whole and streamed.
func (f *fixture) wantChoices(want, route string, fields ...string) {
	f.t.Helper()
	apitest.MatchJSON(f.t, f.whole(route, fields...), `{"choices":`+want+`}`)
	apitest.MatchJSON(f.t, encode(f.t, addUp(f.t, f.streamed(route, fields...))), want)
}

func encode(t *testing.T, v any) string {
	t.Helper()
	text, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestModels(t *testing.T) {
	f := start(t, apitest.Script{})
	const entry = `{"id":"scripted","object":"model","owned_by":"strata","max_model_len":4096}`
	apitest.MatchJSON(t, f.whole("GET /v1/models"), `{"object":"list","data":[`+entry+`]}`)
	apitest.MatchJSON(t, f.whole("GET /v1/models/any/name"), entry)

	const anthropic = `{"id":"scripted","type":"model","display_name":"scripted","max_input_tokens":4096}`
	apitest.MatchJSON(t, f.Do("GET /v1/models", "", "anthropic-version: 2023-06-01").Body(),
		`{"data":[`+anthropic+`],"has_more":false,"first_id":"scripted","last_id":"scripted"}`)
}

func TestSamplingFields(t *testing.T) {
	for route, prompt := range prompts {
		f := start(t, apitest.Script{})
		f.whole(route, prompt, `"temperature":0.5,"top_k":7,"top_p":0.25,"min_p":0.125,"presence_penalty":-1,
			"frequency_penalty":2,"repetition_penalty":1.5,"seed":42,"logit_bias":{"5":-100},
			"max_tokens":9,"unknown":{"x":1}`)
		want := sample.Params{
			Temperature: 0.5, TopK: 7, TopP: 0.25, MinP: 0.125, PresencePenalty: -1, FrequencyPenalty: 2,
			RepetitionPenalty: 1.5, Seed: 42, LogitBias: map[int32]float32{5: -100},
		}
		if r := f.lastRequest(); !reflect.DeepEqual(r.Sampling, want) || r.MaxTokens != 9 {
			t.Errorf("%s: the engine got %+v and %d tokens, want %+v and 9", route, r.Sampling, r.MaxTokens, want)
		}

		f.whole(route, prompt, `"temperature":0,"top_k":-1,"max_tokens":9007199254740991`)
		first := f.lastRequest()
		p := first.Sampling
		if p.Temperature != 0 || p.TopK != 0 || first.MaxTokens+len(first.Prompt) != apitest.Context {
			t.Errorf("%s: the engine got %+v and %d tokens", route, p, first.MaxTokens)
		}
		f.whole(route, prompt,
			`"top_p":0,"temperature":null,"stop":null,"n":null,"logprobs":null,"stream_options":null`)
		if p := f.lastRequest().Sampling; p.TopK != 1 || p.Temperature == 0 || p.Seed == first.Sampling.Seed {
			t.Errorf("%s: got %+v, want the likeliest token, the model's temperature and a fresh seed", route, p)
		}
	}
}

func TestSeveralAnswers(t *testing.T) {
	for route, prompt := range prompts {
		f := start(t, apitest.Script{Text: "12"})
		body := f.whole(route, prompt, `"n":3,"seed":1`)
		seeds := map[uint64]bool{}
		for _, r := range f.engine.Requests() {
			seeds[r.Sampling.Seed] = true
		}
		if len(seeds) != 3 || !seeds[1] {
			t.Errorf("%s: the seeds are %v, want 1 and two others", route, seeds)
		}
		tokens := len(f.lastRequest().Prompt)
		usage := fmt.Sprintf(`"usage":{"prompt_tokens":%d,"completion_tokens":9,"total_tokens":%d,
			"prompt_tokens_details":{"cached_tokens":1}}`, tokens, tokens+9)
		apitest.MatchJSON(t, body, `{"model":"scripted",`+usage+`}`)
		chunks := f.streamed(route, prompt, `"n":3,"stream_options":{"include_usage":true}`)
		apitest.MatchJSON(t, chunks[len(chunks)-1], `{"choices":[],`+usage+`}`)
		if all := strings.Join(f.streamed(route, prompt), ""); strings.Contains(all, "usage") {
			t.Errorf("%s: usage was sent unasked: %s", route, all)
		}
	}
}

func TestOtherSpellingsOfLogprobsAndAnswers(t *testing.T) {
	for route, prompt := range prompts {
		f := start(t, apitest.Script{})
		for fields, top := range map[string]int{
			`"n_probs":3`: 3, `"logprobs":3.0`: 3, `"logprobs":true,"top_logprobs":3.0`: 3, `"logprobs":true`: 0,
			`"logprobs":false`: -1, `"n_probs":0`: -1,
		} {
			f.whole(route, prompt, fields)
			if r := f.lastRequest(); r.Logprobs != (top >= 0) || r.TopLogprobs != max(top, 0) {
				t.Errorf("%s with %s: the engine got %+v", route, fields, r)
			}
		}
		apitest.MatchJSON(t, f.whole(route, prompt, `"n_cmpl":2.0`), `{"choices":[{},{}]}`)
	}
}

// Coding agents drop a stream that has only comments, and a chunk after an answer's last undoes its finish reason.
func TestKeepAliveIsAnEmptyChunk(t *testing.T) {
	for route, empty := range map[string]string{chatRoute: `"delta":{}`, textRoute: `"text":""`} {
		synctest.Test(t, func(t *testing.T) {
			f := start(t, apitest.Script{Delay: time.Minute})
			ended, waits := map[int]bool{}, 0
			for _, chunk := range f.streamed(route, prompts[route], `"n":5`) {
				choice := apitest.Decode[struct {
					Choices [1]struct {
						Index  int
						Reason string `json:"finish_reason"`
					}
				}](t, chunk).Choices[0]
				if ended[choice.Index] {
					t.Fatalf("%s follows the end of its answer", chunk)
				}
				ended[choice.Index] = choice.Reason != ""
				waits += strings.Count(chunk, empty)
			}
			if waits < 24 {
				t.Errorf("%s: %d empty chunks in two minutes", route, waits)
			}
		})
	}
}

func TestEngineErrors(t *testing.T) {
	const want = `{"error":{"message":"the drive failed","type":"server_error","param":null,"code":null}}`
	for route, prompt := range prompts {
		f := start(t, apitest.Script{Text: "12", Err: errors.New("the drive failed")})
		r := f.Do(route, "{"+prompt+"}")
		apitest.MatchJSON(t, r.Body(), want)
		if r.Status != http.StatusInternalServerError {
			t.Errorf("%s: got status %d", route, r.Status)
		}
		events := f.Do(route, "{"+prompt+`,"stream":true,"n":2}`).Events()
		apitest.MatchJSON(t, events[len(events)-1].Data, want)
	}
}

func TestPromptTooLong(t *testing.T) {
	f := start(t, apitest.Script{})
	ids := func(n int) string { return `"prompt":[1` + strings.Repeat(",1", n-1) + "]" }
	for fields, message := range map[string]string{
		ids(5000) + `,"stream":true`: "prompt is too long: 5000 tokens > 4096 maximum",
		ids(4096):                    "prompt is too long: 4096 tokens > 4095 maximum",
	} {
		r := f.Do(textRoute, "{"+fields+"}")
		apitest.MatchJSON(t, r.Body(),
			`{"error":{"type":"invalid_request_error","code":"context_length_exceeded","message":"`+message+`"}}`)
		if r.Status != http.StatusBadRequest {
			t.Errorf("got status %d", r.Status)
		}
	}
	f.whole(textRoute, ids(4095))
	f.whole(textRoute, ids(4096), `"max_tokens":0`)

	r := f.Do(chatRoute, `{"stream":true,"messages":[{"role":"user","content":"`+strings.Repeat("1", 5000)+`"}]}`)
	apitest.MatchJSON(t, r.Body(), `{"error":{"code":"context_length_exceeded","param":"messages"}}`)
}

func TestRefusals(t *testing.T) {
	shared := [][2]string{
		{"temperature", `-1`}, {"temperature", `"hot"`}, {"temperature", `1e99`},
		{"top_p", `1.5`}, {"min_p", `2`}, {"top_k", `-2`}, {"top_k", `1.5`},
		{"presence_penalty", `3`}, {"frequency_penalty", `-3`}, {"repetition_penalty", `0`},
		{"seed", `"x"`}, {"max_tokens", `-3`}, {"max_tokens", `"9"`}, {"n", `0`}, {"n", `513`}, {"stream", `"yes"`},
		{"stop", `5`}, {"stop", `[5]`}, {"stop", `"` + strings.Repeat("x", 2000) + `"`}, {"stream_options", `true`},
		{"logit_bias", `{"512":1}`}, {"logit_bias", `{"-1":1}`}, {"logit_bias", `{"1":"a"}`}, {"logit_bias", `[1]`},
		{"response_format", `{"type":"xml"}`}, {"response_format", `{"type":"json_schema"}`},
	}
	// A case is the field that the error must name, and the JSON of that field's top level.
	for route, cases := range map[string][][2]string{
		chatRoute: append([][2]string{
			{"messages", `null`}, {"messages", `[]`}, {"messages", `"Hello"`}, {"messages[0]", `[5]`},
			{"messages[0].role", `[{"content":"a"}]`}, {"messages[0].role", `[{"role":"robot","content":"a"}]`},
			{"messages[0].content", `[{"role":"user"}]`}, {"messages[0].content", `[{"role":"user","content":5}]`},
			{"messages[0].content[0].text", `[{"role":"user","content":[{"type":"text"}]}]`},
			{"tools", `{}`}, {"tools[0].type", `[{"type":"custom"}]`},
			{"tools[0].function.name", `[{"type":"function"}]`},
			{"tools[0].function.parameters", `[{"function":{"name":"f","parameters":5}}]`},
			{"tool_choice", `"always"`}, {"tool_choice", `5`}, {"tool_choice", `"required"`},
			{"tool_choice", `{"type":"function","function":{"name":"absent"}},` + tools},
			{"max_tokens", `0`}, {"max_completion_tokens", `-5`},
			{"top_logprobs", `2`}, {"top_logprobs", `21,"logprobs":true`}, {"chat_template_kwargs", `[1]`},
			{"functions", `[{"name":"f"}]`}, {"modalities", `["audio"]`}, {"web_search_options", `{}`},
		}, shared...),
		textRoute: append([][2]string{
			{"prompt", `null`}, {"prompt", `""`}, {"prompt", `[]`}, {"prompt", `[[]]`}, {"prompt", `5`},
			{"prompt", `{}`}, {"prompt", `[512]`}, {"prompt", `[-1]`}, {"prompt", `[4294967297]`},
			{"prompt", `[1.5]`}, {"prompt", `[1,null]`},
			{"prompt", `[1,"a"]`}, {"prompt", `["a",1]`}, {"prompt", `[[1],[512]]`}, {"prompt", `["a","b"],"n":512`},
			{"logprobs", `21`}, {"logprobs", `-1`}, {"suffix", `"end"`}, {"best_of", `2`},
		}, shared...),
	} {
		f := start(t, apitest.Script{})
		for _, c := range cases {
			field := c[0]
			name, _, _ := strings.Cut(field, "[")
			r := f.Do(route, fmt.Sprintf(`{%s,%q:%s}`, prompts[route], name, c[1]))
			body := r.Body()
			got := apitest.Decode[struct {
				Error struct{ Message, Type, Param string }
			}](t, body).Error
			if r.Status != http.StatusBadRequest || got.Type != "invalid_request_error" || got.Param != field ||
				!strings.HasPrefix(got.Message, field+" ") {
				t.Errorf("%s with %s = %.80s: got %d %s", route, name, c[1], r.Status, body)
			}
		}
		if n := len(f.engine.Requests()); n > 0 {
			t.Errorf("%s: %d refused requests reached the engine", route, n)
		}
	}
}
