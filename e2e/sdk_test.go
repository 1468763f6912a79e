//go:build unix

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
)

// sdkRequest is a request in no API's form.
type sdkRequest struct {
	prompt, key string
	limit       int64
	streamed    bool
}

// sdkAnswer is what an SDK made of a response.
type sdkAnswer struct {
	reasoning, text, call string
	cut                   bool
	tokens                int64
}

func (a *sdkAnswer) setCall(name, arguments string) { a.call = name + arguments }

var pathSchema = map[string]any{
	"type":       "object",
	"properties": map[string]any{"path": map[string]any{"type": "string"}},
}

func askChat(t *testing.T, s *server, r sdkRequest) (a sdkAnswer, err error) {
	t.Helper()
	tool := openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "open", Parameters: pathSchema})
	params := openai.ChatCompletionNewParams{
		Messages:            []openai.ChatCompletionMessageParamUnion{openai.UserMessage(r.prompt)},
		MaxCompletionTokens: openai.Int(r.limit),
		Tools:               []openai.ChatCompletionToolUnionParam{tool},
		StreamOptions:       openai.ChatCompletionStreamOptionsParam{IncludeUsage: openai.Bool(true)},
	}
	reasoning := func(raw string) string {
		text, _ := decode[map[string]any](t, []byte(raw))["reasoning_content"].(string)
		return text
	}
	var sum openai.ChatCompletionAccumulator
	whole := &sum.ChatCompletion
	if r.streamed {
		stream := s.client.Chat.Completions.NewStreaming(t.Context(), params, option.WithAPIKey(r.key))
		for stream.Next() {
			if !sum.AddChunk(stream.Current()) {
				return a, fmt.Errorf("the SDK cannot add %s", stream.Current().RawJSON())
			}
			for _, choice := range stream.Current().Choices {
				a.reasoning += reasoning(choice.Delta.RawJSON())
			}
		}
		err = stream.Err()
	} else {
		whole, err = s.client.Chat.Completions.New(t.Context(), params, option.WithAPIKey(r.key))
		if err == nil {
			a.reasoning = reasoning(whole.Choices[0].Message.RawJSON())
		}
	}
	if err != nil {
		return a, err
	}
	choice := whole.Choices[0]
	a.text = choice.Message.Content
	a.cut = choice.FinishReason == "length"
	a.tokens = whole.Usage.TotalTokens
	for _, call := range choice.Message.ToolCalls {
		a.setCall(call.Function.Name, call.Function.Arguments)
	}
	return a, nil
}

func askResponses(t *testing.T, s *server, r sdkRequest) (a sdkAnswer, err error) {
	t.Helper()
	params := responses.ResponseNewParams{
		Input:           responses.ResponseNewParamsInputUnion{OfString: openai.String(r.prompt)},
		MaxOutputTokens: openai.Int(r.limit),
		Tools:           []responses.ToolUnionParam{responses.ToolParamOfFunction("open", pathSchema, false)},
	}
	whole := new(responses.Response)
	if r.streamed {
		stream := s.client.Responses.NewStreaming(t.Context(), params, option.WithAPIKey(r.key))
		for stream.Next() {
			if stream.Current().AsAny() == nil {
				return a, fmt.Errorf("the SDK does not know %s", stream.Current().RawJSON())
			}
			*whole = stream.Current().Response
		}
		err = stream.Err()
		if whole.Status == responses.ResponseStatusFailed {
			err = fmt.Errorf("%s: %s", whole.Error.Code, whole.Error.Message)
		}
	} else {
		whole, err = s.client.Responses.New(t.Context(), params, option.WithAPIKey(r.key))
	}
	if err != nil {
		return a, err
	}
	a.text = whole.OutputText()
	a.cut = whole.IncompleteDetails.Reason == "max_output_tokens"
	a.tokens = whole.Usage.TotalTokens
	for _, item := range whole.Output {
		switch item := item.AsAny().(type) {
		case responses.ResponseReasoningItem:
			a.reasoning += item.Content[0].Text
		case responses.ResponseFunctionToolCall:
			a.setCall(item.Name, item.Arguments)
		}
	}
	return a, nil
}

func askMessages(t *testing.T, s *server, r sdkRequest) (a sdkAnswer, err error) {
	t.Helper()
	client := anthropic.NewMessageService(
		anthropicoption.WithBaseURL(s.url), anthropicoption.WithAPIKey(r.key), anthropicoption.WithMaxRetries(0))
	tool := anthropic.ToolUnionParamOfTool(anthropic.ToolInputSchemaParam{Properties: pathSchema["properties"]}, "open")
	params := anthropic.MessageNewParams{
		Model:     "local",
		Messages:  []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(r.prompt))},
		MaxTokens: r.limit,
		Tools:     []anthropic.ToolUnionParam{tool},
		Thinking:  anthropic.ThinkingConfigParamUnion{OfAdaptive: new(anthropic.ThinkingConfigAdaptiveParam)},
	}
	whole := new(anthropic.Message)
	if r.streamed {
		stream := client.NewStreaming(t.Context(), params)
		for err == nil && stream.Next() {
			err = whole.Accumulate(stream.Current())
		}
		err = errors.Join(err, stream.Err())
	} else {
		whole, err = client.New(t.Context(), params)
	}
	if err != nil {
		return a, err
	}
	u := whole.Usage
	a.cut = whole.StopReason == anthropic.StopReasonMaxTokens
	a.tokens = u.InputTokens + u.CacheReadInputTokens + u.OutputTokens
	for _, block := range whole.Content {
		a.reasoning += block.Thinking
		a.text += block.Text
		if block.Type == "tool_use" {
			a.setCall(block.Name, string(must(json.Marshal(block.Input))))
		}
	}
	toCount := anthropic.MessageCountTokensParams{Model: "local", Messages: params.Messages}
	counted, err := client.CountTokens(t.Context(), toCount)
	if err == nil && counted.InputTokens == 0 {
		err = errors.New("no tokens were counted")
	}
	return a, err
}

