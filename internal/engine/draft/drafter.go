package draft

import "math/bits"

const (
	// oddsMemory is the share of past outcomes kept at each new one.
	oddsMemory = 0.97
	// priorWeight is how many outcomes a first estimate counts for.
	priorWeight = 3
	// margin is by how much a guess must promise to pay, since both its odds and its cost are estimates.
	margin = 1.15
	// retryAfter steps without it, the draft layer gets another chance: a text changes as it goes.
	retryAfter = 48
)

// odds is how often one kind of guess has been right.
type odds struct{ right, all float64 }

func (o *odds) record(right bool) {
	o.right, o.all = o.right*oddsMemory, o.all*oddsMemory+1
	if right {
		o.right++
	}
}

func (o *odds) estimate(prior float64) float64 {
	return (o.right + priorWeight*prior) / (o.all + priorWeight)
}

// copyPriors are first estimates of a look-up's odds, for matches of 2, 3 to 4, 5 to 8, 9 to 16 and more tokens.
var copyPriors = [...]float64{0.2, 0.4, 0.6, 0.8, 0.92}

func matchClass(matched int) int { return bits.Len(uint(min(matched, longMatch)-1)) - 1 }

const (
	// layerPrior is a first estimate of the draft layer's odds.
	layerPrior = 0.75
	// confidenceClasses divide the probability that the draft layer gives its own guess.
	confidenceClasses = 4
)

// Drafter makes one answer's guesses. A guess is made if the tokens that it is expected to add come faster than the
// step's other tokens do, so the depth follows measured odds and costs, down to none.
type Drafter struct {
	costs  *Costs
	lookup lookup
	copies [len(copyPriors)]odds
	// layer is for any of the draft layer's guesses, and confident for those of each class.
	layer     odds
	confident [confidenceClasses]odds
	unused    int // steps since the draft layer last ran

	// The present window.
	guesses               []int32
	start, limit, answers int
	place, matched        int
	offers                []offer // the draft layer's, of which the last may not have become a guess
	chance, expected      float64 // that all guesses are right; of the tokens gained
	spent                 float64 // seconds, beyond a step without guesses
}

type offer struct {
	token int32
	class int
}

// New returns a drafter that shares what it learns of costs.
func New(costs *Costs) *Drafter { return &Drafter{costs: costs} }

// Begin starts a window of at most limit guesses after text, in a step with the given number of answers. It learns
// from how the text has gone on since the last window, and guesses by look-up if that is better than the draft layer.
func (d *Drafter) Begin(text []int32, limit, answers int, hasLayer bool) {
	if d.learn(text); limit == 0 {
		d.guesses, d.offers, d.limit, d.matched = d.guesses[:0], d.offers[:0], 0, 0
		return
	}
	d.guesses, d.offers = d.guesses[:0], d.offers[:0]
	d.start, d.limit, d.answers, d.chance, d.expected, d.spent = len(text), limit, answers, 1, 0, 0
	d.unused++
	if d.place, d.matched = d.lookup.find(text); d.matched == 0 || hasLayer && d.copyOdds(0) < d.layer.estimate(layerPrior) {
		return
	}
	for i := 0; i < limit && d.pays(d.copyOdds(i), 0); i++ {
		// A source that runs into the text's end goes on in the guesses themselves.
		if from := d.place + i; from < len(text) {
			d.add(text[from], d.copyOdds(i))
		} else {
			d.add(d.guesses[from-len(text)], d.copyOdds(i))
		}
	}
}

// Guesses are for the positions after the text's end. They last until the next Begin.
func (d *Drafter) Guesses() []int32 { return d.guesses }

func (d *Drafter) copyOdds(ahead int) float64 {
	class := matchClass(d.matched + ahead)
	return d.copies[class].estimate(copyPriors[class])
}

// learn scores the look-up whether or not it was used, which costs nothing.
func (d *Drafter) learn(text []int32) {
	for i := 0; d.matched > 0 && d.start+i < len(text); i++ {
		right := text[d.place+i] == text[d.start+i]
		if d.copies[matchClass(d.matched+i)].record(right); !right {
			break
		}
	}
	for i := 0; i < len(d.offers) && d.start+i < len(text); i++ {
		right := d.offers[i].token == text[d.start+i]
		d.layer.record(right)
		if d.confident[d.offers[i].class].record(right); !right {
			break
		}
	}
}

// pays reports whether a further guess is worth its row and some extra seconds.
func (d *Drafter) pays(odds, extra float64) bool {
	rate := (float64(d.answers) + d.expected) / (d.costs.step(d.answers) + d.spent)
	return d.chance*odds > margin*rate*(d.costs.row()+extra)
}

func (d *Drafter) add(token int32, odds float64) {
	d.guesses = append(d.guesses, token)
	d.chance *= odds
	d.expected += d.chance
	d.spent += d.costs.row()
}

// WantsLayer reports whether to run the draft layer for another guess.
func (d *Drafter) WantsLayer() bool {
	if len(d.guesses) == d.limit || len(d.guesses) != len(d.offers) {
		return false
	}
	return d.unused > retryAfter || d.pays(d.layer.estimate(layerPrior), d.costs.layerSeconds/float64(d.answers))
}

// Offer gives the draft layer's guess and the probability that it gave it. One below least ends the window.
func (d *Drafter) Offer(token int32, probability, least float32) {
	class := min(int(probability*confidenceClasses), confidenceClasses-1)
	d.unused, d.offers = 0, append(d.offers, offer{token, class})
	d.spent += d.costs.layerSeconds / float64(d.answers)
	if odds := d.confident[class].estimate(d.layer.estimate(layerPrior)); probability >= least && d.pays(odds, 0) {
		d.add(token, odds)
	}
}
