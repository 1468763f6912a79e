package api

import (
	"cmp"
	"fmt"
	"time"

	"strata/internal/engine"
)

// Usage counts the tokens of a request, and the time that they took.
type Usage struct {
	PromptTokens    int
	CachedTokens    int // those of the prompt that did not have to be computed
	GeneratedTokens int
	ReasoningTokens int // among the generated ones

	drafted, accepted         int
	expertLookups, expertHits int64

	firstToken time.Duration // of the first answer to end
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

// generated counts a token that arrived some time after the start.
func (u *Usage) generated(elapsed time.Duration) {
	if u.GeneratedTokens == 0 {
		u.promptTime, u.firstToken = elapsed, elapsed
	}
	u.decodeTime, u.decoded = elapsed-u.promptTime, u.GeneratedTokens
	u.GeneratedTokens++
}

// add counts another answer. A prompt counts once, however many answers it has.
func (u *Usage) add(other Usage, samePrompt bool) {
	if !samePrompt {
		u.PromptTokens += other.PromptTokens
		u.CachedTokens += other.CachedTokens
		u.promptTime += other.promptTime
	}
	u.GeneratedTokens += other.GeneratedTokens
	u.ReasoningTokens += other.ReasoningTokens
	u.decodeTime += other.decodeTime
	u.decoded += other.decoded
	u.firstToken = cmp.Or(u.firstToken, other.firstToken)
	u.drafted += other.drafted
	u.accepted += other.accepted
	u.expertLookups += other.expertLookups
	u.expertHits += other.expertHits
}

func (u *Usage) take(r engine.Result) {
	u.CachedTokens, u.drafted, u.accepted, u.expertLookups, u.expertHits = r.CachedTokens, r.Drafted, r.Accepted, r.ExpertLookups, r.ExpertHits
}

func (u Usage) logAttrs(device string) []any {
	attrs := []any{
		"prompt", u.PromptTokens, "cached", u.CachedTokens, "generated", u.GeneratedTokens,
		"prompt_tok/s", fmt.Sprintf("%.1f", u.PromptSpeed()), "decode_tok/s", fmt.Sprintf("%.1f", u.DecodeSpeed()),
	}
	if u.drafted > 0 {
		attrs = append(attrs, "drafts_accepted", fmt.Sprintf("%d/%d", u.accepted, u.drafted))
	}
	if u.expertLookups > 0 && onGPU(device) {
		attrs = append(attrs, "expert_hits", fmt.Sprintf("%.1f%%", 100*float64(u.expertHits)/float64(u.expertLookups)))
	}
	return attrs
}
