package infill_test

import (
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"strata/internal/front/api"
	"strata/internal/front/api/apitest"
	"strata/internal/front/api/infill"
	"strata/internal/front/api/openai"
	"strata/internal/front/models"
)

// serve returns a client, and a function that gives the last prompt with each control token between brackets.
func serve(t *testing.T, script apitest.Script, meta map[string]any) (*apitest.Client, func() string) {
	t.Helper()
	slot := new(models.Slot)
	server := api.NewServer(api.Options{Models: slot, Protocol: openai.Protocol{}, Log: slog.New(slog.DiscardHandler)})
	openai.Register(server)
	infill.Register(server)
	m, engine := apitest.NewModel(t, script, meta)
	slot.Set(m)
	return apitest.Serve(t, server), func() string {
		var text strings.Builder
		requests := engine.Requests()
		for _, id := range requests[len(requests)-1].Prompt {
			piece := m.Text.Tokenizer.Piece(id)
			if _, added := m.Text.Tokenizer.Added(piece); added {
				piece = "[" + strings.Trim(piece, "<|>") + "]"
			}
			text.WriteString(piece)
		}
		return text.String()
	}
}

const completions = "POST /v1/completions"

// The prompts are in the forms that Qwen2.5-Coder's report gives for a file and for a project.
func TestPromptsAndEndings(t *testing.T) {
	for _, c := range []struct{ route, body, prompt, reply string }{
		{
			completions, `{"prompt":"a<|fim_middle|>","suffix":"b"}`,
			"[fim_prefix]a<|fim_middle|>[fim_suffix]b[fim_middle]",
			`{"choices":[{"text":"12","finish_reason":"stop"}]}`,
		},
		{
			completions, `{"prompt":["","a"],"suffix":"b","max_tokens":1}`, "",
			`{"choices":[{"text":"1","finish_reason":"length"},{"text":"1"}]}`,
		},
		{completions, `{"prompt":"a","suffix":""}`, "a", `{"choices":[{"text":"123"}]}`},
		{
			"POST /infill", `{"input_prefix":"a","input_suffix":"b","prompt":"c"}`,
			"[fim_prefix]a[fim_suffix]b[fim_middle]c",
			`{"content":"12","stop":true,"stop_type":"eos","tokens_evaluated":6,"tokens_predicted":3}`,
		},
		{
			"POST /infill", `{"input_prefix":"","input_extra":[{"filename":"x.go","text":"x\n"}],"stop":["2"],
				"response_fields":["content","stopping_word","timings/predicted_n","absent/x"]}`,
			"[repo_name]project\n[file_sep]x.go\nx\n[file_sep]file\n[fim_prefix][fim_suffix][fim_middle]",
			`{"content":"1","stopping_word":"2","timings/predicted_n":2}`,
		},
		{"POST /infill", `{"input_prefix":"a","n_predict":0}`, "", `{"content":"","stop_type":"limit"}`},
		{"POST /infill", `{"input_suffix":"a"}`, "", `{"error":{"param":"input_prefix"}}`},
		{"POST /infill", `{"input_prefix":"a","n_cmpl":2}`, "", `{"error":{"param":"n_cmpl"}}`},
	} {
		client, lastPrompt := serve(t, apitest.Script{Text: "12<|file_sep|>3"}, nil)
		apitest.MatchJSON(t, client.Do(c.route, c.body).Body(), c.reply)
		if c.prompt != "" && lastPrompt() != c.prompt {
			t.Errorf("%s: the prompt is %q, want %q", c.body, lastPrompt(), c.prompt)
		}
	}
}

func TestTheFileNamesItsTokens(t *testing.T) {
	const body = `{"prompt":"a","suffix":"b"}`
	tokens, _ := apitest.Fixture(t).Meta.Strings("tokenizer.ggml.tokens")
	meta := map[string]any{"tokenizer.ggml.tokens": tokens}
	middle := slices.Index(tokens, "<|fim_middle|>")
	tokens[middle] = "<|gap|>"
	client, _ := serve(t, apitest.Script{}, meta)
	apitest.MatchJSON(t, client.Do(completions, body).Body(), `{"error":{"param":"suffix"}}`)

	meta["tokenizer.ggml.fim_mid_token_id"] = uint32(middle)
	client, lastPrompt := serve(t, apitest.Script{}, meta)
	client.Do(completions, body).Body()
	if got, want := lastPrompt(), "[fim_prefix]a[fim_suffix]b[gap]"; got != want {
		t.Errorf("the prompt is %q, want %q", got, want)
	}
}

func TestLineLimits(t *testing.T) {
	for fields, want := range map[string]string{
		`"n_indent":2`:             "1\n\t 2\n ",
		`"n_indent":1`:             "1\n\t 2\n 3\n",
		`"t_max_predict_ms":1`:     "1\n",
		`"t_max_predict_ms":60000`: "1\n\t 2\n 3\n4",
	} {
		synctest.Test(t, func(t *testing.T) {
			client, _ := serve(t, apitest.Script{Text: "1\n\t 2\n 3\n4", Cuts: []int{1}, Delay: time.Second}, nil)
			var text strings.Builder
			var chunk struct {
				Content string
				Stop    bool
			}
			for _, e := range client.Do("POST /infill", `{"input_prefix":"a","stream":true,`+fields+`}`).Events() {
				if err := json.Unmarshal([]byte(e.Data), &chunk); err != nil {
					t.Fatal(err)
				}
				text.WriteString(chunk.Content)
			}
			if text.String() != want || !chunk.Stop {
				t.Errorf("%s: got %q and the last chunk %+v, want %q", fields, &text, chunk, want)
			}
		})
	}
}

func TestAGapThatCannotFitIsRefusedUntokenised(t *testing.T) {
	c, _ := serve(t, apitest.Script{}, nil)
	long := strings.Repeat("1", 1<<20)
	for route, body := range map[string]string{
		completions:    `{"prompt":"a","suffix":"` + long + `"}`,
		"POST /infill": `{"input_prefix":"a","input_extra":[{"text":"` + long + `"}]}`,
	} {
		if got := c.Do(route, body).Body(); !strings.Contains(got, "4096 maximum (an estimate") {
			t.Errorf("%s: got %s", route, got)
		}
	}
}
