//go:build unix

package e2e

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

const trainedModel = "HuggingFaceTB/SmolLM2-135M-Instruct"

// serveTrained fetches the model into the user's Hugging Face cache, and imports it once for all tests.
func serveTrained(t *testing.T) *server {
	t.Helper()
	cmd := strata(t, "serve", "--model", trainedModel, "--state-dir", filepath.Join(workDir, "state"))
	cmd.Env = append(os.Environ(), "STRATA_API_KEY="+apiKey)
	s, ok := tryServe(t, cmd)
	if !ok {
		unavailable(t, "%s cannot be served: %s", trainedModel, &s.stderr)
	}
	return s
}

func TestTrainedModelAnswers(t *testing.T) {
	s := serveTrained(t)
	params := ask("What is the capital of France?")
	params.MaxCompletionTokens = openai.Int(200)
	whole := must(s.client.Chat.Completions.New(t.Context(), params)).Choices[0]
	streamed := s.streamChat(t, params).Choices[0]
	t.Log(whole.Message.Content)
	if !strings.Contains(whole.Message.Content, "Paris") || whole.FinishReason != "stop" ||
		streamed.Message.Content != whole.Message.Content {
		t.Errorf("got %s, and streamed %q", whole.RawJSON(), streamed.Message.Content)
	}
}

func TestTrainedModelPerplexity(t *testing.T) {
	want := decode[struct {
		Perplexity float64
		Tokens     []int
	}](t, must(os.ReadFile("testdata/page.json")))
	s := serveTrained(t)
	params := openai.CompletionNewParams{MaxTokens: openai.Int(0), Echo: openai.Bool(true), Logprobs: openai.Int(0)}
	page := string(must(os.ReadFile("testdata/page.txt")))
	scored := must(s.client.Completions.New(t.Context(), params, option.WithJSONSet("prompt", page)))
	logprobs := scored.Choices[0].Logprobs.TokenLogprobs
	if len(logprobs) != len(want.Tokens) {
		t.Fatalf("got %d tokens, want %d", len(logprobs), len(want.Tokens))
	}
	var sum float64
	for _, logprob := range logprobs[1:] {
		sum += logprob
	}
	got := math.Exp(-sum / float64(len(logprobs)-1))
	t.Logf("perplexity %.4f; transformers has %.4f", got, want.Perplexity)
	if math.Abs(got/want.Perplexity-1) > 0.02 {
		t.Error("they differ by more than 2%")
	}
}
