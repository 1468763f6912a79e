package vulkan

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/files/quant"
)

func amd(driver uint32, rdna3 bool) *vk.Physical {
	return &vk.Physical{
		Vendor: vk.VendorAMD, DriverID: driver, MixedDotProducts: rdna3, SubgroupSize: 64, SubgroupSizes: []int{32, 64},
		Matrices: []vk.MatrixShape{{M: 16, N: 16, K: 16}},
	}
}

func intel(n int, sizes ...int) *vk.Physical {
	return &vk.Physical{
		Vendor: vk.VendorIntel, SubgroupSize: 32, SubgroupSizes: sizes, Matrices: []vk.MatrixShape{{M: 8, N: n, K: 16}},
	}
}

// The exceptions for matrices are those that llama.cpp's Vulkan back end has found.
func TestDefaultsSuitTheCard(t *testing.T) {
	const mesa = 3
	nvidia := &vk.Physical{Vendor: 0x10de, SubgroupSize: 32, SubgroupSizes: []int{32}, Matrices: amd(0, true).Matrices}
	for name, c := range map[string]struct {
		card                 *vk.Physical
		size                 int
		matrices, everOffers bool
	}{
		"NVIDIA":                  {nvidia, 32, true, true},
		"RDNA 2 on Windows":       {amd(vk.DriverAMD, false), 32, false, false},
		"RDNA 2 with AMDVLK":      {amd(vk.DriverAMDOpenSource, false), 32, false, false},
		"RDNA 3 on Windows":       {amd(vk.DriverAMD, true), 64, true, true},
		"RDNA 3 with Mesa":        {amd(mesa, true), 64, true, true},
		"Vega, which has only 64": {&vk.Physical{Vendor: vk.VendorAMD, SubgroupSize: 64}, 64, false, false},
		"Arc A":                   {intel(8, 8, 16, 32), 16, false, true},
		"Arc B":                   {intel(16, 16, 32), 16, true, true},
	} {
		got := defaultTuning(c.card, contract.GPUAll)
		offers := slices.ContainsFunc(subgroupsAndMatrices(c.card, contract.GPUAll, got), func(t Tuning) bool {
			return t.Matrices
		})
		if got.SubgroupSize != c.size || got.Matrices != c.matrices || got.Basic || offers != c.everOffers {
			t.Errorf("%s: %v, and matrices are a candidate: %v", name, got, offers)
		}
		basic := defaultTuning(c.card, contract.GPUBasic)
		if !basic.Basic || basic.Matrices || basic.SubgroupSize != c.card.SubgroupSize {
			t.Errorf("%s, basic: %v", name, basic)
		}
	}
}

// card is an RDNA 3 whose times and faults are given. It starts with subgroups of 64 and matrices.
type card struct {
	features contract.GPUFeatures
	earlier  *Verdict
	seconds  func(t Tuning) float64
	fault    func(t Tuning, types []quant.Type) error
	// checked are the tunings that passed, and timings counts the calls for times.
	checked []Tuning
	timings int
}

func (c *card) qualify(ctx context.Context, kind Kind, types ...quant.Type) (*Verdict, error) {
	q := qualifier{gpu: GPU{Kind: kind, physical: amd(vk.DriverAMD, true)}}
	q.Qualification = Qualification{Features: contract.GPUAll, Types: types, Earlier: c.earlier}
	if c.features != "" {
		q.Features = c.features
	}
	q.check = func(ctx context.Context, t Tuning, types []quant.Type, _ bool) error {
		if c.fault != nil && c.fault(t, types) != nil {
			return c.fault(t, types)
		}
		if ctx.Err() == nil {
			c.checked = append(c.checked, t)
		}
		return ctx.Err()
	}
	q.time = func(_ context.Context, t Tuning, p passes) ([]time.Duration, error) {
		c.timings++
		seconds := 1.0
		if c.seconds != nil {
			seconds = c.seconds(t)
		}
		if seconds == 0 {
			return nil, ErrLost
		}
		return slices.Repeat([]time.Duration{time.Duration(seconds * 1e9)}, len(p.rows)), nil
	}
	return q.run(ctx)
}

func failsIf(wrong func(t Tuning) bool) func(Tuning, []quant.Type) error {
	return func(t Tuning, _ []quant.Type) error {
		if wrong(t) {
			return fmt.Errorf("wrong with %v", t)
		}
		return nil
	}
}

