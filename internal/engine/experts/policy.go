// Package experts decides which of a model's experts live in VRAM and in RAM. It moves no bytes: a back end tells it
// what the router chose, and carries out what it proposes. Both tiers go by the same counts of use.
//
// Layers are the model's mixtures in order, with the draft layer's last. Experts of different layers may differ in
// size, so each layer has its own slots, and a swap stays within a layer.
package experts

import (
	"cmp"
	"math"
	"slices"
	"sync"
)

// These gave the fewest misses on the traces in the tests, with an upload counted as two. Times are in tokens, and
// rates in uses a token.
const (
	// An expert's expected rate lies between its lasting rate, which is steady enough to tell rare experts apart, and
	// its recent one, which follows the subject.
	recentTime, lastingTime = 64, 4096
	// How far towards the recent one is fitted to each layer's own routing, over about fitReviews. The fit looks only
	// one review ahead, and a swap must pay for longer, so it is discounted to persistence.
	fitReviews, persistence = 64, 0.85
	// A swap must promise leastGain, and margin times the evicted expert's rate on top, or noise would swap experts to
	// and fro.
	leastGain, margin = 0.02, 0.5
)

const (
	// reviewPeriod is the tokens between looks at all experts.
	reviewPeriod = 8
	// swapsPerReview bounds one layer's swaps, so that a change of subject is followed in all layers at once.
	swapsPerReview = 8
	// heaviestPass is the most tokens that one pass counts as. A prompt's chunk tells the subject, but it should not
	// erase what answers have shown.
	heaviestPass = 32
)

// DecodeRows is the most rows of a pass that counts as decoding: the verify windows of a few answers.
const DecodeRows = 32

// Swap gives the slot of the expert Out to the expert In.
type Swap struct {
	Layer, In, Out int
}

// Policy keeps the experts that are likeliest to be used next in VRAM. It is safe for concurrent use, and Observe and
// Swaps never allocate.
type Policy struct {
	mutex  sync.Mutex
	layers []layer
	due    bool // a review
	// proposals are those of the last review that have not been taken, the best first. No two share an expert.
	proposals []proposal
	swaps     []Swap
	passes    int64
	round     int // counts the calls of Swaps
}

type layer struct {
	recent, lasting []float32 // rates
	uses            []float32 // since the last review
	recency         recency
	// order lists the experts, with those in the slots first.
	order   []int
	slots   int
	round   int     // of its last swap
	tokens  float64 // since the last review
	history float64 // the tokens that the lasting rates stand for
	// trust is the recent rates' weight. It comes from a least-squares fit of how far they departed from the lasting
	// rates, and how far the uses then followed.
	trust, departed, followed float32
}

type proposal struct {
	Swap
	gain float32
}

// NewPolicy returns a policy that expects what the profile does. Nothing is resident yet.
func NewPolicy(profile *Profile) *Policy {
	layers := len(profile.rates)
	p := &Policy{proposals: make([]proposal, 0, layers*swapsPerReview), swaps: make([]Swap, 0, layers)}
	for _, rates := range profile.rates {
		p.layers = append(p.layers, layer{
			recent: slices.Clone(rates), lasting: slices.Clone(rates), history: profile.tokens,
			uses: make([]float32, len(rates)), recency: newRecency(len(rates)), order: ranked(rates),
		})
	}
	return p
}

// Place gives a layer its number of slots in VRAM, and returns all its experts, hottest first. The first of them begin
// in the slots.
func (p *Policy) Place(layer, slots int) []int {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	l := &p.layers[layer]
	rates := make([]float32, len(l.uses))
	for expert := range rates {
		rates[expert] = l.expected(expert)
	}
	l.order = ranked(rates)
	l.slots = slots
	p.proposals = p.proposals[:0]
	return slices.Clone(l.order)
}

// Seat tells which of a layer's experts have its slots, after the back end has changed their number.
func (p *Policy) Seat(layer int, seated []int) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	l := &p.layers[layer]
	absent := slices.DeleteFunc(l.order, func(expert int) bool { return slices.Contains(seated, expert) })
	l.order = slices.Concat(seated, absent)
	l.slots = len(seated)
	p.proposals = p.proposals[:0]
}

// Expected fills dst with the uses a token that each of a layer's experts is expected to have.
func (p *Policy) Expected(layer int, dst []float32) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	l := &p.layers[layer]
	if l.tokens >= reviewPeriod {
		l.learn()
	}
	for expert := range l.uses {
		dst[expert] = l.expected(expert)
	}
}

// Worth fills dst with how much each of a layer's experts is worth keeping in RAM, in uses a token.
func (p *Policy) Worth(layer int, dst []float32) {
	p.Expected(layer, dst)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	l := &p.layers[layer]
	weight := l.recency.weight()
	for expert := range l.uses {
		dst[expert] += weight * l.recency.freshness(expert)
	}
}

// Passes counts the calls of Observe.
func (p *Policy) Passes() int64 {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.passes
}

