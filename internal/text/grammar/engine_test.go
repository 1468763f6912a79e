package grammar_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"strata/internal/contract"
	"strata/internal/engine"
	"strata/internal/engine/draft"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/front/chat"
	"strata/internal/text/grammar"
	"strata/internal/text/markup"
	"strata/internal/text/sample"
)

const (
	fullFixture = "../../../testdata/qwen4exp-tiny/qwen4exp-tiny-00001-of-00002.gguf"
	// smallFixture has a far cheaper forward pass. To the grammar, one model's random logits are as good as another's.
	smallFixture = "../../../testdata/qwen3-tiny/model.gguf"
)

// startFixture runs the engine on a model with random weights.
func startFixture(
	t *testing.T, fixture string, s contract.Settings, o engine.Options,
) (*engine.Engine, *chat.Processor) {
	t.Helper()
	files := gguftest.Open(t, fixture)
	const template = "tokenizer.chat_template" // only the full fixture's has tools
	files.Meta[template] = gguftest.Open(t, fullFixture).Meta[template]
	model, err := chat.New(files.Meta, nil)
	if err != nil {
		t.Fatal(err)
	}
	s.Model = files.Path
	s.Device = contract.DeviceCPU
	e, err := engine.Open(s, o)
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- e.Run(ctx) }()
	t.Cleanup(func() {
		stop()
		defer e.Close()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	return e, model
}

func generate(t *testing.T, e *engine.Engine, r contract.Request) (answer []int32, stopped bool) {
	t.Helper()
	result, err := e.Generate(t.Context(), r, func(token contract.Token) error {
		answer = append(answer, token.ID)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return answer, result.Stopped
}

// forcedRequest has a prompt of one token, since the model could not read a longer one either. Random weights would
// hardly ever close a string, so the request leans on the tokens that do.
func forcedRequest(model *chat.Processor, spec *grammar.Spec, seed uint64) contract.Request {
	bias := map[int32]float32{}
	for text, weight := range map[string]float32{`"`: 6, "]": 4, "}": 4, ">": 6} {
		bias[model.Tokenizer.Encode(text)[0]] = weight
	}
	return contract.Request{
		Prompt: []int32{int32(seed % 256)}, MaxTokens: 120, StopTokens: model.Tokenizer.StopTokens(), Constraint: spec,
		Sampling: sample.Params{Temperature: 1, Seed: seed, LogitBias: bias},
	}
}

func TestEngineMakesValidCalls(t *testing.T) {
	skipIfShort(t)
	e, model := startFixture(t, smallFixture, contract.Settings{Threads: 1}, engine.Options{})
	const workers = 4
	var finished [2]atomic.Int32
	t.Run("worker", func(t *testing.T) {
		for worker := range uint64(workers) {
			t.Run(fmt.Sprint(worker), func(t *testing.T) {
				t.Parallel()
				for seed := worker; seed < schemaCount; seed += workers {
					spec := forced(marshal(generateArguments(seed).schema))
					spec.Format = []markup.Form{markup.XML, markup.JSON}[seed%2]
					request := forcedRequest(model, &spec, seed)
					request.MaxTokens = 240
					if answer, stopped := generate(t, e, request); stopped {
						finished[seed%2].Add(1)
						parsed := parse(promptFor(t, model, spec), answer)
						checkCall(t, spec.Tools[0], model.Tokenizer.Decode(answer), parsed)
					}
				}
			})
		}
	})
	xml, json := finished[0].Load(), finished[1].Load()
	t.Logf("%d XML and %d JSON calls ended", xml, json)
	if min(xml, json) < schemaCount/10 {
		t.Error("too few to tell")
	}
}

func TestEngineResumesAnAnswer(t *testing.T) {
	e, model := startFixture(t, fullFixture, contract.Settings{Threads: 1}, engine.Options{})
	spec := forced([]byte(
		`{"required":["a"],"additionalProperties":false,"properties":{"a":{"type":"string","maxLength":9}}}`))
	spec.Reasoning = grammar.Reasoning{Start: grammar.ReasoningOpen, Budget: 10}
	request := forcedRequest(model, &spec, 1)
	whole, stopped := generate(t, e, request)
	if !stopped {
		t.Fatalf("%q does not end", model.Tokenizer.Decode(whole))
	}
	for cut := 1; cut < len(whole); cut += 5 {
		request.Answered = whole[:cut]
		if rest, _ := generate(t, e, request); !slices.Equal(rest, whole[cut:]) {
			t.Fatalf("%q goes on as %q", model.Tokenizer.Decode(whole[:cut]), model.Tokenizer.Decode(rest))
		}
	}
}

// flawedDrafter drafts a known answer, but replaces every fifth token with one that the grammar usually forbids.
type flawedDrafter struct {
	answer *[]int32
	drafts []int32
}

func (d *flawedDrafter) Begin(text []int32, limit, _ int, _ bool) {
	d.drafts = nil
	for at := len(text) - 1; at < len(*d.answer) && len(d.drafts) < limit; at++ {
		d.drafts = append(d.drafts, (*d.answer)[at])
		if at%5 == 4 {
			d.drafts[len(d.drafts)-1] = 1
		}
	}
}

func (d *flawedDrafter) Tokens() []int32             { return d.drafts }
func (*flawedDrafter) WantsLayer() bool              { return false }
func (*flawedDrafter) Offer(int32, float32, float32) {}

func TestDraftsDoNotChangeAConstrainedAnswer(t *testing.T) {
	var want []int32
	plain, model := startFixture(t, fullFixture, contract.Settings{Threads: 1, Window: 1}, engine.Options{})
	newDrafter := func(*draft.Costs) engine.Drafter { return &flawedDrafter{answer: &want} }
	drafting, _ := startFixture(t, fullFixture, contract.Settings{Threads: 1}, engine.Options{NewDrafter: newDrafter})
	for seed := range uint64(8) {
		spec := forced(marshal(generateArguments(seed).schema))
		spec.Reasoning = grammar.Reasoning{Start: grammar.ReasoningOpen, Budget: 6}
		request := forcedRequest(model, &spec, seed)
		want, _ = generate(t, plain, request)
		if got, _ := generate(t, drafting, request); !slices.Equal(got, want) {
			t.Fatalf("%q became %q", model.Tokenizer.Decode(want), model.Tokenizer.Decode(got))
		}
	}
	if s := drafting.Status(); s.Accepted == 0 || s.Accepted == s.Drafted {
		t.Errorf("%d of %d drafts were accepted", s.Accepted, s.Drafted)
	}
}
