package model

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"strata/internal/engine/device"
	"strata/internal/engine/model/modeltest"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/quant"
)

func randomTokens(rng *rand.Rand, r *Runner, n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = rng.Int32N(int32(r.model.Vocab))
	}
	return tokens
}

func startWithDraft(t *testing.T, s setup, fixture *modeltest.Fixture) *Runner {
	t.Helper()
	if fixture.DraftPath == "" {
		return s.start(t, fixture.Path)
	}
	return s.start(t, fixture.Path, fixture.DraftPath)
}

func draftLogits(t *testing.T, s *Sequence, guesses []int32) (logits []float32) {
	t.Helper()
	if err := s.Reserve(len(guesses)); err != nil {
		t.Fatal(err)
	}
	for ahead, token := range guesses {
		logits = append(logits, must(s.runner.DraftLogits([]DraftToken{{s, token, ahead}}))...)
	}
	return logits
}

// A case's rows each have the model's hidden state, but for the last two, which have the draft layer's own.
func checkDraftLogits(t *testing.T, r *Runner, fixture *modeltest.Fixture) {
	t.Helper()
	for name, c := range fixture.MTP.Whole {
		s, got, last := must(r.NewSequence()), []float32(nil), len(c.Tokens)-3
		defer s.Free()
		if c.FirstRow > 0 {
			forward(t, r, Part{Sequence: s, Tokens: c.Tokens[:c.FirstRow]})
		}
		for row := c.FirstRow; row < last; row++ {
			got = append(got, draftLogits(t, s, c.Tokens[row:row+1])...)
			forward(t, r, Part{Sequence: s, Tokens: c.Tokens[row : row+1]})
		}
		got = append(got, draftLogits(t, s, c.Tokens[last:])...)
		if difference := largestDifference(got, fixture.Values(c.Logits)); !(difference <= modeltest.ToleranceF32) {
			t.Errorf("%s: logits are off by %g", name, difference)
		}
	}
}

func TestEveryFormOfTheDraftLayerMatchesTheReference(t *testing.T) {
	fixture, exact := modeltest.Load(t, "qwen4exp"), setup{usual.variant, 2, quant.F32}
	if len(fixture.MTP.Whole) != 2 {
		t.Fatal("the fixture lacks its cases")
	}
	t.Run("a file of its own", func(t *testing.T) {
		checkDraftLogits(t, exact.start(t, fixture.Path, fixture.DraftPath), fixture)
	})

	shared := gguftest.Load(t, fixture.DraftPath)
	shared.Remove("token_embd.weight")
	shared.Remove("output.weight")
	shared.Meta["qwen4exp.nextn_shared_target_tensors"] = true
	shared.Meta["qwen4exp.attention.compress_ratios"] = []int32{0, 0, 0, 4, 0, 0, 0, 4, 0}
	t.Run("borrowing the embedding", func(t *testing.T) {
		checkDraftLogits(t, exact.start(t, fixture.Path, shared.Write()), fixture)
	})

	whole := gguftest.Load(t, fixture.Path)
	whole.Tensors = append(whole.Tensors, shared.Tensors...)
	for _, key := range []string{"block_count", "nextn_predict_layers", "attention.compress_ratios"} {
		whole.Meta["qwen4exp."+key] = shared.Meta["qwen4exp."+key]
	}
	path := whole.Write()
	t.Run("inside the model", func(t *testing.T) { checkDraftLogits(t, exact.start(t, path, path), fixture) })
	t.Run("inside the model, and unused", func(t *testing.T) {
		c := fixture.Cases["short"]
		difference := largestDifference(allLogits(t, exact.start(t, path), c.Tokens, 4), fixture.Values(c.Logits))
		if !(difference <= modeltest.ToleranceF32) {
			t.Errorf("logits are off by %g", difference)
		}
	})
}

// The sequence keeps taking back wrong tokens, drafting, and being resumed from snapshots of itself.
func TestRewindingAndResumingLeaveNoTrace(t *testing.T) {
	for _, architecture := range modeltest.Architectures {
		t.Run(architecture, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(7, 8))
			r := startWithDraft(t, setup{usual.variant, 2, quant.Q8_0}, modeltest.Load(t, architecture))
			tokens, vocab := randomTokens(rng, r, 290), r.model.Vocab
			want, s := allLogits(t, r, tokens, 100), must(r.NewSequence())
			for at := 0; at < len(tokens); {
				right := min(1+rng.IntN(9), len(tokens)-at)
				part := Part{
					Sequence: s, Tokens: slices.Concat(tokens[at:][:right],
						randomTokens(rng, r, rng.IntN(device.MaxTentative+1))),
				}
				part.Outputs = len(part.Tokens)
				part.Tentative = min(len(part.Tokens)-right+rng.IntN(right+1), device.MaxTentative)
				if !slices.Equal(forward(t, r, part)[:right*vocab], want[at*vocab:][:right*vocab]) {
					t.Fatalf("other bits at position %d", at)
				}
				if at += right; r.model.CanDraft() {
					draftLogits(t, s, randomTokens(rng, r, device.MaxTentative))
				}
				if rng.IntN(3) > 0 {
					s.Rewind(at)
					continue
				}
				snapshot := must(s.Checkpoint()).Snapshot
				resumed := must(r.Resume(snapshot, s.Earliest(), tokens[:at], s.Pages()))
				snapshot.Free()
				s.Free()
				s = resumed
			}
			if r.model.CanDraft() {
				straight := must(r.NewSequence())
				forward(t, r, Part{Sequence: straight, Tokens: tokens})
				if !slices.Equal(draftLogits(t, s, tokens[:3]), draftLogits(t, straight, tokens[:3])) {
					t.Error("the draft layer gives other bits")
				}
				straight.Free()
			}
			if s.Free(); r.Used() != 0 {
				t.Errorf("%d bytes are still in use", r.Used())
			}
		})
	}
}

