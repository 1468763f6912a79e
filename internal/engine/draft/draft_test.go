package draft

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// machine has steps that take 1 + perRow·(rows − 1) ms, and a draft layer that is right with the given odds.
type machine struct {
	perRow, layerCost, layerOdds float64
}

// answer goes through text from start on as an engine would, and returns its speed relative to one without drafts.
func (m machine) answer(text []int32, start int) float64 {
	var costs Costs
	d := New(&costs)
	rng := rand.New(rand.NewPCG(1, 2))
	total := 0.0
	spend := func(ms float64) time.Duration {
		total += ms
		return time.Duration(ms * (0.9 + 0.2*rng.Float64()) * 1e6)
	}
	for at := start; at < len(text); {
		d.Begin(text[:at], min(7, len(text)-at-1), 1, m.layerCost > 0)
		for m.layerCost > 0 && d.WantsLayer() {
			token := text[at+len(d.Tokens())]
			if rng.Float64() > m.layerOdds {
				token = -1
			}
			d.Offer(token, 0.6, 0)
			costs.Layer(spend(m.layerCost))
		}
		costs.Step(1+len(d.Tokens()), spend(1+m.perRow*float64(len(d.Tokens()))))
		for _, draft := range d.Tokens() {
			if draft != text[at] {
				break
			}
			at++
		}
		at++
	}
	return float64(len(text)-start) / total
}

func randomText(seed uint64, n int, vocab int32) []int32 {
	rng, text := rand.New(rand.NewPCG(seed, 0)), make([]int32, n)
	for i := range text {
		text[i] = rng.Int32N(vocab)
	}
	return text
}

func TestDepthFollowsOddsAndCosts(t *testing.T) {
	file := randomText(1, 2000, 200)
	edited := slices.Clone(file)
	for i := 50; i < len(edited); i += 100 {
		edited[i]++
	}
	// With 40 words, pairs recur all the time and predict nothing.
	rewrite, prose := slices.Concat(file, edited), randomText(2, 4000, 40)
	for name, c := range map[string]struct {
		machine
		text  []int32
		least float64
	}{
		// At best 8 tokens for 1 + 7·0.15.
		"a rewrite":                {machine{perRow: 0.15}, rewrite, 3.3},
		"a rewrite with slow rows": {machine{perRow: 1}, rewrite, 0.97},
		"prose":                    {machine{perRow: 0.3}, prose, 0.98},
		// At best, with three drafts, 1 + 0.8 + 0.64 + 0.51 tokens for 1 + 3·0.25.
		"a good draft layer":           {machine{0.15, 0.1, 0.8}, prose, 1.55},
		"a useless draft layer":        {machine{0.3, 0.1, 0}, prose, 0.97},
		"a rewrite with a draft layer": {machine{0.15, 0.1, 0.6}, rewrite, 3.2},
	} {
		if got := c.answer(c.text, 2000); got < c.least {
			t.Errorf("%s goes %.3f times as fast, want %v", name, got, c.least)
		}
	}
}

func TestLookUp(t *testing.T) {
	for _, c := range []struct{ text, want []int32 }{
		// The longest match wins, not the latest.
		{[]int32{1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 4, 5, 0, 1, 2, 3, 4, 5}, []int32{6, 7, 8}},
		// The source runs on into the drafts.
		{[]int32{1, 2, 1, 2, 1, 2, 1, 2, 1, 2}, []int32{1, 2, 1}},
		{[]int32{1, 2, 3, 4, 2}, nil},
		{[]int32{1}, nil},
	} {
		var costs Costs
		for rows := range 40 {
			costs.Step(1+rows%4, time.Second)
		}
		d := New(&costs)
		d.Begin(c.text, 3, 1, false)
		if !slices.Equal(d.Tokens(), c.want) {
			t.Errorf("after %v: got %v, want %v", c.text, d.Tokens(), c.want)
		}
	}
}

func TestAnUnsureDraftEndsTheWindow(t *testing.T) {
	d := New(new(Costs))
	d.Begin([]int32{1, 2, 3}, 7, 1, true)
	d.Offer(4, 0.9, 0.5)
	d.Offer(5, 0.4, 0.5)
	if !slices.Equal(d.Tokens(), []int32{4}) || d.WantsLayer() {
		t.Errorf("got %v", d.Tokens())
	}
}

func TestCostsAreLearntDespiteOutliers(t *testing.T) {
	var costs Costs
	for i := range 300 {
		took := time.Duration(10+6*(i%5)) * time.Millisecond
		if i == 250 {
			took = time.Minute
		}
		costs.Step(1+i%5, took)
	}
	if math.Abs(costs.row()-0.006) > 0.0005 || math.Abs(costs.step(1)-0.010) > 0.001 {
		t.Errorf("a step costs %v and a row %v", costs.step(1), costs.row())
	}
}
