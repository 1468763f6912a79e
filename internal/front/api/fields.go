package api

import (
	"encoding/json"
	"fmt"
)

// maxItems is more messages than fit in any model's context.
// It bounds the time spent on a request that cannot be served.
const maxItems = 1 << 16

// ReadEach decodes the items of an array one by one, so that an error can give the index.
func ReadEach[Wire any](field string, items []json.RawMessage, read func(field string, item Wire) error) error {
	if len(items) > maxItems {
		return Invalid(field, "has %d items; the limit is %d", len(items), maxItems)
	}
	for i, raw := range items {
		field := fmt.Sprintf("%s[%d]", field, i)
		var item Wire
		if err := Unmarshal(field, raw, &item); err != nil {
			return err
		}
		if err := read(field, item); err != nil {
			return err
		}
	}
	return nil
}

// ReadContent reads a field that may be absent, a string or an array of parts. A string is read as the one part that
// asPart makes of it, so that the two forms give the same prompt.
func ReadContent[Wire any](
	field string, raw json.RawMessage, asPart func(text string) Wire, read func(field string, part Wire) error,
) error {
	var text string
	var parts []json.RawMessage
	switch Kind(raw) {
	case JSONNull:
		return nil
	case JSONString:
		if err := Unmarshal(field, raw, &text); err != nil {
			return err
		}
		return read(field, asPart(text))
	case JSONArray:
		if err := Unmarshal(field, raw, &parts); err != nil {
			return err
		}
		return ReadEach(field, parts, read)
	}
	return Invalid(field, "must be a string or an array")
}

// ReadObject returns a field that must be an object, such as a schema, or nil if it is absent.
func ReadObject(field string, raw json.RawMessage) (json.RawMessage, error) {
	switch Kind(raw) {
	case JSONNull:
		return nil, nil
	case JSONObject:
		return raw, nil
	}
	return nil, Invalid(field, "must be an object")
}

// ReadArguments returns the text of an earlier call's arguments, which clients send as JSON or as a string of it.
func ReadArguments(raw json.RawMessage) (text string) {
	if json.Unmarshal(raw, &text) != nil {
		return string(raw)
	}
	return text
}

// The kinds of JSON value that fields with several forms tell apart, by their first byte.
const (
	JSONNull   = 'n' // or absent
	JSONString = '"'
	JSONArray  = '['
	JSONObject = '{'
)

// Kind returns the kind of a field's value.
func Kind(raw json.RawMessage) byte {
	if len(raw) == 0 {
		return JSONNull
	}
	return raw[0]
}

// CheckAtLeast reports a number that is given, and too small.
func CheckAtLeast(field string, n *int, least int) error {
	if n != nil && *n < least {
		return Invalid(field, "must be at least %d, not %d", least, *n)
	}
	return nil
}
