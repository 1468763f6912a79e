package api

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"strata/internal/contract"
	"strata/internal/front/generate"
	"strata/internal/front/models"
)

const (
	// CodeContextLength is the code of a prompt that is too long. On hearing it, coding agents compact their history.
	CodeContextLength = "context_length_exceeded"
	// codeFatalRequest is the code of a request that crashes the engine. It is OpenAI's for a prompt that it will never
	// answer, which Codex does not retry even in mid-stream.
	codeFatalRequest = "invalid_prompt"
)

// Error is a failure as a client hears of it. Each Protocol gives it its own shape.
type Error struct {
	Status  int    // the HTTP status
	Code    string // for programs to act on; may be empty
	Field   string // the part of the request at fault; may be empty
	Message string
}

func (e *Error) Error() string { return e.Message }

// Final reports whether sending the request again would fail again.
func (e *Error) Final() bool { return e.Code == CodeContextLength || e.Code == codeFatalRequest }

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

// refusal passes on an error whose message another package has already written for the client.
func refusal(field string, err error) *Error {
	return &Error{Status: http.StatusBadRequest, Field: field, Message: err.Error()}
}

// tooLong has both the code and the opening words that agents go by.
func tooLong(field, why string) *Error {
	message := "prompt is too long: " + why
	return &Error{Status: http.StatusBadRequest, Code: CodeContextLength, Field: field, Message: message}
}

func unavailable(message string) *Error {
	return &Error{Status: http.StatusServiceUnavailable, Message: message}
}

// asError gives an error its status. One that is not known to be the client's fault is a 500, which clients retry.
func asError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	if e, ok := errors.AsType[*generate.RequestError](err); ok {
		return refusal(e.Field, e)
	}
	if e, ok := errors.AsType[*generate.TooLongError](err); ok {
		failure := refusal(e.Field, e)
		failure.Code = CodeContextLength
		return failure
	}
	if errors.Is(err, models.ErrNotLoaded) { // whatever its cause, the request is not at fault
		return unavailable(err.Error())
	}
	if errors.Is(err, contract.ErrContextFull) {
		return tooLong("", err.Error())
	}
	if errors.Is(err, contract.ErrFatalRequest) {
		return &Error{Status: http.StatusBadRequest, Code: codeFatalRequest, Message: err.Error()}
	}
	if errors.Is(err, models.ErrNotHere) {
		return &Error{Status: http.StatusNotFound, Code: "model_not_found", Field: "model", Message: err.Error()}
	}
	for _, temporary := range []error{contract.ErrStopped, contract.ErrBusy, contract.ErrUnavailable} {
		if errors.Is(err, temporary) {
			return unavailable(err.Error())
		}
	}
	return &Error{Status: http.StatusInternalServerError, Message: err.Error()}
}

// RenameField is for a protocol that has another name for the field at fault.
func RenameField(err error, from, to string) error {
	failure := asError(err)
	if failure.Field != from {
		return err
	}
	failure.Field = to
	return failure
}
