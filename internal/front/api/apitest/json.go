package apitest

import (
	"encoding/json"
	"slices"
	"testing"
)

// MatchJSON fails the test unless got has everything that want has. An object in got may have further
// keys; arrays must be of the same length.
func MatchJSON(tb testing.TB, got, want string) {
	tb.Helper()
	if !matches(Decode[any](tb, got), Decode[any](tb, want)) {
		tb.Errorf("got  %s\nwant %s", got, want)
	}
}

// Decode parses JSON, or fails the test.
func Decode[T any](tb testing.TB, text string) (value T) {
	tb.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		tb.Fatalf("%v in %s", err, text)
	}
	return value
}

func matches(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		object, ok := got.(map[string]any)
		for key, value := range want {
			field, present := object[key]
			ok = ok && present && matches(field, value)
		}
		return ok
	case []any:
		array, ok := got.([]any)
		return ok && slices.EqualFunc(array, want, matches)
	default:
		return got == want
	}
}
