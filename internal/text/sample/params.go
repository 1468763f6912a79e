// Package sample chooses the next token from a row of logits.
package sample

// Params are one request's sampling settings. The zero value samples greedily, with no penalty.
type Params struct {
	Temperature float32 // 0 takes the likeliest token
	TopK        int     // 0 keeps every token
	TopP        float32 // 0 or 1 keeps every token
	MinP        float32

	PresencePenalty   float32 // taken off each token already generated
	FrequencyPenalty  float32 // taken off once for each time a token was generated
	RepetitionPenalty float32 // scales tokens of the prompt and the output; 0 or 1 is none
	RepetitionWindow  int     // how many of the latest tokens that looks at; 0 is all

	LogitBias map[int32]float32
	// Seed and a token's position decide its draw, so a resumed sequence goes on as it would have.
	Seed uint64
}

// Logprob is a token and the natural logarithm of its probability under the model's own distribution.
type Logprob struct {
	Token   int32
	Logprob float32
}
