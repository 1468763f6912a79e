package client

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"strata/internal/front/chat"
	"strata/internal/front/generate"
)

// Listener follows an answer.
type Listener struct {
	Event func(chat.Event) error
	// Waiting is told what a silent server is doing.
	Waiting func(Progress)
}

// chunk is an event of a Chat Completions stream.
type chunk struct {
	Choices []struct {
		Delta struct {
			Content   string
			Reasoning string `json:"reasoning_content"`
		}
		FinishReason string `json:"finish_reason"`
	}
	Usage *struct {
		Generated int `json:"completion_tokens"`
		Details   struct {
			Reasoning int `json:"reasoning_tokens"`
		} `json:"completion_tokens_details"`
	}
	Progress *Progress
	Error    *failure
}

// Chat has the server answer a conversation without tools. Of the options it sends the sampling and MaxTokens.
func (c Client) Chat(
	ctx context.Context, conversation chat.Conversation, o generate.Options, l Listener,
) (outcome generate.Outcome, err error) {
	body, err := c.send(ctx, http.MethodPost, "/v1/chat/completions", chatRequest(conversation, o))
	if err != nil {
		return outcome, err
	}
	defer body.Close()
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxReplyBytes)
	for lines.Scan() {
		var next chunk
		switch field, value, _ := strings.Cut(lines.Text(), ": "); {
		case field == "": // a comment, which has the progress while the server changes its model
			_ = json.Unmarshal([]byte(value), &next.Progress)
		case field != "data":
		case value == "[DONE]":
			return outcome, nil
		case json.Unmarshal([]byte(value), &next) != nil:
			return outcome, c.foreign("sends an event that is not JSON")
		case next.Error != nil:
			return outcome, c.refusal(*next.Error)
		}
		if err := next.deliver(l, &outcome); err != nil {
			return outcome, err
		}
	}
	return outcome, c.explain(cmp.Or(ctx.Err(), lines.Err(), io.ErrUnexpectedEOF))
}

func (c *chunk) deliver(l Listener, outcome *generate.Outcome) error {
	if c.Progress != nil {
		l.Waiting(*c.Progress)
	}
	if c.Usage != nil {
		outcome.GeneratedTokens = c.Usage.Generated
		outcome.ReasoningTokens = c.Usage.Details.Reasoning
	}
	for _, choice := range c.Choices {
		if choice.FinishReason == "length" {
			outcome.Ending = generate.EndLength
		}
		for _, e := range []chat.Event{
			{Kind: chat.EventReasoning, Text: choice.Delta.Reasoning},
			{Kind: chat.EventText, Text: choice.Delta.Content},
		} {
			if e.Text == "" {
				continue
			}
			if err := l.Event(e); err != nil {
				return err
			}
		}
	}
	return nil
}

type object = map[string]any

// chatRequest leaves out what is not set, so that the server's defaults apply.
func chatRequest(conversation chat.Conversation, o generate.Options) object {
	var messages []object
	for _, m := range conversation.Messages {
		messages = append(messages, object{"role": m.Role, "content": content(m), "reasoning_content": m.Reasoning})
	}
	request := object{"messages": messages, "stream": true, "stream_options": object{"include_usage": true}}
	setGiven(request, "enable_thinking", conversation.Thinking)
	setGiven(request, "max_tokens", o.MaxTokens)
	setGiven(request, "temperature", o.Temperature)
	setGiven(request, "top_k", o.TopK)
	setGiven(request, "top_p", o.TopP)
	setGiven(request, "min_p", o.MinP)
	setGiven(request, "presence_penalty", o.PresencePenalty)
	setGiven(request, "frequency_penalty", o.FrequencyPenalty)
	setGiven(request, "repetition_penalty", o.RepetitionPenalty)
	setGiven(request, "seed", o.Seed)
	return request
}

func setGiven[T any](request object, field string, value *T) {
	if value != nil {
		request[field] = *value
	}
}

// content takes a message that has either Content or Parts.
func content(m chat.Message) any {
	if len(m.Parts) == 0 {
		return m.Content
	}
	var parts []object
	for _, p := range m.Parts {
		if p.Picture == nil {
			parts = append(parts, object{"type": "text", "text": p.Text})
			continue
		}
		file := p.Picture.File
		data := "data:" + http.DetectContentType(file) + ";base64," + base64.StdEncoding.EncodeToString(file)
		parts = append(parts, object{"type": "image_url", "image_url": object{"url": data}})
	}
	return parts
}
