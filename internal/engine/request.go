package engine

import (
	"errors"

	"strata/internal/sample"
)

// Requests, tokens and results are plain data, so that they can cross a pipe between processes.

// Request asks for a continuation of a prompt.
type Request struct {
	Prompt     []int32
	MaxTokens  int // clamped to the room left in the context; 0 only reads the prompt
	Sampling   sample.Params
	StopTokens []int32 // each ends the answer, and is its last token

	Logprobs       bool // report each token's log-probability
	TopLogprobs    int  // and this many likeliest alternatives
	PromptLogprobs bool // and do so for the prompt, from its second token on
}

// Token is one token of an answer, or of a prompt whose log-probabilities were asked for.
type Token struct {
	ID       int32
	InPrompt bool
	Logprob  float32
	Top      []sample.Logprob // likeliest first
}

// Result tells how a request ended.
type Result struct {
	Stopped      bool // by a stop token, rather than by MaxTokens or the end of the context
	CachedTokens int  // prompt tokens that did not have to be computed
}

// ErrStopped ends the requests that are in flight when the engine shuts down.
var ErrStopped = errors.New("the engine is shutting down")

// Status is a snapshot of the engine.
type Status struct {
	Device string // begins with the back end's name
	Ready  bool   // the weights are loaded

	LoadedBytes, WeightBytes int64
	Running, Queued          int // requests

	// Totals since the start.
	PromptTokens, CachedTokens, GeneratedTokens int64
	ExpertLookups                               int64
}
