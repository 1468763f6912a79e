package convert

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const stepSeparator = "; "

// step is a normalizer, pre-tokenizer or post-processor in tokenizer.json, or a sequence of them.
type step struct {
	Type          string  `json:"type"`
	Normalizers   []*step `json:"normalizers"`
	PreTokenizers []*step `json:"pretokenizers"`
	Processors    []*step `json:"processors"`

	Pattern     struct{ Regex, String string } `json:"pattern"`
	Behavior    string                         `json:"behavior"`
	Invert      bool                           `json:"invert"`
	Content     string                         `json:"content"`
	Prepend     string                         `json:"prepend"`
	Replacement string                         `json:"replacement"`
	Scheme      string                         `json:"prepend_scheme"`
	PrefixSpace bool                           `json:"add_prefix_space"`
	Individual  bool                           `json:"individual_digits"`
	// Absent means true for both of these.
	UseRegex *bool `json:"use_regex"`
	Split    *bool `json:"split"`

	Single []struct {
		Special *struct {
			Text string `json:"id"`
		} `json:"SpecialToken"`
	} `json:"single"`
}

// flatten returns the steps in the order that they run. A nil step has none.
func (s *step) flatten() (steps []*step) {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return []*step{s}
	}
	for _, inner := range slices.Concat(s.Normalizers, s.PreTokenizers, s.Processors) {
		steps = append(steps, inner.flatten()...)
	}
	return steps
}

// String spells out all that the steps do to text, so that equal strings mean equal behaviour.
func (s *step) String() string {
	var names []string
	for _, one := range s.flatten() {
		name := one.Type
		if details := one.details(); len(details) > 0 {
			name += "(" + strings.Join(details, ", ") + ")"
		}
		names = append(names, name)
	}
	return strings.Join(names, stepSeparator)
}

func (s *step) details() (details []string) {
	note := func(applies bool, detail string) {
		if applies {
			details = append(details, detail)
		}
	}
	switch s.Type {
	case "Split":
		note(true, s.Pattern.Regex+s.Pattern.String)
		// Keeping only the matches is isolating them, for the patterns that match all text.
		note(s.Behavior != "Isolated" && (s.Behavior != "Removed" || !s.Invert), s.Behavior)
	case "ByteLevel":
		note(s.UseRegex == nil || *s.UseRegex, "use_regex")
		note(s.PrefixSpace, "add_prefix_space")
	case "Digits":
		note(s.Individual, "individual_digits")
	case "Prepend":
		note(true, s.Prepend)
	case "Replace":
		note(true, cmp.Or(s.Pattern.String, s.Pattern.Regex)+"→ "+s.Content)
	case "Metaspace":
		note(true, s.Replacement)
		note(true, cmp.Or(s.Scheme, "always"))
		note(s.Split == nil || *s.Split, "split")
	}
	return details
}

// The parts of the patterns that cut text into words.
const (
	contractions = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	wordLead     = `[^\r\n\p{L}\p{N}]?`
	symbols      = ` ?[^\s\p{L}\p{N}]+`
	spaces       = `\s*[\r\n]+|\s+(?!\S)|\s+`
	upper        = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lower        = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	lowerWord    = wordLead + upper + `*` + lower + `+`
	upperWord    = wordLead + upper + `+` + lower + `*`
)

func splitBy(alternatives ...string) string {
	return "Split(" + strings.Join(alternatives, "|") + ")" + stepSeparator + "ByteLevel"
}

// preTokenizers maps a pre-tokenizer, as step.String spells it, to two values of tokenizer.ggml.pre: the first without
// ignore_merges, the second with it. GGUF has no name for the combinations that are left empty.
var preTokenizers = map[string][2]string{
	"ByteLevel(use_regex)": {"gpt-2"},
	"Digits(individual_digits)" + stepSeparator + "ByteLevel(use_regex)": {"smollm"},

	splitBy(contractions, wordLead+`\p{L}+`, `\p{N}{1,3}`, symbols+`[\r\n]*`, spaces): {"smaug-bpe", "llama-bpe"},
	splitBy(contractions, wordLead+`\p{L}+`, `\p{N}`, symbols+`[\r\n]*`, spaces):      {"qwen2"},

	splitBy(contractions, wordLead+`[\p{L}\p{M}]+`, `\p{N}`, ` ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*`, spaces): {"qwen35"},

	splitBy(lowerWord, upperWord, `\p{N}`, symbols+`[\r\n/]*`, spaces): {"", "tekken"},

	splitBy(lowerWord+contractions+`?`, upperWord+contractions+`?`,
		`\p{N}{1,3}`, symbols+`[\r\n/]*`, spaces): {"gpt-4o"},
}

func preTokenizerName(s *step, ignoreMerges bool) (string, error) {
	names, ok := preTokenizers[s.String()]
	if !ok {
		return "", fmt.Errorf("pre-tokenizer %#.300q is not supported", s)
	}
	name := names[0]
	if ignoreMerges {
		name = names[1]
	}
	if name == "" {
		return "", fmt.Errorf("pre-tokenizer %s is not supported with ignore_merges set to %t",
			names[0]+names[1], ignoreMerges)
	}
	return name, nil
}
