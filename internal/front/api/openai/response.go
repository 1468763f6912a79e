package openai

import (
	"crypto/rand"
	"fmt"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"strata/internal/front/api"
	"strata/internal/front/generate"
)

// envelope is a whole response, or one chunk of a streamed one. C is its type of choice.
type envelope[C any] struct {
	ID             string        `json:"id"`
	Object         string        `json:"object"`
	Created        int64         `json:"created"`
	Model          string        `json:"model"`
	Choices        []C           `json:"choices"`
	Usage          *usage        `json:"usage,omitempty"`
	PromptTokenIDs []int32       `json:"prompt_token_ids,omitempty"`
	Progress       *api.Progress `json:"progress,omitempty"`
}

func newEnvelope[C any](idPrefix, object string, m *generate.Model) envelope[C] {
	return envelope[C]{
		ID: idPrefix + rand.Text(), Object: object, Created: time.Now().Unix(), Model: m.Name, Choices: []C{},
	}
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	PromptDetails    struct {
		CachedTokens int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		ReasoningTokens int `json:"reasoning_tokens"`
	} `json:"completion_tokens_details"`
}

func newUsage(u generate.Usage) *usage {
	out := &usage{
		PromptTokens: u.PromptTokens, CompletionTokens: u.GeneratedTokens,
		TotalTokens: u.PromptTokens + u.GeneratedTokens,
	}
	out.PromptDetails.CachedTokens = u.CachedTokens
	out.CompletionDetails.ReasoningTokens = u.ReasoningTokens
	return out
}

func finishReason(e generate.Ending) *string {
	switch e {
	case generate.EndLength:
		return new("length")
	case generate.EndCalls:
		return new("tool_calls")
	default:
		return new("stop")
	}
}

// tokenText spells out a token that is not whole characters as OpenAI does, so that no two look alike.
func tokenText(piece string) string {
	if utf8.ValidString(piece) {
		return piece
	}
	var b strings.Builder
	b.WriteString("bytes:")
	for _, c := range []byte(piece) {
		fmt.Fprintf(&b, `\x%02x`, c)
	}
	return b.String()
}

// chunks streams the answers of one request.
type chunks[C any] struct {
	head   envelope[C]
	stream *api.Stream
	ended  []atomic.Bool
	empty  func(index int) C
}

// newChunks begins the stream.
func newChunks[C any](x *api.Exchange, head envelope[C], answers int, empty func(index int) C) *chunks[C] {
	c := &chunks[C]{head: head, ended: make([]atomic.Bool, answers), empty: empty}
	c.stream = x.Stream(c)
	return c
}

// KeepAlive is an empty chunk of an answer that has not ended: after the last chunk of an answer, clients would take
// it to undo the finish reason.
func (c *chunks[C]) KeepAlive(p *api.Progress) []api.Event {
	for i := range c.ended {
		if !c.ended[i].Load() {
			chunk := c.wrap(c.empty(i))
			chunk.Progress = p
			return []api.Event{{Data: chunk}}
		}
	}
	return nil
}

// Fail implements api.StreamProtocol.
func (*chunks[C]) Fail(e *api.Error) []api.Event { return []api.Event{{Data: Protocol{}.ErrorBody(e)}} }

func (c *chunks[C]) wrap(choice C) envelope[C] {
	chunk := c.head
	chunk.Choices = []C{choice}
	return chunk
}

func (c *chunks[C]) send(choice C) error { return c.stream.Send(api.Event{Data: c.wrap(choice)}) }

// end sends the last chunk of an answer.
func (c *chunks[C]) end(index int, choice C) error {
	c.ended[index].Store(true)
	return c.send(choice)
}

func (c *chunks[C]) finish(o *Options, u generate.Usage) error {
	return c.stream.Finish(func() (events []api.Event) {
		if o.includeUsage {
			last := c.head
			last.Usage = newUsage(u)
			events = append(events, api.Event{Data: last})
		}
		return append(events, api.Event{Data: api.Literal("[DONE]")})
	})
}

// tokenIDs starts a list for return_token_ids. It is nil, and left out of the JSON, unless that was asked for.
func (o *Options) tokenIDs() []int32 {
	if o.ReturnTokenIDs {
		return []int32{}
	}
	return nil
}
