package vulkan

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"strata/internal/engine/device"
	"strata/internal/engine/model"
	"strata/internal/engine/model/modeltest"
	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
)

func TestADecodeStepHasFewBarriers(t *testing.T) {
	const released = 208 // barriers, which e1d53c0 takes for this model
	m := build(t, modeltest.Load(t, "qwen4exp").Path, "", quant.F32)
	d := open(t, sharing(t, m, 7))
	r, tokens := start(t, m, d), randomTokens(m, 4)
	for _, rows := range []int{1, 4} {
		counts := d.Counters()
		r.logits(tokens[:rows], rows)
		if got := since(d, counts).Barriers; 4*got > 3*released {
			t.Errorf("%d rows take %d barriers, which is not a quarter fewer than %d", rows, got, released)
		}
	}
}

func TestADraftIsTheCPUsAndReadsBackUnderAKilobyte(t *testing.T) {
	fixture := modeltest.Load(t, "qwen4exp")
	m := build(t, fixture.Path, fixture.DraftPath, quant.F32)
	var text []int32 // puts every token on the shortlist
	for token := 0; token < m.Vocab; token += device.PartTokens(m.Vocab) {
		text = append(text, int32(token))
	}
	d := open(t, Config{})
	propose := func(r runner) (proposal model.Proposal, readBack int64) {
		s := must(r.NewSequence())
		defer s.Free()
		r.last(s, text)
		before := d.Counters()
		return must(r.Draft([]model.DraftToken{{Sequence: s, Token: 5}}))[0], since(d, before).ReadBackBytes
	}
	got, readBack := propose(start(t, m, d))
	want, _ := propose(start(t, m, newCPU()))
	if got.Token != want.Token || !(math.Abs(float64(got.Probability/want.Probability-1)) < 0.01) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	// The token and its probability, and the layer's choices of experts with their weights.
	if want := int64(8 + 8*m.Mixtures[0].Used); readBack != want || readBack >= 1000 {
		t.Errorf("%d bytes were read back, want %d", readBack, want)
	}
}

// loadOutput gives a device an output matrix of float32 values.
func loadOutput(t *testing.T, values []float32, cols int) (*Device, *device.Weight) {
	t.Helper()
	var inventory device.Inventory
	output := inventory.Add(device.Weight{
		Type: quant.F32, Rows: len(values) / cols, Cols: cols, Count: 1,
		Source: bytes.NewReader(must(binary.Append(nil, binary.LittleEndian, values))),
	})
	d := open(t, Config{})
	t.Cleanup(d.Close)
	must(0, d.Load(t.Context(), &inventory, nil, func(int64) {}))
	return d, output
}

func TestTheLikeliestTokenComesFromTheShortlist(t *testing.T) {
	const partTokens, cols = 5, 8
	rng := rand.New(rand.NewPCG(1, 2))
	weights := quanttest.Floats(rng, device.VocabularyParts*partTokens*cols)
	d, output := loadOutput(t, weights, cols)
	for _, rows := range []int{1, 6, 1, 6, 1} {
		x, among := quanttest.Floats(rng, rows*cols), device.Shortlist(rng.Uint64()&rng.Uint64())
		got := must(d.Read(d.Likeliest(d.Upload(x, cols), output, among)))
		d.Release(0)
		for row := range rows {
			weightOf, total := make([]float64, output.Rows), 0.0
			for token := range weightOf {
				logit := 0.0
				for i := range cols {
					logit += float64(weights[token*cols+i] * x[row*cols+i])
				}
				weightOf[token] = math.Exp(logit) * float64(among>>(token/partTokens)&1)
				total += weightOf[token]
			}
			want := slices.Index(weightOf, slices.Max(weightOf))
			if int(got[2*row]) != want || !(math.Abs(float64(got[2*row+1])-weightOf[want]/total) < 1e-4) {
				t.Errorf("row %d of %d: got %v, want %d and %g", row, rows, got[2*row:][:2], want, weightOf[want]/total)
			}
		}
	}
	if n := d.Counters().Recordings; n != 2 {
		t.Errorf("%d recordings for two numbers of rows", n)
	}
}

func TestTiedAndDamagedLogitsGiveAToken(t *testing.T) {
	const vocab = 3 * device.VocabularyParts
	d, output := loadOutput(t, slices.Repeat([]float32{1}, vocab), 1)
	x := []float32{2, float32(math.NaN()), float32(math.Inf(1)), float32(math.Inf(-1))}
	got := must(d.Read(d.Likeliest(d.Upload(x, 1), output, 0b10100)))
	if got[0] != 6 || math.Abs(float64(got[1])-1.0/6) > 1e-6 {
		t.Errorf("of six equal logits: %v", got[:2])
	}
	for pair := range slices.Chunk(got, 2) {
		if !(pair[0] >= 0 && pair[0] < vocab && pair[1] >= 0 && pair[1] <= 1) {
			t.Errorf("got %v", got)
		}
	}
}

func TestOnlyASumThatNeedsNoReadHoldsTheQueueBack(t *testing.T) {
	fixture := modeltest.Load(t, "qwen4exp")
	c := fixture.Cases["long"]
	for _, setup := range []struct {
		name                 string
		ahead, inFile, gated bool
	}{
		{"ahead", true, false, true},
		{"in turn", false, false, false},
		{"some in the file", true, true, false},
	} {
		t.Run(setup.name, func(t *testing.T) {
			m := build(t, fixture.Path, "", quant.F32)
			config := sharing(t, m, 2)
			if setup.inFile {
				config.Held = slices.Repeat([]int{2}, len(config.Slots))
			}
			config.Policy = nil
			d := open(t, config)
			d.tuning.SubmitAhead = setup.ahead
			got := start(t, m, d).logits(c.Tokens[:6], 1, 4, 1)
			expectClose(t, got, fixture.Values(c.Logits)[:len(got)], modeltest.ToleranceF32)
			if want := 3 * len(m.Mixtures) * flag(setup.gated); int(d.gate.Opened) != want {
				t.Errorf("%d submissions waited for a sum, want %d", d.gate.Opened, want)
			}
		})
	}
}

// A pass that is given up leaves a sum that was put off. The queue must drain all the same.
func TestAnAbandonedPassHoldsNothingUp(t *testing.T) {
	fixture := modeltest.Load(t, "qwen4exp")
	m, c := build(t, fixture.Path, "", quant.F32), fixture.Cases["long"]
	d := open(t, sharing(t, m, 2))
	r := start(t, m, d)
	abandon := func() {
		defer d.Release(d.Mark())
		for _, op := range m.Mixtures[:2] {
			d.Mixture(d.Upload(slices.Repeat([]float32{1}, m.Width), m.Width), op, make([]error, 1))
		}
		if d.owed.routed == 0 {
			t.Error("no sum was put off")
		}
		must(0, d.queue.Wait(d.queue.Submitted))
	}
	abandon()
	got := r.logits(c.Tokens[:2], 1)
	expectClose(t, got, fixture.Values(c.Logits)[:len(got)], modeltest.ToleranceF32)
	abandon() // and the device is closed like that
}