func TestTheFastestSoundCandidateIsChosen(t *testing.T) {
	// Subgroups of 32 are faster, more so without matrices, and tiles are best above 20 rows.
	seconds := func(t Tuning) float64 {
		return float64(t.SubgroupSize+8*flag(t.Matrices)) * map[int]float64{12: 1, 20: 0.8, 32: 0.9}[t.FewRows]
	}
	narrowAndPlain := func(t Tuning) bool { return t.SubgroupSize == 32 && !t.Matrices }
	lostAt20 := func(t Tuning) float64 { return float64(flag(t.FewRows != 20)) }
	warmth := 0.0
	for name, c := range map[string]struct {
		card     card
		size     int
		matrices bool
		fewRows  int
	}{
		"all are sound":          {card{seconds: seconds}, 32, false, 20},
		"the fastest is wrong":   {card{seconds: seconds, fault: failsIf(narrowAndPlain)}, 32, true, 20},
		"one loses the GPU":      {card{seconds: lostAt20}, 64, true, 12},
		"matrices are forbidden": {card{seconds: seconds, features: contract.GPUNoMatrices}, 32, false, 20},
		"only basic is allowed":  {card{seconds: seconds, features: contract.GPUBasic}, 64, false, 20},
		"gains are within noise": {card{seconds: func(t Tuning) float64 { return 5000 + seconds(t) }}, 64, true, 12},
		"the card is waking up": {card{seconds: func(Tuning) float64 {
			warmth++
			return 1 / warmth
		}}, 64, true, 12},
	} {
		v := must(c.card.qualify(t.Context(), Discrete))
		got := v.Tuning
		if got.SubgroupSize != c.size || got.Matrices != c.matrices || got.FewRows != c.fewRows || v.Failure != "" {
			t.Errorf("%s: %+v", name, v)
		}
		if !slices.Contains(c.card.checked, got) {
			t.Errorf("%s: %v has not passed the self-test", name, got)
		}
		if c.card.features != "" && slices.ContainsFunc(v.Trials, func(t Trial) bool { return t.Tuning.Matrices }) {
			t.Errorf("%s: matrices were tried", name)
		}
	}
}

func TestEveryChoiceCanChange(t *testing.T) {
	want := Tuning{SubgroupSize: 32, Matrices: true, FewRows: 32, BusyThreads: 1 << 14}
	c := &card{seconds: func(t Tuning) float64 {
		return float64(1 + flag(t.SubgroupSize != 32) + flag(!t.Matrices) + flag(t.FewRows != 32) +
			flag(t.BusyThreads != 1<<14) + flag(t.WideTiles) + flag(t.SubmitAhead))
	}}
	v := must(c.qualify(t.Context(), Discrete))
	// The first winner took 5 seconds, against 6.
	if first := v.Trials[0]; v.Tuning != want || first.Change != "subgroups of 32" || math.Abs(6*first.Time-5) > 1e-9 {
		t.Errorf("got %+v", v)
	}
}

func TestAFailedCheckTurnsFeaturesOffBeforeTheGPUIsGivenUp(t *testing.T) {
	// Matrices would win if they were tried again.
	seconds := func(t Tuning) float64 { return 2 - float64(flag(t.Matrices)) }
	for name, c := range map[string]struct {
		wrong     func(Tuning) bool
		wantBasic bool
	}{
		"matrices":        {func(t Tuning) bool { return t.Matrices && t.SubgroupSize == 64 }, false},
		"another feature": {func(t Tuning) bool { return !t.Basic }, true},
	} {
		v := must((&card{seconds: seconds, fault: failsIf(c.wrong)}).qualify(t.Context(), Discrete))
		if v.Tuning.Matrices || v.Tuning.Basic != c.wantBasic || !strings.Contains(v.Failure, "64, cooperative") {
			t.Errorf("%s: %+v", name, v)
		}
	}
	always := failsIf(func(Tuning) bool { return true })
	if v, err := (&card{fault: always}).qualify(t.Context(), Discrete); err == nil {
		t.Errorf("a card that is always wrong got %+v", v)
	}
	crowded := &card{fault: func(t Tuning, _ []quant.Type) error {
		if t.Matrices {
			return ErrOutOfMemory
		}
		return nil
	}}
	if v, err := crowded.qualify(t.Context(), Discrete); !errors.Is(err, ErrOutOfMemory) {
		t.Errorf("a lack of memory was blamed on a feature: %+v, %v", v, err)
	}
}

