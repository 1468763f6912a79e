package connect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

// askTimeout covers a server that is still opening its model.
const askTimeout = 15 * time.Second

// Ask fills in the model and its context from the running server.
func (s *Server) Ask(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.URL+"/v1/models", nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+s.key())
	response, err := http.DefaultClient.Do(request)
	if cause, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("no server answers at %s (%w); start 'strata serve' first, or give --url", s.URL, cause.Err)
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()

	var reply struct {
		Data []struct {
			ID      string
			Context int `json:"max_model_len"`
		}
		Error struct{ Message string }
	}
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&reply) // what is missing is reported below
	switch {
	case response.StatusCode == http.StatusUnauthorized:
		return fmt.Errorf("the server at %s wants its key; give it with --api-key", s.URL)
	case reply.Error.Message != "":
		return fmt.Errorf("the server at %s says: %.200s", s.URL, reply.Error.Message)
	case len(reply.Data) == 0 || reply.Data[0].Context <= 0:
		return fmt.Errorf("the server at %s does not name a model and its context (status %d); is it strata?",
			s.URL, response.StatusCode)
	}
	s.Model, s.Context = reply.Data[0].ID, reply.Data[0].Context
	return nil
}
