// Package openai serves OpenAI's Chat Completions, Completions and Models APIs, with the extensions
// that vLLM made common.
package openai

import (
	"net/http"
	"time"

	"strata/internal/front/api"
)

// Register adds the protocol's routes to a server.
func Register(s *api.Server) {
	models := catalogue{created: time.Now().Unix()}
	s.Handle(http.MethodPost, "/v1/chat/completions", Protocol{}, chatCompletions)
	s.Handle(http.MethodPost, "/v1/completions", Protocol{}, completions)
	s.Handle(http.MethodGet, "/v1/models", Protocol{}, models.list)
	s.Handle(http.MethodGet, "/v1/models/{id...}", Protocol{}, models.get)
}

// Protocol gives errors OpenAI's shape.
type Protocol struct{}

type errorDetail struct {
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    *string `json:"code"`
}

// ErrorBody implements api.Protocol.
func (Protocol) ErrorBody(e *api.Error) any {
	detail := errorDetail{
		Message: e.Message, Type: "invalid_request_error", Param: orNull(e.Field), Code: orNull(e.Code),
	}
	if e.Status >= http.StatusInternalServerError {
		detail.Type = "server_error" // the one type that clients retry in mid-stream
	}
	return map[string]errorDetail{"error": detail}
}

func orNull(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
