package api

import (
	"bytes"
	"fmt"
	"slices"

	"strata/internal/front/generate"
	"strata/internal/text/jsonsize"
)

// Decoding passes over a body many times, and may take a hundred times its size. So a body is measured first.

// maxValues is more JSON values than any context has tokens.
const maxValues = 1 << 20

var (
	// promptFields are those that a protocol turns into tokens. It must not keep them while the answer is generated.
	promptFields = []string{"messages", "system", "input", "prompt"}
	// textKeys hold most of a prompt's text, and never a picture.
	textKeys = []string{"content", "text", "arguments", "output", "system", "input", "prompt"}
)

func isAmong(names []string, key []byte) bool {
	return slices.ContainsFunc(names, func(name string) bool { return name == string(key) })
}

// measure refuses a body with too many values or too much text, and notes the size of its promptFields.
func (x *Exchange) measure(body []byte) error {
	values := 0
	for member := range jsonsize.Members(body) {
		inPrompt := isAmong(promptFields, member.Key)
		values += member.Values
		x.wantsStream = x.wantsStream || asksForStream(member)
		switch {
		case inPrompt && member.Values > maxValues:
			why := fmt.Sprintf("%s holds %d JSON values; the limit is %d", member.Key, member.Values, maxValues)
			return tooLong(string(member.Key), why)
		case values > maxValues:
			return Invalid("", "passes the limit of %d JSON values in its field %.40q", maxValues, member.Key)
		case inPrompt:
			x.promptBytes += len(member.Text)
			if err := x.measureText(member); err != nil {
				return err
			}
		}
	}
	return nil
}

// measureText refuses a field that clearly has too much text. Whatever it lets by is counted again once it is decoded.
func (x *Exchange) measureText(field jsonsize.Member) error {
	if len(field.Text) <= generate.MaxTextBytes {
		return nil
	}
	const longestEscape = len(`\u0000`)
	var spelled, escapes int
	var longest []byte
	for key, text := range jsonsize.Strings(field.Text) {
		if isAmong(textKeys, key) {
			spelled += len(text)
			escapes += bytes.Count(text, []byte(`\`))
			if len(text) > len(longest) {
				longest = text
			}
		}
	}
	if spelled-escapes*(longestEscape-1) <= generate.MaxTextBytes {
		return nil
	}
	m, err := x.currentModel()
	if err != nil {
		return err
	}
	return m.TooMuchText(string(field.Key), spelled, string(longest[:min(len(longest), pieceBytes)]))
}
