package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/anthropics/anthropic-sdk-go"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

const (
	picturesDir = "../testdata/qwen4exp-vision/"
	tinyTower   = picturesDir + "mmproj-qwen4exp-tiny-BF16.gguf"
)

// pictureCase is a request with pictures, and what transformers made of it.
type pictureCase struct {
	reference
	Request map[string]any
}

func pictureCases(t *testing.T) map[string]pictureCase {
	t.Helper()
	return decode[struct{ Cases map[string]pictureCase }](t, must(os.ReadFile(picturesDir+"expected.json"))).Cases
}

// options send the case's request, with some changes.
func (c pictureCase) options(changes ...option.RequestOption) []option.RequestOption {
	var options []option.RequestOption
	for field, value := range c.Request {
		options = append(options, option.WithJSONSet(field, value))
	}
	return slices.Concat(options, changes, []option.RequestOption{option.WithJSONSet("return_token_ids", true)})
}

func (s *server) picturesEncoded(t *testing.T) int {
	t.Helper()
	_, body := s.get(t, "/status")
	return decode[struct{ Pictures struct{ Encoded int } }](t, body).Pictures.Encoded
}

// check compares a server's answer with the reference.
func (c pictureCase) check(t *testing.T, s *server, name string) {
	t.Helper()
	got := must(s.client.Chat.Completions.New(t.Context(), openai.ChatCompletionNewParams{}, c.options()...))
	choice := got.Choices[0]
	ids := decode[[]int64](t, []byte(choice.JSON.ExtraFields["token_ids"].Raw()))
	if !slices.Equal(ids, c.Greedy) || got.Usage.PromptTokens != int64(len(c.Tokens)) {
		t.Fatalf("%s: got %v after %d tokens, want %v after %d",
			name, ids, got.Usage.PromptTokens, c.Greedy, len(c.Tokens))
	}
	top := make([][]float64, len(ids))
	for step, token := range choice.Logprobs.Content {
		for _, other := range token.TopLogprobs {
			top[step] = append(top[step], other.Logprob)
		}
	}
	c.checkTop(t, top)
}

func TestPicturesMatchTheReference(t *testing.T) {
	cases := pictureCases(t)
	for _, flags := range [][]string{nil, {"--prefill", "7", "--spec", "1", "--image-max-tokens", "24"}} {
		s := serve(t, append([]string{"--model", fixture, "--mmproj", tinyTower}, flags...)...)
		// The first two have the same tokens, so the second must not resume from the first.
		for _, name := range []string{"one_image", "other_image", "two_images", "long"} {
			cases[name].check(t, s, fmt.Sprint(name, flags))
		}
	}
}

// The second turn comes through the other SDK, which shows that both APIs make the same prompt of a picture.
func TestAPictureIsPaidForOnce(t *testing.T) {
	s := serve(t, "--model", fixture, "--mmproj", tinyTower)
	c := pictureCases(t)["one_image"]
	first := must(s.client.Chat.Completions.New(t.Context(), openai.ChatCompletionNewParams{}, c.options()...))

	parts := decode[struct {
		Messages []struct {
			Content []struct {
				Text  string
				Image struct{ URL string } `json:"image_url"`
			}
		}
	}](t, must(json.Marshal(c.Request))).Messages[0].Content
	_, data, _ := strings.Cut(parts[0].Image.URL, ",")
	picture := anthropic.NewImageBlockBase64("image/png", data)
	messages := []anthropic.MessageParam{
		anthropic.NewUserMessage(picture, anthropic.NewTextBlock(parts[1].Text)),
		anthropic.NewAssistantMessage(anthropic.NewTextBlock(first.Choices[0].Message.Content)),
		anthropic.NewUserMessage(anthropic.NewTextBlock("and then")),
	}
	client := anthropic.NewClient(anthropicoption.WithBaseURL(s.url), anthropicoption.WithAPIKey(apiKey))
	used := must(client.Messages.New(t.Context(), anthropic.MessageNewParams{MaxTokens: 1, Messages: messages})).Usage
	counted := must(client.Messages.CountTokens(t.Context(), anthropic.MessageCountTokensParams{Messages: messages}))

	encoded := s.picturesEncoded(t)
	if used.CacheReadInputTokens < int64(len(c.Tokens))-1 || encoded != 1 {
		t.Errorf("the second turn had %d cached tokens, with %d pictures encoded", used.CacheReadInputTokens, encoded)
	}
	if total := used.InputTokens + used.CacheReadInputTokens; counted.InputTokens != total {
		t.Errorf("%d tokens were counted, and %d used", counted.InputTokens, total)
	}
}

func TestPicturesSurviveARestart(t *testing.T) {
	s := serve(t, "--model", fixture, "--mmproj", tinyTower, "--max-context", "131072", "--cache-disk-mib", "0")
	c := pictureCases(t)["two_images"]
	// answer reads a stream for as long as more says.
	answer := func(more func(tokens int) bool) (ids []int64) {
		options := c.options(option.WithJSONSet("max_tokens", endlessTokens), option.WithJSONSet("ignore_eos", true))
		stream := s.client.Chat.Completions.NewStreaming(t.Context(), openai.ChatCompletionNewParams{}, options...)
		defer stream.Close()
		for stream.Next() {
			if raw := stream.Current().Choices[0].JSON.ExtraFields["token_ids"].Raw(); raw != "" {
				ids = append(ids, decode[[]int64](t, []byte(raw))...)
				if !more(len(ids)) {
					return ids
				}
			}
		}
		t.Fatalf("the stream ended after %d tokens: %v", len(ids), stream.Err())
		return nil
	}

	enough := 0
	interrupted := answer(func(tokens int) bool {
		if enough == 0 {
			signalProcess(t, s.engineAfter(t, 0), syscall.SIGKILL)
			s.engineAfter(t, 1)
			enough = s.status(t).Tokens.Generated + 300 // well past those that were already on their way
		}
		return tokens < enough
	})
	calm := answer(func(tokens int) bool { return tokens < len(interrupted) })
	if !slices.Equal(interrupted, calm) || !slices.Equal(calm[:len(c.Greedy)], c.Greedy) {
		t.Errorf("with a restart %v\nwithout one %v", interrupted, calm)
	}
}

func TestAgentsReadAPicture(t *testing.T) {
	if !offline(t) {
		return
	}
	const answer = "It is taller than it is wide."
	// The reference gives large.png 3 by 6 tokens.
	shown := "<|vision_start|>" + strings.Repeat("<|image_pad|>", 3*6) + "<|vision_end|>"
	for name, tool := range map[string][2]string{
		"opencode": {"read", "filePath"}, "claude": {"Read", "file_path"}, "codex": {"view_image", "path"},
	} {
		t.Run(name, func(t *testing.T) {
			folder := t.TempDir()
			path := writeFile(t, filepath.Join(folder, "shot.png"), must(os.ReadFile(picturesDir+"large.png")))
			s := serveScriptedWith(t, []string{"--mmproj", tinyTower},
				rule{When: shown, Text: answer},
				rule{When: "<tools>", Once: true, Text: toolCall(tool[0], tool[1], path)},
				rule{Text: "No picture came."},
			)
			if printed := finishTask(t, name, s.url, folder, "Describe shot.png."); !strings.Contains(printed, answer) {
				t.Errorf("the agent printed %q", printed)
			}
		})
	}
}
