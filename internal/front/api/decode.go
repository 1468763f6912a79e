package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
	"time"
	"unicode"
)

const (
	// MaxBodyBytes is many times what a full context of text takes.
	MaxBodyBytes = 32 << 20
	// bodyTimeout frees the memory of a request that is never finished.
	bodyTimeout = 2 * time.Minute
)

// Decode reads the request's body, a JSON object, into v and x.Fields. Unknown fields are ignored.
func (x *Exchange) Decode(v any) error {
	tooLarge := &Error{
		Status:  http.StatusRequestEntityTooLarge,
		Message: fmt.Sprintf("the request body is larger than %d MiB", MaxBodyBytes>>20),
	}
	if x.Request.ContentLength > MaxBodyBytes {
		return tooLarge
	}
	if encoding := x.Request.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return &Error{Status: http.StatusUnsupportedMediaType, Message: "compressed request bodies are not supported"}
	}
	// net/http lifts this deadline once the body has been read. Only from then on does it notice a client hanging up.
	_ = http.NewResponseController(x.w).SetReadDeadline(time.Now().Add(bodyTimeout))
	body, err := io.ReadAll(http.MaxBytesReader(x.w, x.Request.Body, MaxBodyBytes))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return tooLarge
	}
	if err != nil {
		return Invalid("", "could not be read: %v", err)
	}
	if !bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) {
		return Invalid("", "must be a JSON object")
	}
	if err := Unmarshal("", body, v); err != nil {
		return err
	}
	x.Fields, err = readFields(body)
	return err
}

// Unmarshal decodes the JSON of one field of a request, and describes a failure in the client's terms.
// The empty field is the whole body.
func Unmarshal(field string, data []byte, v any) error {
	err := json.Unmarshal(data, v)
	if err == nil {
		return nil
	}
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return Invalid(field, "is not valid JSON: %v", err)
	}
	// The path also has the Go names of embedded structs, which mean nothing to a client. Only those have capitals.
	for part := range strings.SplitSeq(mismatch.Field, ".") {
		if part != "" && !strings.ContainsFunc(part, unicode.IsUpper) {
			field = strings.TrimPrefix(field+"."+part, ".")
		}
	}
	return Invalid(field, "holds a JSON %.40s where %s is expected", mismatch.Value, describe(mismatch.Type))
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "an array"
	case reflect.Struct, reflect.Map:
		return "an object"
	case reflect.Float32, reflect.Float64:
		return "a number"
	default:
		return fmt.Sprintf("a %d-bit integer", 8*t.Size())
	}
}
