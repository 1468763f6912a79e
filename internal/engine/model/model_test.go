package model

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/model/modeltest"
	"strata/internal/files/gguf"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/quant"
	"strata/internal/sys/arena"
)

type setup struct {
	variant kernel.Variant
	threads int
	cache   quant.Type
}

var usual = setup{kernel.Variants()[0], 2, quant.F16}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// start loads a model, and the draft layer if a second path is given.
func (s setup) start(tb testing.TB, path string, draft ...string) *Runner {
	tb.Helper()
	o := Options{Cache: s.cache}
	for _, path := range draft {
		o.Draft = gguftest.Open(tb, path)
	}
	m := must(New(gguftest.Open(tb, path), o))
	d := cpu.New(s.variant, s.threads, nil)
	tb.Cleanup(d.Close)
	ram := must(arena.New(d.RAMBytes(&m.Inventory)))
	tb.Cleanup(ram.Close)
	if err := d.Load(tb.Context(), &m.Inventory, ram.Bytes, func(int64) {}); err != nil {
		tb.Fatal(err)
	}
	return NewRunner(m, d, nil)
}

// tableRows reads a part's rows one by one.
type tableRows struct {
	table *gguf.Tensor
	rows  []int64
}

func (t *tableRows) Take(dst []float32, n int) {
	width := t.table.Shape[0]
	stored := make([]byte, t.table.Type.RowBytes(width))
	for i, row := range t.rows[:n] {
		must(t.table.ReadAt(stored, row*int64(len(stored))))
		t.table.Type.Decode(dst[i*width:][:width], stored)
	}
	t.rows = t.rows[n:]
}

// prepare makes room for a part, and finds its rows of the table.
func prepare(tb testing.TB, r *Runner, part Part) Part {
	tb.Helper()
	if err := part.Sequence.Reserve(len(part.Tokens)); err != nil {
		tb.Fatal(err)
	}
	if before, n := part.Sequence.Tokens(), r.model.NGrams; n != nil {
		part.Rows = &tableRows{n.Table, n.AppendRows(nil, slices.Concat(before, part.Tokens), len(before))}
	}
	return part
}

func forward(tb testing.TB, r *Runner, parts ...Part) []float32 {
	tb.Helper()
	for i, part := range parts {
		parts[i] = prepare(tb, r, part)
	}
	return must(r.Forward(tb.Context(), parts))
}

// allLogits reads tokens in chunks of the given size.
func allLogits(tb testing.TB, r *Runner, tokens []int32, size int) (logits []float32) {
	tb.Helper()
	s := must(r.NewSequence())
	defer s.Free()
	for chunk := range slices.Chunk(tokens, size) {
		logits = append(logits, forward(tb, r, Part{Sequence: s, Tokens: chunk, Outputs: len(chunk)})...)
	}
	return logits
}

func largestDifference(got, want []float32) (largest float64) {
	if len(got) != len(want) {
		return math.Inf(1)
	}
	for i := range want {
		largest = max(largest, math.Abs(float64(got[i]-want[i])))
	}
	return largest
}

func TestLogitsMatchTransformers(t *testing.T) {
	for _, architecture := range modeltest.Architectures {
		fixture := modeltest.Load(t, architecture)
		for _, variant := range kernel.Variants() {
			for cache, tolerance := range map[quant.Type]float64{
				quant.F32: modeltest.ToleranceF32, quant.F16: modeltest.ToleranceF16,
			} {
				t.Run(fmt.Sprint(architecture, "/", variant.Name, "/", cache), func(t *testing.T) {
					checkLogits(t, setup{variant, 2, cache}, fixture, tolerance)
				})
			}
		}
	}
}

func checkLogits(t *testing.T, s setup, fixture *modeltest.Fixture, tolerance float64) {
	t.Helper()
	r := s.start(t, fixture.Path)
	for name, c := range fixture.Cases {
		whole := allLogits(t, r, c.Tokens, len(c.Tokens))
		if difference := largestDifference(whole, fixture.Values(c.Logits)); !(difference <= tolerance) {
			t.Errorf("%s: logits are off by %g", name, difference)
		}
		if s.variant.Name == kernel.Plain.Name && name == "long" {
			continue // too slow
		}
		for _, size := range []int{1, 7} {
			if !slices.Equal(allLogits(t, r, c.Tokens, size), whole) {
				t.Errorf("%s: chunks of %d give other bits than one batch", name, size)
			}
		}
	}
}

func TestTableRowsMatchTransformers(t *testing.T) {
	fixture := modeltest.Load(t, "qwen4exp")
	m, c := must(New(gguftest.Open(t, fixture.Path), Options{})), fixture.Cases["eos"]
	if got := m.NGrams.AppendRows(nil, c.Tokens, 0); !slices.Equal(got, slices.Concat(c.TableRows...)) {
		t.Errorf("got %v, want %v", got, c.TableRows)
	}
}

// merge stacks tensors as newer converters do.
func merge(m *gguftest.Model, first, second, merged string) (count int) {
	for _, upper := range slices.Clone(m.Tensors) {
		prefix, ok := strings.CutSuffix(upper.Name, first+".weight")
		if !ok || !strings.HasPrefix(prefix, "blk.") {
			continue
		}
		lower, matrices := m.Remove(prefix+second+".weight"), slices.Concat(upper.Shape, []int{1})[2]
		var data []byte
		for i := range matrices {
			for _, half := range [][]byte{upper.Data, lower.Data} {
				data = append(data, half[i*len(half)/matrices:][:len(half)/matrices]...)
			}
		}
		upper.Name, upper.Data = prefix+merged+".weight", data
		upper.Shape[1] += lower.Shape[1]
		count++
	}
	return count
}