func statusOf(err error) int {
	if e, ok := errors.AsType[*openai.Error](err); ok {
		return e.StatusCode
	}
	if e, ok := errors.AsType[*anthropic.Error](err); ok {
		return e.StatusCode
	}
	return 0
}

func TestOfficialSDKs(t *testing.T) {
	s := serveScripted(t,
		rule{When: "(slow)", Reasoning: "Hm.", Text: "Café 🙂", Wait: silence},
		rule{When: "(call)", Reasoning: "Hm.", Text: "Opening.\n\n" + toolCall("open", "path", "a.go")},
		rule{When: "(long call)", Text: toolCall("open", "path", strings.Repeat("1", 999))},
		rule{When: "(fault)", Reasoning: "Hm.", Text: "Half", Fails: true})
	tooLong := strings.Repeat("1", 140000)
	for name, ask := range map[string]func(*testing.T, *server, sdkRequest) (sdkAnswer, error){
		"chat": askChat, "responses": askResponses, "messages": askMessages,
	} {
		for _, streamed := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " streamed=", streamed), func(t *testing.T) {
				t.Parallel()
				for prompt, want := range map[string]sdkAnswer{
					"(slow)":      {reasoning: "Hm.", text: "Café 🙂"},
					"(call)":      {reasoning: "Hm.", text: "Opening.", call: `open{"path":"a.go"}`},
					"(long call)": {call: "open", cut: true},
				} {
					got, err := ask(t, s, sdkRequest{prompt, apiKey, 200, streamed})
					want.tokens = got.tokens
					if got.cut {
						got.call, _, _ = strings.Cut(got.call, "{")
					}
					if err != nil || got != want || got.tokens == 0 {
						t.Errorf("%s: got %+v and %v, want %+v", prompt, got, err, want)
					}
				}

				for _, c := range []struct {
					sdkRequest
					status  int
					message string
				}{
					{sdkRequest{"(call)", "wrong", 200, streamed}, http.StatusUnauthorized, "API key"},
					{sdkRequest{"(call)", apiKey, -3, streamed}, http.StatusBadRequest, "must be at least"},
					{sdkRequest{tooLong, apiKey, 200, streamed}, http.StatusBadRequest, "prompt is too long"},
					{sdkRequest{"(fault)", apiKey, 200, streamed}, http.StatusServiceUnavailable, "table.gguf"},
				} {
					_, err := ask(t, s, c.sdkRequest)
					inStream := streamed && c.status == http.StatusServiceUnavailable
					if err == nil || !strings.Contains(fmt.Sprint(err, parsedMessage(err)), c.message) ||
						statusOf(err) != c.status && !inStream {
						t.Errorf("got %v, want %d and %q", err, c.status, c.message)
					}
				}
			})
		}
	}
}

func TestOfficialSDKsListModelsAndCountTokens(t *testing.T) {
	s := serveScripted(t)
	models := anthropic.NewModelService(anthropicoption.WithBaseURL(s.url), anthropicoption.WithAPIKey(apiKey))
	pager := models.ListAutoPaging(t.Context(), anthropic.ModelListParams{})
	pager.Next()
	m := pager.Current()
	if pager.Next() || pager.Err() != nil || m.Type != "model" || m.DisplayName != m.ID || m.CreatedAt.IsZero() ||
		m.MaxInputTokens != 131072 {
		t.Errorf("got %s and %v", m.RawJSON(), pager.Err())
	}

	hello, key := openai.String("Hello"), option.WithAPIKey(apiKey)
	toCount := responses.InputTokenCountParams{Input: responses.InputTokenCountParamsInputUnion{OfString: hello}}
	counted := must(s.client.Responses.InputTokens.Count(t.Context(), toCount, key))
	toAnswer := responses.ResponseNewParams{Input: responses.ResponseNewParamsInputUnion{OfString: hello}}
	if used := must(s.client.Responses.New(t.Context(), toAnswer, key)).Usage; counted.InputTokens != used.InputTokens {
		t.Errorf("%d tokens were counted, and %d used", counted.InputTokens, used.InputTokens)
	}
}

// parsedMessage returns the message that OpenAI's SDK has parsed.
func parsedMessage(err error) string {
	if e, ok := errors.AsType[*openai.Error](err); ok {
		return e.Message
	}
	return ""
}
