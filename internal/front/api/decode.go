package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode"
)

// Decode reads the request's body, a JSON object, into v and x.Fields. Unknown fields are ignored.
func (x *Exchange) Decode(v any) error {
	body, err := x.readBody()
	if err != nil {
		return err
	}
	if err := Unmarshal("", body, v); err != nil {
		return err
	}
	x.Fields = readFields(body)
	return nil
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
