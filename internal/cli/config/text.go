package config

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var errEncoding = errors.New("the text is neither UTF-8 nor UTF-16 with a byte order mark; save it again as UTF-8")

// toUTF8 decodes what Notepad and PowerShell save.
func toUTF8(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || bytes.Contains(text, []byte{0}) {
		return nil, errEncoding
	}
	if utf8.Valid(text) {
		return text, nil
	}
	if text, ok := fromCodePage(text); ok {
		return text, nil
	}
	return nil, errEncoding
}

const backslashHint = `write each \ of a path as \\ or /`

var errorLine = regexp.MustCompile(`^hujson: line (\d+), column \d+: `)

// parseObject reads a JSON object, which may have comments and trailing commas.
func parseObject(data []byte) (*hujson.Object, error) {
	text, err := toUTF8(data)
	if err != nil {
		return nil, err
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return new(hujson.Object), nil
	}
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	value, err := hujson.Parse(append(text, '\n')) // a last comment needs its end
	if err != nil {
		return nil, explainSyntax(err, string(text))
	}
	object, ok := value.Value.(*hujson.Object)
	if !ok {
		return nil, errors.New(`settings go in one JSON object, as in {"port": 8080}`)
	}
	return object, nil
}

// explainSyntax leaves out the text that the parser quotes, since that may be the API key.
func explainSyntax(err error, text string) error {
	match := errorLine.FindStringSubmatch(err.Error())
	if match == nil {
		return errors.New("this is not JSON")
	}
	number, _ := strconv.Atoi(match[1])
	lines := strings.Split(text, "\n")
	line := lines[min(number, len(lines))-1]
	cause, _, quotes := strings.Cut(strings.TrimPrefix(err.Error(), match[0]), "invalid literal")
	switch {
	case strings.ContainsAny(line, "“”"):
		cause = `JSON needs straight quotes ("), not curly ones`
	case quotes && strings.Contains(strings.ReplaceAll(line, `\\`, ""), `\`):
		cause = backslashHint
	case quotes:
		cause = `this is not JSON: keys and text go in double quotes, as in {"kv": "int8"}`
	}
	return fmt.Errorf("line %d: %s", min(number, len(lines)), cause)
}
