// Package draft proposes an answer's next tokens, and decides how many of these drafts are worth verifying. The model
// samples every position as it would have without them, so nothing here can change an answer.
package draft

import "math/bits"

const (
	// acceptanceDecay is the share of past outcomes kept at each new one.
	acceptanceDecay = 0.97
	// priorWeight is how many outcomes a first estimate counts for.
	priorWeight = 3
	// margin is the factor by which a draft's gain must exceed its cost, since both are estimates.
	margin = 1.15
	// retryAfter steps without it, the draft layer is tried again: the text may have become easier to predict.
	retryAfter = 48

	// layerPrior is a first estimate of the draft layer's acceptance rate.
	layerPrior = 0.75
	// confidenceClasses divide up the probability that the draft layer gives its own token.
	confidenceClasses = 4
)

// lookupPriors are first estimates of a look-up's acceptance rate, for matches of 2, 3 to 4, 5 to 8, 9 to 16 and more
// tokens.
var lookupPriors = [...]float64{0.2, 0.4, 0.6, 0.8, 0.92}

// matchClass is the index in lookupPriors for a match's length.
func matchClass(matched int) int { return bits.Len(uint(min(matched, longMatch)-1)) - 1 }

// acceptance is how often one kind of draft has lately been right.
type acceptance struct{ accepted, all float64 }

func (a *acceptance) record(accepted bool) {
	a.accepted *= acceptanceDecay
	a.all = a.all*acceptanceDecay + 1
	if accepted {
		a.accepted++
	}
}

func (a *acceptance) rate(prior float64) float64 {
	return (a.accepted + priorWeight*prior) / (a.all + priorWeight)
}

// Drafter makes one answer's drafts. A draft is made only if it is expected to raise the step's tokens per second, so
// the depth follows the measured acceptance rates and costs, down to none.
type Drafter struct {
	costs  *Costs
	lookup lookup
	// byMatch is for the look-up's drafts. layer is for all of the draft layer's, and byConfidence for each class.
	byMatch      [len(lookupPriors)]acceptance
	layer        acceptance
	byConfidence [confidenceClasses]acceptance
	sinceLayer   int // steps since the draft layer last ran

	window
}

// window is the verify window that is being drafted, or that the last step verified.
type window struct {
	drafts []int32
	// offers are the draft layer's tokens. The last may have been too unlikely to become a draft.
	offers []offer
	start  int // the position of the first draft
	limit  int // on the number of drafts
	// answers is how many answers share the step.
	answers int
	// The text from source on follows an earlier match of the last matched tokens.
	source, matched int

	chance  float64 // that all drafts so far are accepted
	gain    float64 // the expected number of accepted drafts
	seconds float64 // what the drafts add to the step
}

type offer struct {
	token int32
	class int // of confidence
}

// New returns a drafter. All of an engine's drafters share one Costs.
func New(costs *Costs) *Drafter { return &Drafter{costs: costs} }

// Begin starts a window of at most limit drafts after text, in a step with the given number of answers. It learns from
// how the text has gone on since the last window, and drafts by look-up unless the draft layer is likely to do better.
func (d *Drafter) Begin(text []int32, limit, answers int, hasLayer bool) {
	d.learn(text)
	d.window = window{
		drafts: d.drafts[:0], offers: d.offers[:0], start: len(text), limit: limit, answers: answers, chance: 1,
	}
	if limit == 0 {
		return
	}
	d.sinceLayer++
	d.source, d.matched = d.lookup.find(text)
	if d.matched == 0 || hasLayer && d.lookupRate(0) < d.layerRate() {
		return
	}
	for i := 0; i < limit && d.pays(d.lookupRate(i), 0); i++ {
		// A source that runs into the text's end goes on in the drafts themselves.
		if from := d.source + i; from < len(text) {
			d.add(text[from], d.lookupRate(i))
		} else {
			d.add(d.drafts[from-len(text)], d.lookupRate(i))
		}
	}
}

// Tokens returns the drafts for the positions after the text's end. They last until the next Begin.
func (d *Drafter) Tokens() []int32 { return d.drafts }

// WantsLayer reports whether to run the draft layer for another draft.
func (d *Drafter) WantsLayer() bool {
	// The counts differ if the look-up has made the drafts, or if an offer was turned down.
	if len(d.drafts) == d.limit || len(d.drafts) != len(d.offers) {
		return false
	}
	return d.sinceLayer > retryAfter || d.pays(d.layerRate(), d.layerSeconds())
}

// Offer gives the draft layer's token and the probability that it gave it. One below least ends the window.
func (d *Drafter) Offer(token int32, probability, least float32) {
	class := min(int(probability*confidenceClasses), confidenceClasses-1)
	d.offers = append(d.offers, offer{token, class})
	d.sinceLayer = 0
	d.seconds += d.layerSeconds()
	rate := d.byConfidence[class].rate(d.layerRate())
	if probability >= least && d.pays(rate, 0) {
		d.add(token, rate)
	}
}

// lookupRate is the acceptance rate of a look-up's draft that comes after so many accepted ones.
func (d *Drafter) lookupRate(ahead int) float64 {
	class := matchClass(d.matched + ahead)
	return d.byMatch[class].rate(lookupPriors[class])
}

func (d *Drafter) layerRate() float64 { return d.layer.rate(layerPrior) }

// layerSeconds is this answer's share of a pass of the draft layer.
func (d *Drafter) layerSeconds() float64 { return d.costs.layerSeconds / float64(d.answers) }

// learn compares the last window with the text that followed. The look-up is scored even if it made no drafts, since
// that costs nothing.
func (d *Drafter) learn(text []int32) {
	for i := 0; d.matched > 0 && d.start+i < len(text); i++ {
		accepted := text[d.source+i] == text[d.start+i]
		d.byMatch[matchClass(d.matched+i)].record(accepted)
		if !accepted {
			break
		}
	}
	for i := 0; i < len(d.offers) && d.start+i < len(text); i++ {
		accepted := d.offers[i].token == text[d.start+i]
		d.layer.record(accepted)
		d.byConfidence[d.offers[i].class].record(accepted)
		if !accepted {
			break
		}
	}
}

// pays reports whether a further draft with the given acceptance rate is worth its row and some extra seconds.
func (d *Drafter) pays(rate, extra float64) bool {
	tokensPerSecond := (float64(d.answers) + d.gain) / (d.costs.step(d.answers) + d.seconds)
	return d.chance*rate > margin*tokensPerSecond*(d.costs.row()+extra)
}

func (d *Drafter) add(token int32, rate float64) {
	d.drafts = append(d.drafts, token)
	d.chance *= rate
	d.gain += d.chance
	d.seconds += d.costs.row()
}
