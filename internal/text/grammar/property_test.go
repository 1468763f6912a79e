package grammar_test

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"strata/internal/text/grammar"
)

const schemaCount = 500

func forced(schema []byte) grammar.Spec {
	tools := []grammar.Tool{{Name: "edit", Schema: schema}}
	return grammar.Spec{Tools: tools, Choice: grammar.ChoiceRequired, SingleCall: true}
}

func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("goes through hundreds of schemas")
	}
}

func TestRandomLogitsGiveValidCalls(t *testing.T) {
	skipIfShort(t)
	for _, r := range rigs() {
		t.Run(formatNames[r.format], func(t *testing.T) {
			t.Parallel()
			finished := 0
			for seed := range uint64(schemaCount) {
				spec := forced(marshal(generateArguments(seed).schema))
				answer, ended := r.babble(t, rand.New(rand.NewPCG(seed, uint64(r.format))), r.start(t, spec), 600)
				if ended {
					finished++
					parsed := parse(promptFor(t, r.model, spec), answer)
					checkCall(t, spec.Tools[0], r.model.Tokenizer.Decode(answer), parsed)
				}
			}
			t.Logf("%d calls ended", finished)
			if finished < schemaCount*8/10 {
				t.Error("too few to tell")
			}
		})
	}
}

// The grammar and the validator must agree on JSON output, both ways.
func TestOutputIsWhatTheValidatorAccepts(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	r, verdicts := xmlRig(), map[bool]int{}
	for seed := range uint64(schemaCount) {
		s, rng := generateArguments(seed), rand.New(rand.NewPCG(seed, 2))
		schema := marshal(s.schema)
		validate := validator(t, schema)
		for range 3 {
			text := writeJSON(rng, s.sample())
			err := validate(text)
			taken := r.takes(t, rng, r.start(t, grammar.Spec{Output: schema}), text+endOfTurn)
			if taken != (err == nil) {
				t.Fatalf("%s\nunder %s\nis taken: %v; the validator says %v", text, schema, taken, err)
			}
			verdicts[err == nil]++
		}
	}
	t.Logf("valid or not: %v", verdicts)
	if min(verdicts[true], verdicts[false]) < schemaCount {
		t.Error("too few to tell")
	}
}

// Any valid call that the parser reads back as it was meant must get through.
func TestValidCallsAreAllowed(t *testing.T) {
	skipIfShort(t)
	for _, r := range rigs() {
		t.Run(formatNames[r.format], func(t *testing.T) {
			t.Parallel()
			tried := 0
			for seed := range uint64(schemaCount) {
				s, rng := generateArguments(seed), rand.New(rand.NewPCG(seed, 3))
				spec := forced(marshal(s.schema))
				spec.Choice = pick(rng, grammar.ChoiceAuto, grammar.ChoiceRequired)
				validate, prompt := validator(t, spec.Tools[0].Schema), promptFor(t, r.model, spec)
				for range 2 {
					arguments := s.sample().(object)
					text := writeCall(rng, r.format, "edit", arguments) + endOfTurn
					if validate(string(marshal(arguments))) != nil ||
						!sameJSON(parse(prompt, r.cut(rng, text)).ToolCalls[0].Arguments, arguments) {
						continue
					}
					tried++
					if !r.takes(t, rng, r.start(t, spec), text) {
						t.Fatalf("%q\nis refused under %s", text, spec.Tools[0].Schema)
					}
				}
			}
			t.Logf("%d calls tried", tried)
			if tried < schemaCount {
				t.Error("too few to tell")
			}
		})
	}
}

func sameJSON(text string, value any) bool {
	var got, want any
	return json.Unmarshal([]byte(text), &got) == nil && json.Unmarshal(marshal(value), &want) == nil &&
		reflect.DeepEqual(got, want)
}

// The mask takes short cuts through the vocabulary. Allows takes none, and a resumed answer has none of the caches.
func TestMaskIsWhatAllowsSays(t *testing.T) {
	t.Parallel()
	for seed := range uint64(90) {
		r, rng := rigs()[seed%3], rand.New(rand.NewPCG(seed, 4))
		spec := forced(marshal(generateArguments(seed).schema))
		answer, _ := r.babble(t, rng, r.start(t, spec), 100)
		masked, resumed := r.start(t, spec), r.start(t, spec)
		for i, next := range answer {
			var want []int32
			for id := range int32(r.model.Tokenizer.Size()) {
				if resumed.Allows(id) {
					want = append(want, id)
				}
			}
			if got := r.allowed(masked); !slices.Equal(got, want) {
				t.Fatalf("after %q under %s:\nmask   %v\nAllows %v",
					r.model.Tokenizer.Decode(answer[:i]), spec.Tools[0].Schema, got, want)
			}
			if masked.Accept(next) != nil || resumed.Accept(next) != nil {
				t.Fatalf("%q cannot be replayed", r.model.Tokenizer.Decode(answer[:i+1]))
			}
		}
	}
}
