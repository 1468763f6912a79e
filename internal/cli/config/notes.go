package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Note says that a setting was ignored or changed.
type Note struct {
	Text string
	// Warning is set if the answers are not those that the setting asked for.
	Warning bool

	// name is that of an ignored setting. Summarise makes one line of those that have the same Text.
	name string
}

// lostFeatures are what upstream can do to a model's answers and strata can't, with the flags that ask for it.
var lostFeatures = []struct {
	flags *regexp.Regexp
	cause string
}{
	{regexp.MustCompile(`^(loras?|adapters?)(-|$)`), "strata applies no LoRA adapter"},
	{
		regexp.MustCompile(`^(yarn|rope$|rope-scal|rope-freq)`),
		"strata has no YaRN or other RoPE scaling, to take a model beyond its trained context",
	},
	{regexp.MustCompile(`^(control-vector|cvec|experimental-speed-projection)`), "strata applies no control vector"},
	{regexp.MustCompile(`^(embd|native-head|native-dense)-gguf$`), "strata takes no weights from a second model"},
	{regexp.MustCompile(`^no-ple$`), "strata always uses the n-gram table"},
	{regexp.MustCompile(`^eos-ids$`), "answers end at the model's own end tokens"},
	{regexp.MustCompile(`^(chat-template|effort-position)`), "the prompt comes from the model's own template"},
	{
		regexp.MustCompile(`^(reasoning-budget|(min|max)-tokens$|logit-bias$|system-prompt$|anthropic-thinking$)`),
		"only a request can set that",
	},
	{
		regexp.MustCompile(`^(repeat-stop-tokens|reasoning-loop-recovery|reasoning-close-retry)$`),
		"strata does not step in when a model repeats itself or stops early",
	},
}

// offValues leave such a feature unused.
var offValues = []string{"none", "off", "false", "0", "[]", "{}", `""`}

// LostFeature says why strata can't obey a flag that would change the answers. For any other flag it returns "".
func LostFeature(flag string) string {
	for _, feature := range lostFeatures {
		if feature.flags.MatchString(flag) {
			return feature.cause
		}
	}
	return ""
}

// reasons are for those of upstream's flags and keys that leave the answers alone, but that the user may miss.
var reasons = map[string]string{
	"gpu": "Vulkan may number cards otherwise; a discrete one is used, " +
		"and --gpu chooses among those that `strata doctor` lists",
	"layer-split": "strata computes on one GPU",
	"mcp-servers": "tools are the agent's to run",
	"log":         "--log-file keeps a log",
}

const notNeeded = "not needed here"

// ignoring makes the note for one of upstream's settings. It was written as name, and spell writes ours in that way.
func (s Schema) ignoring(name, flag, value string, spell func(string) string) Note {
	if cause := LostFeature(flag); cause != "" {
		if slices.Contains(offValues, strings.ToLower(value)) {
			return Note{name: name, Text: notNeeded}
		}
		return Note{name: name, Text: "the answers will differ from upstream's, since " + cause, Warning: true}
	}
	if suggestion := s.suggest(flag, spell); suggestion != "" && reasons[flag] == "" {
		return Note{name: name, Text: "strata has no such setting" + suggestion}
	}
	return Note{name: name, Text: cmp.Or(reasons[flag], notNeeded)}
}

// Summarise gives one line to all the settings that were ignored for the same cause. Warnings come last, where they
// stay in sight.
func Summarise(notes []Note) []Note {
	var lines, warnings []Note
	names := map[string][]string{}
	for _, n := range notes {
		if n.name != "" && !slices.Contains(names[n.Text], n.name) {
			names[n.Text] = append(names[n.Text], n.name)
		}
	}
	for _, n := range notes {
		line := Note{Text: n.Text, Warning: n.Warning}
		if n.name != "" {
			line.Text = fmt.Sprintf("ignoring %s: %s", strings.Join(names[n.Text], ", "), n.Text)
		}
		switch {
		case slices.Contains(lines, line), slices.Contains(warnings, line):
		case line.Warning:
			warnings = append(warnings, line)
		default:
			lines = append(lines, line)
		}
	}
	return append(lines, warnings...)
}
