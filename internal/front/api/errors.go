package api

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"strata/internal/engine"
)

// Error is a failure as a client hears of it. Each Protocol gives it its own shape.
type Error struct {
	Status  int    // the HTTP status
	Code    string // for programs to act on; may be empty
	Field   string // the part of the request at fault; may be empty
	Message string
}

func (e *Error) Error() string { return e.Message }

// Invalid reports a bad field, or with an empty one a bad body. The message is its name, then the formatted text.
func Invalid(field, format string, args ...any) *Error {
	subject := cmp.Or(field, "the request body")
	return &Error{Status: http.StatusBadRequest, Field: field, Message: subject + " " + fmt.Sprintf(format, args...)}
}

// Unsupported reports a well-formed option that we cannot honour, and must not silently ignore.
func Unsupported(field, why string) *Error {
	e := Invalid(field, "is not supported: %s", why)
	e.Code = "unsupported_parameter"
	return e
}

// refusal passes on a fault that another package has put in words for the client.
func refusal(field string, err error) *Error {
	return &Error{Status: http.StatusBadRequest, Field: field, Message: err.Error()}
}

// tooLong has the code and the wording that make coding agents compact their history.
func tooLong(field string, tokens, limit int) *Error {
	return &Error{
		Status: http.StatusBadRequest, Code: "context_length_exceeded", Field: field,
		Message: fmt.Sprintf("prompt is too long: %d tokens > %d maximum", tokens, limit),
	}
}

func unavailable(message string) *Error {
	return &Error{Status: http.StatusServiceUnavailable, Message: message}
}

// asError takes whatever is not known to be the client's fault for ours, which clients retry.
func asError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	if errors.Is(err, engine.ErrStopped) || errors.Is(err, engine.ErrBusy) || errors.Is(err, engine.ErrUnavailable) {
		return unavailable(err.Error())
	}
	return &Error{Status: http.StatusInternalServerError, Message: err.Error()}
}
