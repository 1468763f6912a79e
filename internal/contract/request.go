package contract

import (
	"strata/internal/text/grammar"
	"strata/internal/text/sample"
)

// Request asks for a continuation of a prompt.
type Request struct {
	ID     uint64 // the caller's name for it in Status
	Prompt []int32
	// Pictures are those of the prompt, in order.
	Pictures []Picture
	// Answered is what an earlier engine generated for this request. The answer goes on from there as it would have,
	// and those tokens count towards MaxTokens but are not sent again.
	Answered   []int32
	MaxTokens  int // clamped to the room left in the context; 0 only reads the prompt
	Sampling   sample.Params
	StopTokens []int32 // each ends the answer, and is its last token
	Constraint *grammar.Spec
	// Marks are lengths of the prompt at which other conversations' prompts are likely to part from it. The end of its
	// first turn, which a stop token shows, is taken as one anyway.
	Marks []int
	// Admitted says that the client's request already has its place, so a full queue does not refuse this.
	Admitted bool

	Logprobs       bool // report each token's log-probability
	TopLogprobs    int  // and this many likeliest alternatives
	PromptLogprobs bool // and do so for the prompt, from its second token on, unless some tokens are Answered
}

// Picture is what a run of a prompt's pad tokens stands for. It has one pad for each cell of its grid, row by row.
type Picture struct {
	At           int // the index of its first pad in the prompt
	Across, Down int // its grid
	// File is the picture as the client sent it, and is known to decode. The engine decodes it only if no saved prefix
	// covers it.
	File []byte
	// Digest is the SHA-256 of File.
	Digest [32]byte
}

// Tokens is the number of the picture's pads.
func (p Picture) Tokens() int { return p.Across * p.Down }

// HeldPictureTokens is how many tokens' embeddings the engine keeps, if a picture has at most so many: those of 8
// pictures, or of fewer where they are larger than by default.
func HeldPictureTokens(most int) int { return max(8*min(most, defaultPictureTokens), most) }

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
	// Drafted tokens were drafted for the answer, and Accepted ones were right.
	Drafted, Accepted int
	// ExpertLookups and ExpertHits, those found in VRAM, cover the steps that the request took part in.
	ExpertLookups, ExpertHits int64
}
