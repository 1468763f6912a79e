package grammar_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"strata/internal/text/grammar"
	"strata/internal/text/markup"
)

// overlapping has 250 patterns, which between them admit any string of up to 30 letters. Each letter ends a few of
// them, so almost every token leads to a state of its own.
func overlapping() grammar.Spec {
	return grammar.Spec{Output: []byte(`{"anyOf":[` + joined(250, func(i int) string {
		if i == 0 {
			return `{"type":"string","pattern":"^[a-z]{0,30}$"}`
		}
		return fmt.Sprintf(`{"type":"string","pattern":"^[^%c%c]*$","maxLength":%d}`, 'a'+i%26, 'a'+i/26, i+5)
	}) + `]}`)}
}

// Whether it is within its budget or not, a mask is the same in an answer that has been resumed.
func TestCostlyMasksIgnoreTheCachesAndAdmitAllThatFits(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 11))
	var words []string
	for range 2000 {
		word := make([]byte, 2+rng.IntN(3))
		for i := range word {
			word[i] = byte('a' + rng.IntN(26))
		}
		words = append(words, string(word))
	}
	slices.Sort(words)
	words = slices.Compact(words)
	r, spec := newRig(markup.XML, words), overlapping()

	answer := r.bytes(`"aab`)
	whole := r.start(t, spec)
	for i, next := range answer {
		resumed := r.start(t, spec)
		for _, id := range answer[:i] {
			if err := resumed.Accept(id); err != nil {
				t.Fatal(err)
			}
		}
		allowed := r.allowed(whole)
		if got := r.allowed(resumed); !slices.Equal(got, allowed) {
			t.Fatalf("after %d tokens, %d are allowed, but %d once resumed", i, len(allowed), len(got))
		}
		for _, word := range words {
			if _, found := slices.BinarySearch(allowed, r.ids[word]); i > 0 && !found {
				t.Fatalf("after %d tokens, %q is masked", i, word)
			}
		}
		if err := whole.Accept(next); err != nil {
			t.Fatal(err)
		}
	}
}

// A token that only a mask over budget admits is taken without that mask too, and the JSON stays whole.
func TestAMaskOverBudgetFreesOnlyItsString(t *testing.T) {
	var pairs []string
	for i := range 26 * 26 {
		pairs = append(pairs, string([]byte{byte('a' + i/26), byte('a' + i%26)}))
	}
	r := newRig(markup.XML, pairs)
	spec := grammar.Spec{Output: []byte(`{"anyOf":[` + joined(250, func(i int) string {
		return fmt.Sprintf(`{"type":"string","pattern":"^[^!%c%c]*$"}`, 'a'+i%26, 'a'+i/26)
	}) + `]}`)}
	if !r.takes(t, rand.New(rand.NewPCG(1, 1)), r.start(t, spec), `"!"`+endOfTurn) {
		t.Error("the mask is within its budget, or admits too little")
	}
	r.accepts(t, spec, `"!¦`+endOfTurn)
	r.accepts(t, spec, `"!"¦a`)
}
