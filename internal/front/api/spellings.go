package api

import (
	"encoding/json"
	"slices"
	"strconv"
)

// This file lists the fields that clients of llama.cpp, ollama, LM Studio, koboldcpp and vLLM add to a request. Clients
// borrow them from one API for another, so every route takes them all. A field that is in neither table, and that the
// route does not read itself, is ignored.

// spellings has the other names of each setting. The first of its names that a request gives is the one that counts.
var spellings = map[string][]string{
	"max_completion_tokens": {
		"max_tokens", "max_output_tokens", "n_predict", "num_predict", "max_length", "max_new_tokens",
	},
	"n":        {"n_cmpl"},
	"logprobs": {"n_probs"},

	"temperature":        nil,
	"top_k":              nil,
	"top_p":              nil,
	"min_p":              nil,
	"presence_penalty":   nil,
	"frequency_penalty":  nil,
	"repetition_penalty": {"repeat_penalty", "rep_pen"},
	"repeat_last_n":      {"rep_pen_range"},
	"seed":               {"sampler_seed"},
	"logit_bias":         nil,
	"custom_token_bans":  nil,
	"ban_eos_token":      {"use_default_badwordsids"},

	"stop":                       {"stop_sequences", "stop_sequence", "stopping_strings"},
	"n_indent":                   nil,
	"t_max_predict_ms":           nil,
	"stop_token_ids":             nil,
	"ignore_eos":                 {"bypass_eos"},
	"include_stop_str_in_output": nil,
	"trim_stop":                  nil,
	"skip_special_tokens":        nil,
	"render_special":             nil,
	"add_special_tokens":         {"add_bos_token"},
	"truncate_prompt_tokens":     nil,

	"response_format":    nil,
	"json_schema":        {"guided_json"},
	"structured_outputs": nil,
	"format":             nil,

	"thinking":         {"enable_thinking", "think"},
	"reasoning":        nil,
	"reasoning_effort": nil,
	"thinking_token_budget": {
		"thinking_budget", "thinking_budget_tokens", "reasoning_budget_tokens", "reasoning_budget",
	},
	"include_reasoning":       nil,
	"chat_template_kwargs":    nil,
	"documents":               nil,
	"continue_final_message":  nil,
	"add_generation_prompt":   nil,
	"continue_assistant_turn": nil,
}

// unhonoured is a group of fields that would change the answer in a way that we can't.
type unhonoured struct {
	names  []string
	asks   func(value json.RawMessage) bool // false for a neutral value, which front ends send with every request
	advice string
}

const (
	useSchema   = "an answer can be held only to a JSON schema"
	useSamplers = "sampling has only temperature, top_k, top_p, min_p and the penalties"
)

var refusals = []unhonoured{
	{
		[]string{"grammar", "grammar_string", "guided_grammar", "guided_regex", "guided_choice", "structural_tag"},
		isFilled, useSchema,
	},
	{[]string{"typical_p", "typical", "tfs_z", "tfs"}, isFraction, useSamplers + "; send 1"},
	{
		[]string{
			"mirostat", "mirostat_mode", "dry_multiplier", "xtc_probability", "top_a", "top_n_sigma", "nsigma",
			"dynatemp_range", "smoothing_factor", "adaptive_target", "epsilon_cutoff", "eta_cutoff",
			"no_repeat_ngram_size",
		},
		above(0), useSamplers + "; send 0",
	},
	{[]string{"min_keep", "num_beams", "guidance_scale"}, above(1), useSamplers + "; send 1"},
	{[]string{"rep_pen_slope"}, isSlope, "the repetition penalty is the same for every token; send 1"},
	{[]string{"use_beam_search", "repetition_detection", "watermarking"}, isFilled, useSamplers},
	{[]string{"bad_words", "banned_tokens", "banned_strings", "allowed_token_ids"}, isFilled, "use logit_bias"},
	{[]string{"min_tokens"}, above(0), "use ignore_eos with a token limit"},
	{[]string{"prompt_logprobs"}, above(0), "use echo and logprobs in /v1/completions"},
	{[]string{"post_sampling_probs"}, isFilled, "log-probabilities are the model's own, before sampling"},
	{[]string{"chat_template"}, isText, "the model's own template is always used"},
	{[]string{"reasoning_budget_message"}, isText, "a spent budget closes the reasoning with no message"},
	{[]string{"memory"}, isText, "put the text in the prompt"},
	{[]string{"prompt_embeds"}, isFilled, "a prompt is text or token ids"},
	{[]string{"images"}, isFilled, "a picture goes in a message's content, as an image_url part"},
	{[]string{"lora"}, scalesAnAdapter, "the server loads no adapters"},
}

// idle tells, for some fields of refusals, whether the rest of the request leaves the field with no effect.
var idle = map[string]func(*Fields) bool{
	"xtc_probability": func(f *Fields) bool { return above(0.5)(f.values["xtc_threshold"].raw) },
	"rep_pen_slope":   func(f *Fields) bool { return !above(1)(f.first("repetition_penalty").raw) },
	"min_tokens":      func(f *Fields) bool { return f.is("ignore_eos", true) && f.first("stop").raw == nil },

	"reasoning_budget_message": func(f *Fields) bool { return f.orOff("thinking_token_budget") == 0 },
}

// fieldNames has every name in the tables.
var fieldNames = func() map[string]bool {
	names := []string{"xtc_threshold", "options"}
	for name, others := range spellings {
		names = append(append(names, name), others...)
	}
	for _, group := range refusals {
		names = append(names, group.names...)
	}
	set := map[string]bool{}
	for _, name := range names {
		set[name] = true
	}
	return set
}()

// refuse reports the first field that asks for what we can't do.
func (f *Fields) refuse() error {
	for _, group := range refusals {
		for _, name := range group.names {
			v, given := f.values[name]
			isIdle, mayIdle := idle[name]
			if given && group.asks(v.raw) && (!mayIdle || !isIdle(f)) {
				return Unsupported(v.name, group.advice)
			}
		}
	}
	return nil
}

func above(limit float64) func(json.RawMessage) bool {
	return func(value json.RawMessage) bool {
		n, err := strconv.ParseFloat(string(value), 64)
		return err == nil && n > limit
	}
}

// isFraction is for settings that are off at 1. Clients that can't leave a field out send 0.
func isFraction(value json.RawMessage) bool {
	n, err := strconv.ParseFloat(string(value), 64)
	return err == nil && 0 < n && n < 1
}

func isSlope(value json.RawMessage) bool { return isFraction(value) || above(1)(value) }

func isFilled(value json.RawMessage) bool { return !isEmpty(value) && string(value) != "false" }

func isText(value json.RawMessage) bool { return Kind(value) == JSONString && !isEmpty(value) }

func scalesAnAdapter(value json.RawMessage) bool {
	var adapters []struct{ Scale float64 }
	_ = json.Unmarshal(value, &adapters) // any other form names no adapter
	return slices.ContainsFunc(adapters, func(a struct{ Scale float64 }) bool { return a.Scale != 0 })
}
