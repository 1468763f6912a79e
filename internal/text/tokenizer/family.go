package tokenizer

import (
	"slices"

	"strata/internal/files/gguf"
)

// family is what a value of tokenizer.ggml.pre says about a byte-level vocabulary.
type family struct {
	patterns   []pattern // each cuts the pieces that the one before it left
	nfc        bool      // the text is put in Unicode's composed form first
	wholeWords bool      // a word that is a token is taken as it is, whatever the merges would make of it
	addBOS     bool      // for files that do not say
}

// familyName reads tokenizer.ggml.pre. Early converters, and ollama's for rules that it doesn't know, leave that out
// or write "default". The architecture or Llama 3's own tokens then tell it.
func familyName(meta gguf.Metadata, spellings []string) string {
	name, _ := meta.String(keyPrefix + "pre")
	if name != "" && name != "default" {
		return name
	}
	switch architecture, _ := meta.String("general.architecture"); architecture {
	case "qwen3":
		return "qwen2"
	case "qwen35", "qwen35moe", "qwen4exp":
		return "qwen35"
	}
	if slices.Contains(spellings, "<|start_header_id|>") && slices.Contains(spellings, "<|eot_id|>") {
		return "llama-bpe"
	}
	return name
}

func familyNamed(name string) (family, bool) {
	of := func(patterns ...pattern) []pattern { return patterns }
	llama3 := wordRules{word: letter, digits: 3, trailers: "\r\n"}
	switch name {
	case "qwen35":
		return family{patterns: of(wordRules{word: letter | mark, digits: 1, trailers: "\r\n"}.match), nfc: true}, true
	case "qwen2", "deepseek-r1-qwen":
		return family{patterns: of(wordRules{word: letter, digits: 1, trailers: "\r\n"}.match), nfc: true}, true
	case "kormo", "f2llmv2", "megrez", "stablelm2":
		return family{patterns: of(wordRules{word: letter, digits: 1, trailers: "\r\n"}.match)}, true
	case "llama-bpe", "llama3", "llama-v3", "falcon3", "midm-2.0", "jina-v5-nano":
		return family{patterns: of(llama3.match), wholeWords: true, addBOS: true}, true
	case "smaug-bpe", "dbrx":
		return family{patterns: of(llama3.match)}, true
	case "minicpm5":
		return family{patterns: of(runOf(number, 3), llama3.match), wholeWords: true}, true
	case "seed-coder":
		return family{patterns: of(wordRules{word: letter, digits: 1}.match), nfc: true}, true
	case "tekken", "pixtral":
		rules := wordRules{word: letter, byCase: true, digits: 1, trailers: "\r\n/"}
		return family{patterns: of(rules.match), wholeWords: true, addBOS: true}, true
	case "gpt-4o", "llama4", "kanana2", "talkie":
		rules := wordRules{word: letter, byCase: true, suffixes: true, digits: 3, trailers: "\r\n/"}
		return family{patterns: of(rules.match)}, true
	case "smollm", "starcoder", "refact", "minerva-7b", "exaone":
		return family{patterns: of(runOf(number, 1), matchGPT2)}, true
	case "gpt-2", "default", "", "phi-2", "mellum", "gigachat", "a.x-4.0", "trillion", "granite-docling":
		return family{patterns: of(matchGPT2)}, true
	case "olmo", "mpt":
		return family{patterns: of(matchGPT2), nfc: true}, true
	case "deepseek-coder":
		patterns := of(
			runOf(newline, 1), spacedRunOf(letter), spacedRunOf(punctuation), matchEastAsian, runOf(number, 1))
		return family{patterns: patterns}, true
	}
	return family{}, false
}
