package template

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
)

func render(source string, vars Vars) (string, error) {
	compiled, err := Compile(source)
	if err != nil {
		return "", err
	}
	return compiled.Render(vars)
}

// The snippets come from tools/reference/chat_cases.py.
func TestSnippetsMatchTransformers(t *testing.T) {
	data, err := os.ReadFile("testdata/snippets.json")
	if err != nil {
		t.Fatal(err)
	}
	var reference struct {
		V     json.RawMessage
		Cases []struct{ Source, Text string }
	}
	if err := json.Unmarshal(data, &reference); err != nil {
		t.Fatal(err)
	}
	v, err := ParseJSON(string(reference.V))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range reference.Cases {
		if got, err := render(c.Source, Vars{"v": v}); err != nil || got != c.Text {
			t.Errorf("%q (error %v)\n got %q\nwant %q", c.Source, err, got, c.Text)
		}
	}
}

func TestFaultsAreErrors(t *testing.T) {
	deep, err := ParseJSON(strings.Repeat("[", 2000) + strings.Repeat("]", 2000))
	if err != nil {
		t.Fatal(err)
	}
	for source, want := range map[string]string{
		"{{ raise_exception('No ' ~ 1) }}":                "No 1",
		"{{ 'a' * -1 }}":                                  "negative",
		"{% if true %}":                                   "unclosed",
		"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}": "nested too deeply",
		"{{ a b }}":                                       `unexpected "b"`,
		"{{ 1 is prime }}":                                "unknown test",
		"a {{ b":                                          "unclosed",
		"{{ deep | tojson(indent=4) }}":                   "nested too deeply",
	} {
		if _, err := render(source, Vars{"deep": deep}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives error %v, want one with %q", source, err, want)
		}
	}
}
