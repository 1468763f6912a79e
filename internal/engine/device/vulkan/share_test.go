package vulkan

import (
	"slices"
	"testing"

	"strata/internal/engine/model"
	"strata/internal/engine/model/modeltest"
	"strata/internal/files/quant"
)

func TestTheCPUsShareEndsALayerSoonest(t *testing.T) {
	// Sending an expert takes a second, and a row crosses for nothing unless it has a size.
	const rows = 100
	even, skewed := slices.Repeat([]float64{50}, 12), slices.Concat(make([]float64, 6), slices.Repeat([]float64{50}, 6))
	for _, c := range []struct {
		name           string
		costs          costs
		choices        []float64
		rowBytes, want int
	}{
		{"nothing measured", costs{}, even, 0, 0},
		{"equal speeds", costs{busByte: 1e-3, expert: 0.5, choice: 0.01}, even, 0, 6},
		{"a CPU of half the speed", costs{busByte: 1e-3, expert: 1, choice: 0.02}, even, 0, 4},
		{"unchosen experts cost the CPU nothing", costs{busByte: 1e-3, expert: 1, choice: 0.02}, skewed, 0, 8},
		{"the mixers hide half of the bus", costs{busByte: 1e-3, expert: 1, mixerRow: 0.06}, even, 0, 3},
		{"the mixers hide all of it", costs{busByte: 1e-3, expert: 1, mixerRow: 0.12}, even, 0, 0},
		{"the rows are as large as the experts", costs{busByte: 1e-3, expert: 1}, even, 60, 0},
	} {
		if got := c.costs.cpuShare(c.choices, rows, c.rowBytes, 1000); got != c.want {
			t.Errorf("%s: the CPU takes %d experts, want %d", c.name, got, c.want)
		}
	}
}

func TestTheCPUComputesTheColdestExpertsOfAPrefill(t *testing.T) {
	fixture := modeltest.Load(t, "qwen4exp")
	m, c := build(t, fixture.Path, "", quant.F32), fixture.Cases["long"]
	config := sharing(t, m, 0)
	config.StreamRows, config.Share = 13, true
	d := open(t, config)
	r, s := start(t, m, d), &d.experts.stream
	if s.costs.busByte <= 0 || s.costs.expert+s.costs.choice <= 0 {
		t.Errorf("the load measured %+v", s.costs)
	}

	// Whatever the mixers really take is nothing beside these. The rows' crossing is worth less than one expert's.
	l, hot := d.experts.layers[0], []int32{1, 4, 5}
	s.costs = costs{busByte: 1, choice: float64(l.slotBytes)}
	config.Policy.Observe(0, 32, slices.Repeat(hot, 1000))
	if sent := d.toSend(l, 1); !slices.Equal(sent[:2], []int{1, 4}) || !slices.Contains(sent, 5) || len(sent) > 6 {
		t.Errorf("experts %v are sent, when %v are hot", sent, hot)
	}

	s.costs = costs{busByte: 1, expert: float64(l.slotBytes)}
	r.SetSlicing(model.Slicing{MixerRows: 16, FeedRows: 7})
	got := r.logits(c.Tokens[:13], 13)
	expectClose(t, got, fixture.Values(c.Logits)[:len(got)], modeltest.ToleranceF32)
	for _, h := range s.halves {
		table := view[uint64](h.table)
		if !slices.Contains(table, 0) || slices.Max(table) == 0 {
			t.Errorf("a layer's experts were not shared out: their addresses were %v", table)
		}
	}
}
