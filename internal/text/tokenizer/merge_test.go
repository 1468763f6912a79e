package tokenizer

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestWindowsMergeAsTheWholeWordDoes(t *testing.T) {
	const rounds, letters = 500, 3
	rng := rand.New(rand.NewPCG(1, 0))
	succeeded := 0
	for range rounds {
		table := mergeTable{}
		for id := int32(letters); id < 30; id++ { // ranks may tie, and need not follow the order of the tokens
			table[pair(rng.Int32N(id), rng.Int32N(id))] = merge{rank: rng.Uint32N(20), result: id}
		}
		word, used := make([]int32, 300), 1+rng.Int32N(letters)
		for i := range word {
			word[i] = rng.Int32N(used)
		}
		var m merger
		got, ok := m.mergeInWindows(table, word, 8+rng.IntN(40))
		m.findRules(table, word)
		if want := word[:m.mergeShort(table, word)]; ok && !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
		if ok {
			succeeded++
		}
	}
	if succeeded < rounds/2 || succeeded == rounds {
		t.Errorf("windows served %d of %d words", succeeded, rounds)
	}
}
