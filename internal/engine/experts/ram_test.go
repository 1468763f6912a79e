package experts

import "testing"

// inRAM keeps every expert that was read, in place of the one that is worth least.
func inRAM(t *trace, p *Policy) cache {
	worth := make([]float32, traceExperts)
	return byPriority(t, 0, func(priority []float64, layer, lookup int) {
		if lookup%(window*traceUsed) != 0 {
			return
		}
		p.Observe(layer, window, t.pass(layer, lookup/traceUsed))
		p.Worth(layer, worth)
		for expert, value := range worth {
			priority[expert] = float64(value)
		}
	})
}

func TestRAMHitsAtLeastAsOftenAsItsRivals(t *testing.T) {
	for name, h := range map[string]habits{"steady": steady, "restless": restless} {
		earlier, tr := newTrace(h, 1, 3000), newTrace(h, 2, 3000)
		for _, places := range []int{128, 360} {
			var initial [traceLayers][]int
			for layer := range initial {
				initial[layer] = byUse(earlier[layer])[:places]
			}
			ours := replay(tr, initial, inRAM(tr, NewPolicy(Uniform(alike(traceLayers, traceExperts))))).hits
			fixed, lru := replay(tr, initial, static).hits, replay(tr, initial, leastRecentlyUsed(tr)).hits
			t.Logf("%s, %d of 512 in RAM: static %.1f, LRU %.1f, ours %.1f", name, places, fixed, lru, ours)
			if ours < max(fixed, lru) {
				t.Errorf("%s, %d places: %.1f%% hits, against %.1f%% and %.1f%%", name, places, ours, fixed, lru)
			}
		}
	}
}

// With no subjects, the hottest experts are the best that a cache can hold, and an LRU falls well short of them.
func TestRAMKeepsTheHotExpertsWhenRecencyMeansNothing(t *testing.T) {
	memoryless := habits{lasting: 1.2}
	earlier, tr := newTrace(memoryless, 1, 3000), newTrace(memoryless, 2, 3000)
	var initial [traceLayers][]int
	for layer := range initial {
		initial[layer] = byUse(earlier[layer])[:128]
	}
	ours := replay(tr, initial, inRAM(tr, NewPolicy(Uniform(alike(traceLayers, traceExperts))))).hits
	best, lru := replay(tr, initial, static).hits, replay(tr, initial, leastRecentlyUsed(tr)).hits
	t.Logf("the hottest %.1f, LRU %.1f, ours %.1f", best, lru, ours)
	if best-ours > (best-lru)/4 {
		t.Errorf("%.1f%% hits, against %.1f%% for the hottest experts and %.1f%% for an LRU", ours, best, lru)
	}
}
