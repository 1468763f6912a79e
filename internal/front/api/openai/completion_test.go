package openai_test

import (
	"strings"
	"testing"

	"strata/internal/front/api/apitest"
)

// In the fixture's vocabulary, id 0 is "!", the digits from 0 are the ids from 15, and "ñ" is 127 and 109.
func TestCompletions(t *testing.T) {
	for name, c := range map[string]struct{ script, fields, want string }{
		"text": {
			" a <think>\n", `"prompt":"x"`,
			`[{"index":0,"text":" a <think>\n","logprobs":null,"finish_reason":"stop"}]`,
		},
		"default limit": {
			strings.Repeat("1", 20), `"prompt":"x"`, `[{"text":"1111111111111111","finish_reason":"length"}]`,
		},
		"stop string": {"12345", `"prompt":"x","stop":["34"]`, `[{"text":"12","finish_reason":"stop"}]`},
		"almost a stop": {
			"123", `"prompt":"x","stop":["34"],"max_tokens":3`, `[{"text":"123","finish_reason":"length"}]`,
		},
		"ignore_eos": {
			"12", `"prompt":"x","ignore_eos":true,"max_tokens":5`, `[{"text":"12","finish_reason":"length"}]`,
		},
		"token ids": {
			"1ñ", `"prompt":[17,18.0],"max_tokens":3,"return_token_ids":true`,
			`[{"text":"1ñ","token_ids":[16,127,109],"prompt_token_ids":[17,18]}]`,
		},
		"many prompts": {
			"1", `"prompt":[ "a",[17] ],"n":2,"echo":true`,
			`[{"index":0,"text":"a1"},{"index":1,"text":"a1"},{"index":2,"text":"21"},{"index":3,"text":"21"}]`,
		},
		"logprobs": {
			"12", `"prompt":"x","max_tokens":2,"logprobs":1`,
			`[{"logprobs":{"tokens":["1","2"],"token_logprobs":[-0.5,-0.5],"text_offset":[0,1],
				"top_logprobs":[{"!":-1,"1":-0.5},{"!":-1,"2":-0.5}]}}]`,
		},
		"echo": {
			"1", `"prompt":"3ñ","max_tokens":1,"logprobs":0,"echo":true`,
			`[{"text":"3ñ1","logprobs":{"tokens":["3","bytes:\\xc3","bytes:\\xb1","1"],
				"token_logprobs":[null,-0.5,-0.5,-0.5],"text_offset":[0,1,2,2]}}]`,
		},
		"scoring": {
			"1", `"prompt":[17,18],"max_tokens":0,"logprobs":0,"echo":true`,
			`[{"text":"23","finish_reason":"length",
				"logprobs":{"tokens":["2","3"],"token_logprobs":[null,-0.5],"top_logprobs":[null,{"3":-0.5}]}}]`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			start(t, apitest.Script{Text: c.script}).wantChoices(c.want, textRoute, c.fields)
		})
	}
}

func TestCompletionsHaveNoPenaltyUnasked(t *testing.T) {
	f := startWith(t, apitest.Script{}, map[string]any{"general.sampling.penalty_repeat": float32(1.25)})
	apitest.MatchJSON(t, f.whole(textRoute, `"prompt":"x"`), `{"object":"text_completion"}`)
	p := f.lastRequest().Sampling
	if p.PresencePenalty != 0 || p.FrequencyPenalty != 0 || p.RepetitionPenalty != 0 && p.RepetitionPenalty != 1 {
		t.Errorf("the engine got %+v", p)
	}
}

func TestEchoDoesNotCountAnAddedBOS(t *testing.T) {
	f := startWith(t, apitest.Script{}, map[string]any{"tokenizer.ggml.add_bos_token": true})
	f.wantChoices(`[{"text":"12","logprobs":{"token_logprobs":[null,-0.5,-0.5],"text_offset":[0,0,1]}}]`,
		textRoute, `"prompt":"12","max_tokens":0,"logprobs":0,"echo":true`)
	f.wantChoices(`[{"prompt_token_ids":[16,17]}]`,
		textRoute, `"prompt":"12","add_special_tokens":false,"return_token_ids":true`)
}
