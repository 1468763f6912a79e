package synthetic

import (
	"slices"
	"strings"
	"unicode"

	"strata/internal/files/gguf"
)

const endOfText, endOfTurn = "<|endoftext|>", "<|im_end|>"

// addedTokens end the vocabulary.
var addedTokens = []string{
	"<|vision_start|>", "<|vision_end|>", "<|image_pad|>", endOfText, "<|im_start|>", endOfTurn,
	"<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>",
}

// The types of tokens, as GGUF numbers them.
const (
	normalToken      = 1
	controlToken     = 3
	userDefinedToken = 4
)

// chatTemplate is ChatML with tools, so that an agent's request keeps its length, and with reasoning by default.
const chatTemplate = `
{%- if tools %}
	{{- '<|im_start|>system\nCall a tool with <tool_call>{"name": ..., "arguments": ...}</tool_call>. The tools:' }}
	{%- for tool in tools %}{{ '\n' }}{{ tool | tojson }}{% endfor %}
	{{- '<|im_end|>\n' }}
{%- endif %}
{%- for m in messages %}
	{{- '<|im_start|>' + m.role + '\n' }}
	{%- if m.content %}{{ m.content }}{% endif %}
	{%- if m.tool_calls %}
		{%- for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}
	{%- endif %}
	{{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
	{{- '<|im_start|>assistant\n<think>\n' }}
	{%- if enable_thinking is defined and not enable_thinking %}{{ '\n</think>\n\n' }}{% endif %}
{%- endif %}`

func addedTokenID(vocab int, text string) int {
	return vocab - len(addedTokens) + slices.Index(addedTokens, text)
}

// vocabulary returns the keys of a byte-level BPE. After the bytes come runs of lower-case letters, the shortest first,
// with and without a space before them.
func vocabulary(size int) gguf.Metadata {
	const letters = "abcdefghijklmnopqrstuvwxyz"
	tokens := byteTokens()
	stems := append([]string{tokens[' ']}, strings.Split(letters, "")...)
	var merges []string
	for i := range size - len(tokens) - len(addedTokens) {
		stem, letter := stems[i/len(letters)], string(letters[i%len(letters)])
		word := stem + letter
		tokens = append(tokens, word)
		stems = append(stems, word)
		merges = append(merges, stem+" "+letter)
	}
	types := slices.Repeat([]int32{normalToken}, len(tokens))
	for _, text := range addedTokens {
		if strings.HasPrefix(text, "<|") {
			types = append(types, controlToken)
		} else {
			types = append(types, userDefinedToken)
		}
	}
	return gguf.Metadata{
		"tokenizer.ggml.model":            "gpt2",
		"tokenizer.ggml.pre":              "qwen35",
		"tokenizer.ggml.tokens":           append(tokens, addedTokens...),
		"tokenizer.ggml.token_type":       types,
		"tokenizer.ggml.merges":           merges,
		"tokenizer.ggml.bos_token_id":     uint32(addedTokenID(size, endOfText)),
		"tokenizer.ggml.padding_token_id": uint32(addedTokenID(size, endOfText)),
		"tokenizer.ggml.eos_token_id":     uint32(addedTokenID(size, endOfTurn)),
		"tokenizer.ggml.add_bos_token":    false,
		"tokenizer.chat_template":         chatTemplate,
	}
}

// byteTokens spells the bytes as GPT-2 does: a visible Latin-1 character stands for itself, and the others take the
// characters from U+0100 on.
func byteTokens() []string {
	tokens := make([]string, 256)
	spare := rune(0x100)
	for b := range rune(256) {
		if b != ' ' && unicode.IsPrint(b) {
			tokens[b] = string(b)
		} else {
			tokens[b] = string(spare)
			spare++
		}
	}
	return tokens
}
