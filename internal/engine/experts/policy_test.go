package experts

import (
	"bytes"
	"flag"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// rankingOf ranks a trace's experts by use, as upstream's tool would.
func rankingOf(t *testing.T, history *trace) *Profile {
	t.Helper()
	var pairs []uint16
	orders := hottest(history, traceExperts)
	for place := range traceExperts {
		for layer, order := range orders {
			pairs = append(pairs, uint16(layer), uint16(order[place]))
		}
	}
	p, err := ReadRanking(bytes.NewReader(rankingFile(1, traceLayers, traceExperts, pairs...)),
		alike(traceLayers, traceExperts), 0)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func hottest(t *trace, slots int) (placed [traceLayers][]int) {
	for layer, chosen := range t {
		placed[layer] = byUse(chosen)[:slots]
	}
	return placed
}

func replayPolicy(t *trace, seed *Profile, slots int) (outcome, *Policy) {
	p := NewPolicy(seed)
	var placed [traceLayers][]int
	for layer := range placed {
		placed[layer] = p.Place(layer, slots)[:slots]
	}
	return replay(t, placed, following(t, p)), p
}

// Upstream reports that a layer's top 64 experts took 41% of its picks. With 17% of the experts in VRAM, its own rule
// hit 54 to 61%, and admitting every miss 71 to 78%.
func TestTheTracesAreLikeTheReportedOnes(t *testing.T) {
	for _, h := range []habits{steady, restless} {
		tr := newTrace(h, 2, 6000)
		if top := replay(tr, hottest(tr, 64), static).hits; top < 38 || top > 52 {
			t.Errorf("%v: the top 64 experts take %.1f%%", h, top)
		}
		if hits := replay(tr, hottest(tr, 87), upstream(tr)).hits; hits < 54 || hits > 65 {
			t.Errorf("%v: upstream's rule hits %.1f%%", h, hits)
		}
		if hits := replay(tr, hottest(tr, 87), leastRecentlyUsed(tr)).hits; h == restless && (hits < 69 || hits > 78) {
			t.Errorf("%v: admitting every miss hits %.1f%%", h, hits)
		}
	}
}

// With -v this prints the table in docs/memory-internals.md. The policy was tuned on other seeds.
func TestThePolicyCostsLessThanItsRivals(t *testing.T) {
	if testing.Short() {
		t.Skip("long arithmetic on one goroutine")
	}
	for _, h := range []struct {
		name string
		habits
	}{{"steady", steady}, {"restless", restless}} {
		history, tr := newTrace(h.habits, 1, 9000), newTrace(h.habits, 2, 6000)
		for _, slots := range []int{87, 205, 364} {
			placed := hottest(history, slots)
			ours, _ := replayPolicy(tr, rankingOf(t, history), slots)
			rivals := []outcome{
				replay(tr, placed, static), replay(tr, placed, leastRecentlyUsed(tr)), replay(tr, placed, upstream(tr)),
			}
			best := replay(tr, placed, belady(tr))
			t.Logf("%s, %d slots: static, LRU and upstream's rule %.1f, ours %.1f, Belady %.1f",
				h.name, slots, rivals, ours, best)
			for _, rival := range rivals {
				if ours.cost() >= rival.cost() || rival.hits > best.hits {
					t.Errorf("%s, %d slots: ours is %.1f, a rival %.1f and the best possible %.1f",
						h.name, slots, ours, rival, best)
				}
			}
		}
	}
}

func TestWhatIsLearnedGivesAWarmStart(t *testing.T) {
	_, learned := replayPolicy(newTrace(steady, 1, 6000), Uniform(alike(traceLayers, traceExperts)), 87)
	next := newTrace(steady, 2, 60)
	cold, _ := replayPolicy(next, Uniform(alike(traceLayers, traceExperts)), 87)
	if warm, _ := replayPolicy(next, learned.Profile(), 87); warm.hits < cold.hits+10 {
		t.Errorf("the first 60 tokens hit %.1f%% with the profile and %.1f%% without", warm.hits, cold.hits)
	}
}

func TestEvenUseSwapsNextToNothing(t *testing.T) {
	tr := newTrace(habits{}, 1, 3000)
	if o, _ := replayPolicy(tr, Uniform(alike(traceLayers, traceExperts)), 205); o.uploads > 1.5 {
		t.Errorf("%.1f uploads in a hundred look-ups, though no expert is better than another", o.uploads)
	}
}

func TestAPromptDoesNotEraseWhatIsKnown(t *testing.T) {
	p := NewPolicy(Uniform(alike(1, 4)))
	p.Place(0, 2)
	for range 1000 {
		p.Observe(0, 1, []int32{2, 3})
		p.Swaps(2)
	}
	p.Observe(0, 8192, slices.Repeat([]int32{0, 1}, 8192))
	if swaps := p.Swaps(2); len(swaps) > 0 {
		t.Errorf("one chunk brought about %v", swaps)
	}
}

func TestSwapsAreBoundedAndCanBeCarriedOut(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		layers, experts := rapid.IntRange(1, 3).Draw(t, "layers"), rapid.IntRange(1, 24).Draw(t, "experts")
		p, resident := NewPolicy(Uniform(alike(layers, experts))), make([][]int, layers)
		for layer := range resident {
			slots := rapid.IntRange(0, experts).Draw(t, "slots")
			resident[layer] = p.Place(layer, slots)[:slots]
		}
		for range 40 {
			chosen := rapid.SliceOfN(rapid.Int32Range(0, int32(experts-1)), 1, 50).Draw(t, "chosen")
			p.Observe(rapid.IntRange(0, layers-1).Draw(t, "layer"), len(chosen), chosen)
			limit := rapid.IntRange(0, 5).Draw(t, "limit")
			swaps := p.Swaps(limit)
			for i, s := range swaps {
				if slices.ContainsFunc(swaps[:i], func(other Swap) bool { return other.Layer == s.Layer }) {
					t.Fatalf("%v has two swaps in one layer", swaps)
				}
				slot := slices.Index(resident[s.Layer], s.Out)
				if len(swaps) > limit || slot < 0 || slices.Contains(resident[s.Layer], s.In) {
					t.Fatalf("%v, with a limit of %d and these resident: %v", swaps, limit, resident)
				}
				resident[s.Layer][slot] = s.In
			}
		}
	})
}

func TestFollowingAllocatesNothing(t *testing.T) {
	tr, p := newTrace(restless, 1, 600), NewPolicy(Uniform(alike(traceLayers, traceExperts)))
	for layer := range traceLayers {
		p.Place(layer, 87)
	}
	swaps, pass := 0, following(tr, p)
	allocations := testing.AllocsPerRun(1, func() {
		for i := range tr.tokens() / window * traceLayers {
			swaps += len(pass(i%traceLayers, i/traceLayers*window, nil))
		}
	})
	if allocations > 0 || swaps == 0 {
		t.Errorf("%v allocations for %d swaps", allocations, swaps)
	}
}

// BenchmarkPass is the policy's work for one verify window of the real model.
func BenchmarkPass(b *testing.B) {
	const layers = 48
	tr, p := newTrace(restless, 1, 3000), NewPolicy(Uniform(alike(layers, traceExperts)))
	for layer := range layers {
		p.Place(layer, 205)
	}
	for first := 0; b.Loop(); first = (first + window) % tr.tokens() {
		for layer := range layers {
			p.Observe(layer, window, tr.pass(layer%traceLayers, first))
		}
		p.Swaps(layers)
	}
}
