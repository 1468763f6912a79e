package generate

import (
	"cmp"
	"time"

	"strata/internal/contract"
)

// Usage counts the tokens of a request, and the time that they took.
type Usage struct {
	PromptTokens    int
	CachedTokens    int // those of the prompt that did not have to be computed
	GeneratedTokens int
	ReasoningTokens int // among the generated ones

	Drafted, Accepted         int
	ExpertLookups, ExpertHits int64

	FirstToken time.Duration // of the first answer to end
	promptTime time.Duration // up to the first token, with any wait in the queue
	decodeTime time.Duration // from the first token to the last
	decoded    int           // the tokens of decodeTime
}

// PromptSpeed is in tokens a second. It is 0 if the prompt was not read to its end.
func (u Usage) PromptSpeed() float64 { return speed(u.PromptTokens-u.CachedTokens, u.promptTime) }

// DecodeSpeed is in tokens a second, for one answer.
func (u Usage) DecodeSpeed() float64 { return speed(u.decoded, u.decodeTime) }

func speed(tokens int, d time.Duration) float64 {
	if d <= 0 {
		return 0
	}
	return float64(tokens) / d.Seconds()
}

// countToken counts a generated token that arrived some time after the start.
func (u *Usage) countToken(elapsed time.Duration) {
	if u.GeneratedTokens == 0 {
		u.promptTime = elapsed
		u.FirstToken = elapsed
	}
	u.decodeTime = elapsed - u.promptTime
	u.decoded = u.GeneratedTokens
	u.GeneratedTokens++
}

// Add counts another answer. A prompt counts once, however many answers it has.
func (u *Usage) Add(other Usage, samePrompt bool) {
	if !samePrompt {
		u.PromptTokens += other.PromptTokens
		u.CachedTokens += other.CachedTokens
		u.promptTime += other.promptTime
	}
	u.GeneratedTokens += other.GeneratedTokens
	u.ReasoningTokens += other.ReasoningTokens
	u.decodeTime += other.decodeTime
	u.decoded += other.decoded
	u.FirstToken = cmp.Or(u.FirstToken, other.FirstToken)
	u.Drafted += other.Drafted
	u.Accepted += other.Accepted
	u.ExpertLookups += other.ExpertLookups
	u.ExpertHits += other.ExpertHits
}

func (u *Usage) setResult(r contract.Result) {
	u.CachedTokens = r.CachedTokens
	u.Drafted, u.Accepted = r.Drafted, r.Accepted
	u.ExpertLookups, u.ExpertHits = r.ExpertLookups, r.ExpertHits
}