func TestMergedNamesAndOtherShardsGiveTheSameLogits(t *testing.T) {
	fixture := modeltest.Load(t, "qwen4exp")
	m := gguftest.Load(t, fixture.Path)
	merged := merge(m, "_down", "_inject", "_down_inject") + merge(m, "attn_qkv", "attn_gate", "attn_qkv_gate") +
		merge(m, "ssm_beta", "ssm_alpha", "ssm_beta_alpha") + merge(m, "ffn_gate_exps", "ffn_up_exps",
		"ffn_gate_up_exps")
	if merged != 16+6+6+8 {
		t.Fatalf("merged %d pairs", merged)
	}
	shards := m.WriteShards(3, func(t *gguftest.Tensor) int { return len(t.Name) % 3 })
	c := fixture.Cases["eos"]
	got := allLogits(t, setup{usual.variant, 2, quant.F32}.start(t, shards[2]), c.Tokens, 100)
	if difference := largestDifference(got, fixture.Values(c.Logits)); !(difference <= modeltest.ToleranceF32) {
		t.Errorf("logits are off by %g", difference)
	}
}

// The sequences are longer than a page and than the attention budget, and the weights are of mixed types.
func TestBatchMatesChunksAndThreadsChangeNoBit(t *testing.T) {
	for _, architecture := range modeltest.Architectures {
		t.Run(architecture, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(3, 4))
			path := modeltest.Quantised(t, rng, modeltest.Load(t, architecture).Path).Write()
			alone := setup{usual.variant, 1, quant.F16}.start(t, path)
			together, vocab := setup{usual.variant, 5, quant.F16}.start(t, path), alone.model.Vocab

			var left [3][]int32
			var want [3][]float32
			var sequences [3]*Sequence
			for i, length := range []int{300, 41, 263} {
				for range length {
					left[i] = append(left[i], rng.Int32N(int32(vocab)))
				}
				want[i], sequences[i] = allLogits(t, alone, left[i], length), must(together.NewSequence())
				defer sequences[i].Free()
			}
			for len(left[0])+len(left[1])+len(left[2]) > 0 {
				var parts []Part
				var expected []float32
				for _, i := range rng.Perm(len(left)) {
					if n := min(len(left[i]), 1<<rng.IntN(7)+rng.IntN(2)); n > 0 {
						parts = append(parts, Part{
							Sequence: sequences[i], Tokens: left[i][:n], Outputs: rng.IntN(n + 1),
						})
						expected = append(expected, want[i][(n-parts[len(parts)-1].Outputs)*vocab:n*vocab]...)
						left[i], want[i] = left[i][n:], want[i][n*vocab:]
					}
				}
				if !slices.Equal(forward(t, together, parts...), expected) {
					t.Fatalf("other bits, with %d, %d and %d tokens to go", len(left[0]), len(left[1]), len(left[2]))
				}
			}
		})
	}
}

// Only the rounding of activations to int8 parts the two, which a wrong layout or a wrong strip would far exceed.
func TestQuantisedModelsAgreeWithTheirDecodedWeights(t *testing.T) {
	for _, architecture := range modeltest.Architectures {
		fixture := modeltest.Load(t, architecture)
		m := modeltest.Quantised(t, rand.New(rand.NewPCG(5, 6)), fixture.Path)
		tokens := fixture.Cases["short"].Tokens
		got := allLogits(t, usual.start(t, m.Write()), tokens, 5)
		modeltest.Decode(m)
		want := allLogits(t, setup{kernel.Plain, 1, quant.F32}.start(t, m.Write()), tokens, 5)
		// The median is not moved by the few tokens for which rounding tips a choice of expert.
		var differences []float64
		for i := range want {
			differences = append(differences, math.Abs(float64(got[i]-want[i])))
		}
		slices.Sort(differences)
		if median := differences[len(differences)/2]; !(median < 0.1) {
			t.Errorf("%s: logits differ by a median of %g", architecture, median)
		}
	}
}

func TestADecodeStepAllocatesNothing(t *testing.T) {
	r := usual.start(t, modeltest.Load(t, "qwen35moe").Path)
	s := must(r.NewSequence())
	defer s.Free()
	forward(t, r, Part{Sequence: s, Tokens: make([]int32, 300)})
	parts, ctx := []Part{{Sequence: s, Tokens: []int32{7}, Outputs: 1}}, t.Context()
	if allocations := testing.AllocsPerRun(100, func() { must(r.Forward(ctx, parts)) }); allocations > 0 {
		t.Errorf("%v allocations a step", allocations)
	}
}

// The figures are from transformers' ROPE_INIT_FUNCTIONS.
func TestRopeScalingMatchesTransformers(t *testing.T) {
	for _, c := range []struct {
		kind              string
		factor, magnitude float32
		frequencies       []float32
	}{
		{"linear", 2.5, 1, []float32{0.4, 0.1264911, 0.04, 0.01264911, 0.004, 0.001264911, 0.0004, 0.0001264911}},
		{"yarn", 4, 1.1386294, []float32{
			1, 0.3162278, 0.08125, 0.01976424, 0.004375, 0.0007905695, 0.00025, 7.905695e-05,
		}},
	} {
		b := builder{Model: new(Model), files: new(gguf.Files), keys: keys{meta: gguf.Metadata{
			"rope.scaling.type": c.kind, "rope.scaling.factor": c.factor,
			"rope.scaling.original_context_length": uint32(1024),
		}}}
		got, near := b.newRope(16, false), func(a, b float32) bool { return math.Abs(float64(a/b-1)) < 1e-6 }
		if !slices.EqualFunc(got.Frequencies, c.frequencies, near) || !near(got.Magnitude, c.magnitude) {
			t.Errorf("%s: got %v", c.kind, got)
		}
	}
}
