package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestTheModelIsToldFromThePrompt(t *testing.T) {
	for words, want := range map[string]string{ // the arguments, and the model that they name
		"":                        "",
		"Why is the sky blue?":    "",
		"Hello":                   "",
		"hi":                      "",
		"天空为什么是蓝色的？":              "",
		"What is 2/3 of 6?|Guess": "",
		"smollm2-135m":            "smollm2-135m",
		"qwen3.8-flash-nxt":       "qwen3.8-flash-nxt",
		"org/repo:Q4_0":           "org/repo:Q4_0",
		"my model.gguf|Hello":     "my model.gguf",
		`D:\my models\big`:        `D:\my models\big`,
		"mistyped|Hello|there":    "mistyped",
	} {
		args := strings.Split(words, "|")
		c := runCommand{First: args[0], Prompt: args[1:]}
		named, prompt := c.arguments(false)
		if named != want || strings.TrimSpace(named+" "+prompt) != strings.Join(args, " ") {
			t.Errorf("%q: got the model %q and the prompt %q", args, named, prompt)
		}
	}
}

func TestDraggedPictures(t *testing.T) {
	plain, spaced := filepath.Join(t.TempDir(), "a.PNG"), filepath.Join(t.TempDir(), "it's 图.jpg")
	for _, path := range []string{plain, spaced} {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		message, rest string
		paths         []string
	}{
		{"What's in " + plain + "?", "What's in ?", []string{plain}},
		{`"` + spaced + `" and ` + plain, "and", []string{spaced, plain}},
		{"What's this: '" + strings.ReplaceAll(spaced, "'", `'\''`) + "' ", "What's this:", []string{spaced}},
		{"这是什么" + plain, "这是什么", []string{plain}},
		{"file:///" + strings.TrimPrefix(filepath.ToSlash(plain), "/"), "", []string{plain}},
		{` Draw "logo.png" in /absent/a.png `, ` Draw "logo.png" in /absent/a.png `, nil},
	} {
		if rest, paths := cutPictures(c.message); rest != c.rest || !slices.Equal(paths, c.paths) {
			t.Errorf("%q: got %q and %q", c.message, rest, paths)
		}
	}
}
