package generate

import (
	"cmp"
	"fmt"
)

// RequestError is a fault in one field of a request.
type RequestError struct {
	Field string
	// Problem follows the field's name in a sentence. If it is empty, Cause says it all.
	Problem string
	Cause   error
}

func (e *RequestError) Error() string {
	if e.Problem == "" {
		return e.Cause.Error()
	}
	return e.Field + " " + e.Problem
}

func invalid(field, format string, args ...any) error {
	return &RequestError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

// refusal passes on an error whose message another package has already written for the client.
func refusal(field string, cause error) error { return &RequestError{Field: field, Cause: cause} }

// TooLongError is a prompt that does not fit the context.
type TooLongError struct {
	Field       string
	Size, Limit int
	Unit        string // tokens, if empty
	Estimated   bool
}

// Error has the wording that coding agents recognise.
func (e *TooLongError) Error() string {
	text := fmt.Sprintf("prompt is too long: %d %s > %d maximum", e.Size, cmp.Or(e.Unit, "tokens"), e.Limit)
	if e.Estimated {
		text += " (an estimate, from part of its text)"
	}
	return text
}
