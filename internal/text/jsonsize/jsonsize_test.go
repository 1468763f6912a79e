package jsonsize

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestMembers(t *testing.T) {
	var got []string
	for m := range Members([]byte(` {"a":[1, {}, "],\"\\"],"b" :null}`)) {
		got = append(got, fmt.Sprintf("%s %d %d", m.Key, len(m.Text), m.Values))
	}
	if want := []string{"a 21 4", "b 9 1"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestStrings(t *testing.T) {
	var got []string
	for key, value := range Strings([]byte(`{"a":["b",{"c" : "\":"}],"d":1,"e":"","f":"cut`)) {
		got = append(got, fmt.Sprintf("%s=%s", key, value))
	}
	if want := []string{`c=\":`, "e="}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// randomValue also returns how many values lie within it.
func randomValue(rng *rand.Rand, depth int) (value any, within int) {
	texts := []string{"", `\`, `"`, `\"`, "[", "},", `a\\`}
	if depth == 0 {
		return []any{nil, true, -1.5, texts[rng.IntN(len(texts))]}[rng.IntN(4)], 0
	}
	list, object := []any{}, map[string]any{}
	for _, key := range texts[:rng.IntN(len(texts))] {
		item, n := randomValue(rng, rng.IntN(depth))
		list = append(list, item)
		object[key] = item
		within += 1 + n
	}
	return []any{list, object}[rng.IntN(2)], within
}

func TestValuesOfRandomJSON(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	for range 500 {
		value, want := randomValue(rng, 4)
		compact, _ := json.Marshal(value)
		indented, _ := json.MarshalIndent(value, " ", "\t")
		for _, text := range [][]byte{compact, indented} {
			if got := Values(text); got != want {
				t.Fatalf("%s has %d values, not %d", text, want, got)
			}
			if cut := text[:rng.IntN(len(text))]; Values(cut) > want {
				t.Fatalf("%s has more values than the whole", cut)
			}
		}
	}
}
