//go:build unix

package e2e

import (
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

// tolerance is the fixture's, for an F16 cache.
const tolerance = 5e-2

// reference is what transformers made of a prompt.
type reference struct {
	Text       string
	Messages   []struct{ Content string }
	Tokens     []int64
	Greedy     []int64
	GreedyText string      `json:"greedy_text"`
	Top5       [][]float64 `json:"top5_logprobs"`
}

type references struct {
	Cases   map[string]reference
	Prompts []reference
	Chat    reference
}

func expected(t *testing.T) references {
	t.Helper()
	return decode[references](t, must(os.ReadFile(fixtureDir+"expected.json")))
}

// checkTop compares each step's likeliest log-probabilities. Near-ties may swap tokens, but not sorted values.
func (r reference) checkTop(t *testing.T, got [][]float64) {
	t.Helper()
	if len(got) != len(r.Top5) {
		t.Fatalf("got log-probabilities for %d tokens, want %d", len(got), len(r.Top5))
	}
	for step, top := range got {
		slices.Sort(top)
		slices.Reverse(top)
		if !slices.EqualFunc(top, r.Top5[step], func(a, b float64) bool { return math.Abs(a-b) <= tolerance }) {
			t.Errorf("step %d: got %v, want %v", step, top, r.Top5[step])
		}
	}
}

func (r reference) checkCompletion(t *testing.T, choices []openai.CompletionChoice) {
	t.Helper()
	var text strings.Builder
	var ids []int64
	var top [][]float64
	for _, c := range choices {
		text.WriteString(c.Text)
		ids = append(ids, decode[[]int64](t, []byte(c.JSON.ExtraFields["token_ids"].Raw()))...)
		for _, step := range c.Logprobs.TopLogprobs {
			top = append(top, slices.Collect(maps.Values(step)))
		}
	}
	if !slices.Equal(ids, r.Greedy) || text.String() != r.GreedyText {
		t.Fatalf("got  %v %q\nwant %v %q", ids, &text, r.Greedy, r.GreedyText)
	}
	r.checkTop(t, top)
}

func TestFixtureCompletions(t *testing.T) {
	want := expected(t)
	all := slices.AppendSeq(want.Prompts, maps.Values(want.Cases))
	params := openai.CompletionNewParams{
		MaxTokens: openai.Int(24), Temperature: openai.Float(0), Logprobs: openai.Int(5),
	}
	withIDs := option.WithJSONSet("return_token_ids", true)

	for _, flags := range [][]string{
		{"--model", fixture},
		{"--model", fixtureDir + tableShard, "--threads", "1", "--parallel", "1", "--prefill", "7"},
		{
			"--model", fixtureDir, "--ple-gguf", fixtureDir + tableShard,
			"--pool-workers", "2", "--parallel", "3", "--prefill", "1",
		},
	} {
		t.Run(strings.Join(flags[2:], " "), func(t *testing.T) {
			s := serve(t, flags...)
			var prompts [][]int64
			for _, r := range all {
				prompts = append(prompts, r.Tokens)
				prompt := option.WithJSONSet("prompt", r.Tokens)
				if r.Text != "" {
					prompt = option.WithJSONSet("prompt", r.Text)
				}
				var chunks []openai.CompletionChoice
				stream := s.client.Completions.NewStreaming(t.Context(), params, withIDs, prompt)
				for stream.Next() {
					chunks = append(chunks, stream.Current().Choices...)
				}
				if stream.Err() != nil {
					t.Fatal(stream.Err())
				}
				r.checkCompletion(t, chunks)
			}
			batch := must(s.client.Completions.New(t.Context(), params, withIDs, option.WithJSONSet("prompt", prompts)))
			for i, r := range all {
				r.checkCompletion(t, batch.Choices[i:i+1])
			}
		})
	}
}

func TestFixtureScoresAPrompt(t *testing.T) {
	r := expected(t).Cases["long"]
	s := serve(t, "--model", fixture)
	params := openai.CompletionNewParams{MaxTokens: openai.Int(0), Echo: openai.Bool(true), Logprobs: openai.Int(0)}
	prompt := option.WithJSONSet("prompt", slices.Concat(r.Tokens, r.Greedy))
	scored := must(s.client.Completions.New(t.Context(), params, prompt))
	got := scored.Choices[0].Logprobs.TokenLogprobs[len(r.Tokens):]
	nearFirst := func(got float64, top []float64) bool { return math.Abs(got-top[0]) <= tolerance }
	if !slices.EqualFunc(got, r.Top5, nearFirst) {
		t.Errorf("got %v, want the first of each of %v", got, r.Top5)
	}
}

// streamChat adds up a stream with the client's own accumulator.
func (s *server) streamChat(
	t *testing.T, params openai.ChatCompletionNewParams, options ...option.RequestOption,
) *openai.ChatCompletion {
	t.Helper()
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	var sum openai.ChatCompletionAccumulator
	stream := s.client.Chat.Completions.NewStreaming(t.Context(), params, options...)
	for stream.Next() {
		if !sum.AddChunk(stream.Current()) {
			t.Fatalf("the client refuses %s", stream.Current().RawJSON())
		}
	}
	if stream.Err() != nil {
		t.Fatal(stream.Err())
	}
	return &sum.ChatCompletion
}

func ask(question string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{
		Model: "any", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(question)},
		Temperature: openai.Float(0), PresencePenalty: openai.Float(0), MaxCompletionTokens: openai.Int(24),
	}
}

