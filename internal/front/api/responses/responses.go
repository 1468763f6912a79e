// Package responses serves OpenAI's Responses API. It stores no responses: each request carries its whole history.
package responses

import (
	"cmp"
	"crypto/sha256"
	"net/http"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"strata/internal/front/api"
	"strata/internal/front/api/openai"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
	"strata/internal/text/grammar"
)

// recentConversations is more than the prefix cache holds.
const recentConversations = 64

// Register adds the protocol's routes to a server.
func Register(s *api.Server) {
	tools, _ := lru.New[[sha256.Size]byte, []chat.Tool](recentConversations) // only a bad size fails
	s.Handle(http.MethodPost, "/v1/responses", openai.Protocol{}, (&service{lastTools: tools}).respond)
	s.Handle(http.MethodPost, "/v1/responses/input_tokens", openai.Protocol{}, countTokens)
}

type service struct {
	lastTools *lru.Cache[[sha256.Size]byte, []chat.Tool] // by prompt_cache_key
}

func (s *service) respond(x *api.Exchange) error {
	q, err := read(x)
	if err != nil {
		return err
	}
	reply := newReply(q)
	m, err := x.ModelFor(reply, q.Stream)
	if err != nil {
		return err
	}
	job, err := s.newJob(m, *cmp.Or(q.PromptCacheKey, new("")), q.conversation, q.use, q.settings)
	if err != nil {
		return api.RenameField(err, "messages", "input")
	}
	// These may hold pictures, and the answer may be long in coming.
	q.Input = nil
	q.conversation.Messages = nil
	return x.AnswerWith(m, job, q.Stream, reply)
}

func countTokens(x *api.Exchange) error {
	x.OnlyCounts()
	q, err := read(x)
	if err != nil {
		return err
	}
	m, err := x.Model()
	if err != nil {
		return err
	}
	tokens, err := m.Count(q.conversation, q.use, q.settings)
	if err != nil {
		return api.RenameField(err, "messages", "input")
	}
	return x.Reply(api.Object{"object": "response.input_tokens", "input_tokens": tokens})
}

// newJob puts a conversation's last tools back in its prompt if the request has none, though they can't be called. To
// compact a history, Codex sends it without its tools. They open the prompt, so the prefix cache would miss all of it.
func (s *service) newJob(
	m *generate.Model, cacheKey string, c chat.Conversation, use generate.ToolUse, settings generate.Options,
) (*generate.Job, error) {
	key := sha256.Sum256([]byte(cacheKey))
	answered := slices.ContainsFunc(c.Messages, func(m chat.Message) bool { return m.Role == chat.RoleAssistant })
	if last, ok := s.lastTools.Get(key); ok && answered && len(c.Tools) == 0 && use.Choice == grammar.ChoiceAuto {
		shown := c
		shown.Tools = last
		// With the tools, the prompt may be too long. It is then tried without them.
		if job, err := m.Chat(shown, generate.ToolUse{Choice: grammar.ChoiceNone}, settings); err == nil {
			return job, nil
		}
	}
	job, err := m.Chat(c, use, settings)
	if err == nil && cacheKey != "" && len(c.Tools) > 0 {
		s.lastTools.Add(key, c.Tools)
	}
	return job, err
}
