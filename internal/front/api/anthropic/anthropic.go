// Package anthropic serves Anthropic's Messages API.
package anthropic

import (
	"net/http"

	"strata/internal/front/api"
)

// Register adds the protocol's routes to a server.
func Register(s *api.Server) {
	s.Handle(http.MethodPost, "/v1/messages", protocol{}, messages)
	s.Handle(http.MethodPost, "/v1/messages/count_tokens", protocol{}, countTokens)
}

func messages(x *api.Exchange) error {
	q, err := read(x)
	if err != nil {
		return err
	}
	reply := newReply(q)
	m, err := x.ModelFor(reply, q.streamed)
	if err != nil {
		return err
	}
	job, err := m.Chat(q.Conversation, q.use, q.settings)
	if err != nil {
		return err
	}
	return x.AnswerWith(m, job, q.streamed, reply)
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
	tokens, err := m.Count(q.Conversation, q.use, q.settings)
	if err != nil {
		return err
	}
	return x.Reply(api.Object{"input_tokens": tokens})
}

type protocol struct{}

var errorTypes = map[int]string{
	http.StatusUnauthorized:          "authentication_error",
	http.StatusForbidden:             "permission_error",
	http.StatusNotFound:              "not_found_error",
	http.StatusRequestEntityTooLarge: "request_too_large",
	http.StatusInternalServerError:   "api_error",
	http.StatusServiceUnavailable:    "overloaded_error",
}

// ErrorBody implements api.Protocol.
func (protocol) ErrorBody(e *api.Error) any {
	detail := api.Object{"type": "invalid_request_error", "message": e.Message}
	if kind, ok := errorTypes[e.Status]; ok {
		detail["type"] = kind
	}
	if e.Code != "" {
		detail["code"] = e.Code
	}
	return api.Object{"type": "error", "error": detail}
}