func TestFixtureChat(t *testing.T) {
	r := expected(t).Chat
	s := serve(t, "--model", fixture)
	params := ask(r.Messages[0].Content)
	params.Logprobs, params.TopLogprobs = openai.Bool(true), openai.Int(5)
	noThinking := option.WithJSONSet("chat_template_kwargs.enable_thinking", false)

	for _, got := range []*openai.ChatCompletion{
		must(s.client.Chat.Completions.New(t.Context(), params, noThinking)),
		s.streamChat(t, params, noThinking),
	} {
		choice := got.Choices[0]
		sameText := strings.TrimSpace(choice.Message.Content) == strings.TrimSpace(r.GreedyText)
		if !sameText || choice.FinishReason != "length" ||
			got.Usage.PromptTokens != int64(len(r.Tokens)) || got.Usage.CompletionTokens != 24 {
			t.Errorf("got %q, %s, %+v; want %q after %d tokens",
				choice.Message.Content, choice.FinishReason, got.Usage, r.GreedyText, len(r.Tokens))
		}
		top := make([][]float64, len(choice.Logprobs.Content))
		for step, token := range choice.Logprobs.Content {
			for _, other := range token.TopLogprobs {
				top[step] = append(top[step], other.Logprob)
			}
		}
		r.checkTop(t, top)
	}
}

func TestSeedRepeatsAnswers(t *testing.T) {
	s := serve(t, "--model", fixture)
	params := ask("Hello")
	params.Temperature = openai.Float(1)
	params.Seed = openai.Int(7)
	params.N = openai.Int(2)
	params.ReasoningEffort = "none"
	whole := must(s.client.Chat.Completions.New(t.Context(), params)).Choices
	streamed := s.streamChat(t, params).Choices
	sameText := func(a, b openai.ChatCompletionChoice) bool { return a.Message.Content == b.Message.Content }
	if sameText(whole[0], whole[1]) || !slices.EqualFunc(whole, streamed, sameText) {
		t.Errorf("want two different answers, the same both times:\n%+v\n%+v", whole, streamed)
	}
}

func TestClientReadsAForcedCall(t *testing.T) {
	s := serve(t, "--model", fixture)
	params := ask("What time is it?")
	// Random weights would reason, or make up arguments, for ever. The fixture spells the call almost letter by letter.
	params.ReasoningEffort = "none"
	params.MaxCompletionTokens = openai.Int(100)
	params.ParallelToolCalls = openai.Bool(false)
	params.Tools = append(params.Tools, openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{
		Name: "clock", Parameters: openai.FunctionParameters{"type": "object", "additionalProperties": false},
	}))
	params.ToolChoice.OfAuto = openai.String("required")
	for _, got := range []*openai.ChatCompletion{
		must(s.client.Chat.Completions.New(t.Context(), params)),
		s.streamChat(t, params),
	} {
		calls := got.Choices[0].Message.ToolCalls
		if len(calls) != 1 || calls[0].Function.Name != "clock" || calls[0].ID == "" {
			t.Errorf("got the calls %+v", calls)
		}
	}
}