func TestAnotherModelsTypesAreChecked(t *testing.T) {
	var asked []quant.Type
	c := &card{fault: func(t Tuning, types []quant.Type) error {
		asked = slices.Clone(types)
		if t.Matrices && slices.Contains(types, quant.Q6_K) {
			return errors.New("Q6_K is wrong")
		}
		return nil
	}}
	c.earlier = must(c.qualify(t.Context(), Discrete, quant.Q4_K, quant.F32, quant.Q4_K))
	if !c.earlier.Covers([]quant.Type{quant.Q4_K}) || c.earlier.Covers([]quant.Type{quant.Q4_K, quant.Q8_0}) {
		t.Errorf("%+v covers the wrong types", c.earlier)
	}
	c.timings = 0
	v := must(c.qualify(t.Context(), Discrete, quant.Q4_K, quant.Q8_0))
	if !slices.Equal(asked, []quant.Type{quant.Q8_0}) || c.timings > 0 || len(v.Types) != 3 || !v.Tuning.Matrices {
		t.Errorf("a sound type: %+v, after checking %v and %d timings", v, asked, c.timings)
	}
	v = must(c.qualify(t.Context(), Discrete, quant.Q6_K))
	if v.Tuning.Matrices || !slices.Equal(asked, []quant.Type{quant.F32, quant.Q4_K, quant.Q6_K}) {
		t.Errorf("a wrong type: %+v, after checking %v", v, asked)
	}
}

func TestTuningEndsWithinAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &card{seconds: func(t Tuning) float64 {
			time.Sleep(8 * time.Second)
			return float64(t.SubgroupSize) / float64(t.FewRows)
		}}
		began := time.Now()
		v := must(c.qualify(t.Context(), Discrete))
		// The first choice was made in time. The last had a faster candidate, but its turn never came.
		if took := time.Since(began); took >= time.Minute || v.Tuning.SubgroupSize != 32 || v.Tuning.FewRows != 12 {
			t.Errorf("after %v: %+v", took, v)
		}
	})
}

func TestTuningEndsWhenTheGPUHangs(t *testing.T) {
	c := &card{seconds: func(t Tuning) float64 { return float64(t.SubgroupSize) }}
	c.fault = func(t Tuning, _ []quant.Type) error {
		if t.SubgroupSize == 32 {
			return explain(vk.ErrHung)
		}
		return nil
	}
	// The first choice times its three candidates, and the default twice.
	if v := must(c.qualify(t.Context(), Discrete)); v.Tuning.SubgroupSize != 64 || c.timings != 5 {
		t.Errorf("%+v, after %d timings", v, c.timings)
	}
}

func TestSoftwareIsNotTimed(t *testing.T) {
	c := new(card)
	if v := must(c.qualify(t.Context(), Software)); c.timings > 0 || len(v.Trials) > 0 || len(c.checked) != 1 {
		t.Errorf("%+v, after %+v", v, c)
	}
}

func TestEveryDefaultIsACandidate(t *testing.T) {
	p := amd(vk.DriverAMD, true)
	start := defaultTuning(p, contract.GPUAll)
	for _, c := range choices {
		if !slices.Contains(c.candidates(p, contract.GPUAll, start), start) {
			t.Errorf("%s lacks its default", c.name)
		}
	}
}

func TestTheShortTestCoversTheModelsTypes(t *testing.T) {
	for kind, want := range map[Kind][]string{
		Discrete: {"IQ1_M/embed", "IQ1_M/product of few rows", "IQ1_M/product of many rows", "IQ1_M/mixture"},
		Software: {"IQ1_M/embed"},
	} {
		for _, onlyTypes := range []bool{false, true} {
			var names []string
			for _, c := range shortTest(kind, []quant.Type{quant.IQ1_M}, onlyTypes)[0].suite.Checks {
				names = append(names, c.Name)
			}
			if rest := len(names) - len(want); rest < 0 || !slices.Equal(names[rest:], want) || rest == 0 != onlyTypes {
				t.Errorf("%s: %q", kind, names)
			}
		}
	}
}

func TestTheShortTestHandsOffAndStreams(t *testing.T) {
	if !thorough {
		t.Skip("compiling its kernels takes too long")
	}
	gpu := testGPU(t)
	for _, p := range shortTest(gpu.Kind, nil, false) {
		var passed []string
		c := must(p.run(t.Context(), gpu, nil, func(name string) { passed = append(passed, name) }))
		attends := slices.ContainsFunc(passed, func(name string) bool { return strings.HasPrefix(name, "attention") })
		if !attends || c.Hits == 0 || c.Misses > 0 != p.partlyInRAM {
			t.Errorf("%+v, after %q", c, passed)
		}
	}
}

func TestTheWorkloadRuns(t *testing.T) {
	if !thorough {
		t.Skip("compiling its kernels takes too long")
	}
	w := newWorkload(workloadShape{width: 256, hidden: 32, experts: 12, heads: 6, depth: 200})
	for _, p := range []passes{{[]int{1, 4}, false}, {[]int{1}, true}} {
		if times := must(w.time(t.Context(), testGPU(t), p, nil)); len(times) != len(p.rows) || slices.Min(times) <= 0 {
			t.Errorf("got %v", times)
		}
	}
}