// Observe notes a layer's routing in one pass: the experts of each of rows rows, hits and misses alike.
func (p *Policy) Observe(layer, rows int, chosen []int32) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	l, tokens := &p.layers[layer], min(rows, heaviestPass)
	weight := float32(tokens) / float32(rows)
	for _, expert := range chosen {
		l.uses[expert] += weight
	}
	// A prefill uses nearly every expert, which says nothing of the next token's.
	if rows <= DecodeRows {
		l.recency.observe(rows, chosen, l.expected)
	}
	p.passes++
	l.tokens += float64(tokens)
	p.due = p.due || l.tokens >= reviewPeriod
}

// Swaps proposes at most limit swaps, the most valuable first, and takes them as done. There is one for each layer at
// most, since a back end may have only one spare place in each to swap through. Call it between passes.
// The result lasts until the next call.
func (p *Policy) Swaps(limit int) []Swap {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.due {
		p.review()
	}
	p.swaps = p.swaps[:0]
	p.round++
	left := p.proposals[:0]
	for _, s := range p.proposals {
		l := &p.layers[s.Layer]
		if len(p.swaps) >= limit || l.round == p.round {
			left = append(left, s)
			continue
		}
		in, out := slices.Index(l.order, s.In), slices.Index(l.order, s.Out)
		l.order[in], l.order[out] = s.Out, s.In
		l.round = p.round
		p.swaps = append(p.swaps, s.Swap)
	}
	p.proposals = left
	return p.swaps
}

// Profile returns what has been learned for good.
func (p *Policy) Profile() *Profile {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.review()
	profile := new(Profile)
	for _, l := range p.layers {
		profile.rates = append(profile.rates, slices.Clone(l.lasting))
		profile.tokens = max(profile.tokens, l.history)
	}
	return profile
}

func (p *Policy) review() {
	p.due = false
	p.proposals = p.proposals[:0]
	for i := range p.layers {
		p.layers[i].learn()
		p.propose(i)
	}
	slices.SortFunc(p.proposals, func(a, b proposal) int { return cmp.Compare(b.gain, a.gain) })
}

// learn moves the rates towards those since the last review. With little history, they are its plain mean.
func (l *layer) learn() {
	if l.tokens == 0 {
		return
	}
	step := func(time float64) float32 { return float32(l.tokens / (min(l.history, time) + l.tokens)) }
	recentStep, lastingStep, perToken := step(recentTime), step(lastingTime), float32(1/l.tokens)
	followed, departed := l.followed*(1-1.0/fitReviews), l.departed*(1-1.0/fitReviews)
	recents, lastings := l.recent[:len(l.uses)], l.lasting[:len(l.uses)]
	for expert, uses := range l.uses {
		rate, recent, lasting := uses*perToken+leastRate, recents[expert], lastings[expert]
		weighted := (recent - lasting) / (recent + lasting + usualRate) // a count's noise grows with its rate
		followed += weighted * (rate - lasting)
		departed += weighted * (recent - lasting)
		recents[expert] = recent + recentStep*(rate-recent)
		lastings[expert] = lasting + lastingStep*(rate-lasting)
	}
	clear(l.uses)
	l.followed, l.departed = followed, departed
	l.trust = persistence * min(max(followed/(departed+leastRate), 0), 1)
	l.history = min(l.history+l.tokens, lastingTime)
	l.tokens = 0
}

// leastRate keeps an unused expert's rates from decaying into subnormal numbers, which are slow.
const leastRate = 1e-9

func (l *layer) expected(expert int) float32 {
	return l.lasting[expert] + l.trust*(l.recent[expert]-l.lasting[expert])
}

// propose pairs a layer's hottest absent experts with its coldest resident ones.
func (p *Policy) propose(layer int) {
	l, hottest, coldest := &p.layers[layer], newShortlist(), newShortlist()
	for _, expert := range l.order[:l.slots] {
		coldest.offer(expert, -l.expected(expert))
	}
	for _, expert := range l.order[l.slots:] {
		hottest.offer(expert, l.expected(expert))
	}
	for i, in := range hottest {
		out := coldest[i]
		if gain := in.score + out.score; gain > leastGain-margin*out.score {
			p.proposals = append(p.proposals, proposal{Swap{layer, in.expert, out.expert}, gain})
		}
	}
}

// shortlist has the highest scores that it was offered, from the top down. Empty places score -Inf.
type shortlist [swapsPerReview]candidate

type candidate struct {
	expert int
	score  float32
}

func newShortlist() (s shortlist) {
	for i := range s {
		s[i].score = float32(math.Inf(-1))
	}
	return s
}

func (s *shortlist) offer(expert int, score float32) {
	i := len(s) - 1
	if score <= s[i].score {
		return
	}
	for ; i > 0 && score > s[i-1].score; i-- {
		s[i] = s[i-1]
	}
	s[i] = candidate{expert, score}
}

// Rank is Place for a back end that may have no policy. Then the layer's experts come in their own order.
func Rank(p *Policy, layer, count, slots int) []int {
	if p == nil {
		return ranked(make([]float32, count))
	}
	return p.Place(layer, slots)
}