func TestAnInt8CacheStaysCloseAndIsSmaller(t *testing.T) {
	for _, architecture := range []string{"qwen4exp", "qwen35"} {
		fixture := modeltest.Load(t, architecture)
		r, c := setup{usual.variant, 2, quant.Q8_0}.start(t, fixture.Path), fixture.Cases["short"]
		// Eight bits err 16 times as much as the 11 of F16, with which llama.cpp is off by 0.006 here.
		difference := largestDifference(allLogits(t, r, c.Tokens, 4), fixture.Values(c.Logits))
		if !(difference <= 0.2) {
			t.Errorf("%s: logits are off by %g", architecture, difference)
		}
		half := must(New(gguftest.Open(t, fixture.Path), Options{Cache: quant.F16}))
		if 10*r.model.PageBytes > 6*half.PageBytes || r.model.Identity == half.Identity {
			t.Errorf("%s: a page has %d bytes, against %d", architecture, r.model.PageBytes, half.PageBytes)
		}
	}
}

func TestABadModelIsRefusedByName(t *testing.T) {
	fixture := modeltest.Load(t, "qwen4exp")
	set := func(key string, value any) func(*gguftest.Model) {
		return func(m *gguftest.Model) { m.Meta[key] = value }
	}
	for want, damage := range map[string]func(*gguftest.Model){
		`architecture "mamba" is not supported`:  set("general.architecture", "mamba"),
		"general.architecture is missing":        func(m *gguftest.Model) { delete(m.Meta, "general.architecture") },
		"qwen4exp.expert_count is missing":       func(m *gguftest.Model) { delete(m.Meta, "qwen4exp.expert_count") },
		"qwen4exp.block_count is not an integer": set("qwen4exp.block_count", "eight"),
		"head_count is 0":                        set("qwen4exp.attention.head_count", uint32(0)),
		"embedding_length is 4000000000":         set("qwen4exp.embedding_length", uint32(4e9)),
		"expert_used_count is 15":                set("qwen4exp.expert_used_count", uint32(15)),
		"blk.8.attn_qkv.weight is missing":       set("qwen4exp.block_count", uint32(1e7)),
		"ssm_norm.weight is missing":             func(m *gguftest.Model) { m.Remove("blk.2.ssm_norm.weight") },
		"has the shape [96 192], but":            set("qwen4exp.ssm.state_size", uint32(32)),
		"can't share 4 key heads":                set("qwen4exp.attention.head_count_kv", uint32(4)),
		"34 rotated numbers":                     set("qwen4exp.rope.dimension_count", uint32(34)),
		`scaling of type "longrope"`:             set("qwen4exp.rope.scaling.type", "longrope"),
		"has no entry for layer 3":               set("qwen4exp.attention.compress_ratios", []int32{0}),
		"head 3 needs 9000 from":                 set("qwen4exp.ple.head_vocab_sizes", []uint64{1, 1, 1, 9000}),
		"the n-gram table, per_layer_token_embd": func(m *gguftest.Model) { m.Remove("per_layer_token_embd.weight") },
		`"blk.3.attn_q.bias" is not part`: func(m *gguftest.Model) {
			m.Tensors = append(m.Tensors, &gguftest.Tensor{
				Name: "blk.3.attn_q.bias", Shape: []int{1}, Data: make([]byte, 4),
			})
		},
	} {
		m := gguftest.Load(t, fixture.Path)
		damage(m)
		path := m.Write()
		if _, err := New(gguftest.Open(t, path), Options{}); err == nil || !strings.HasPrefix(err.Error(), path) ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want the path and %q", err, want)
		}
	}
	other := gguftest.Open(t, modeltest.Load(t, "qwen3").Path)
	if _, err := New(gguftest.Open(t, fixture.Path), Options{Draft: other}); err == nil ||
		!strings.HasPrefix(err.Error(), other.Path) {
		t.Errorf("another model as the draft layer: got %v", err)
	}
}
