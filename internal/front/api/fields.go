package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"strconv"

	"strata/internal/text/jsonsize"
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
		for part := range jsonsize.Members(raw) { // far quicker than decoding, for parts that hold pictures
			parts = append(parts, bytes.TrimSpace(part.Text))
		}
		return ReadEach(field, parts, read)
	}
	return Invalid(field, "must be a string or an array")
}

// ReadObject returns a field that must be an object, such as a schema, or nil if it is absent.
func ReadObject(field string, raw json.RawMessage) (json.RawMessage, error) {
	switch {
	case isAbsent(raw):
		return nil, nil
	case Kind(raw) == JSONObject:
		return raw, nil
	}
	return nil, Invalid(field, "must be an object")
}

// ReadOptional decodes a field, or leaves v as it is if the field is absent.
func ReadOptional(field string, raw json.RawMessage, v any) error {
	if isAbsent(raw) {
		return nil
	}
	return Unmarshal(field, raw, v)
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

// isAbsent also holds for an empty list, which is how PHP and Lua write an empty map.
func isAbsent(raw json.RawMessage) bool {
	return Kind(raw) == JSONNull || Kind(raw) == JSONArray && isEmpty(raw)
}

// isEmpty reports whether a value is null, or a string, list or object with nothing but white space in it.
func isEmpty(raw json.RawMessage) bool {
	switch Kind(raw) {
	case JSONString, JSONArray, JSONObject:
		return len(bytes.TrimSpace(raw[1:len(raw)-1])) == 0
	}
	return Kind(raw) == JSONNull
}

// Int is a whole number, which a client may write as a float. One beyond the range of int is the nearest within it.
type Int int

// UnmarshalJSON implements json.Unmarshaler.
func (n *Int) UnmarshalJSON(data []byte) error {
	if exact, err := strconv.Atoi(string(data)); err == nil {
		*n = Int(exact)
		return nil
	}
	var number float64
	err := json.Unmarshal(data, &number)
	switch {
	case err != nil || number != math.Trunc(number):
		return json.Unmarshal(data, (*int)(n)) // for its error
	case number >= math.MaxInt:
		*n = math.MaxInt
	default:
		*n = Int(max(number, math.MinInt))
	}
	return nil
}

// Token returns the number as a token id. One that does not fit stays outside every vocabulary.
func (n Int) Token() int32 { return int32(min(max(n, math.MinInt32), math.MaxInt32)) }

// ReadTokens reads an array of token ids.
func ReadTokens(field string, raw json.RawMessage) (tokens []int32, err error) {
	if bytes.Contains(raw, []byte("null")) { // it would be decoded as token 0
		return nil, Invalid(field, "holds null where a token id is expected")
	}
	var ids []Int
	err = ReadOptional(field, raw, &ids)
	for _, id := range ids {
		if Int(id.Token()) != id {
			return nil, Invalid(field, "holds %d, which is not a token id", id)
		}
		tokens = append(tokens, id.Token())
	}
	return tokens, err
}
