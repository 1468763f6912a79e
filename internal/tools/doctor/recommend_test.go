package doctor

import (
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"strata/internal/contract"
	"strata/internal/hub"
	"strata/internal/plan"
	"strata/internal/tools/estimate"
	"strata/internal/tools/estimate/estimatetest"
)

var allOutlines = sync.OnceValues(func() ([]*estimate.Model, error) { return outlines(contract.Settings{}) })

// candidates judges the releases that may be recommended.
func candidates(t *testing.T, pc PC) (choices []Choice) {
	t.Helper()
	models, err := allOutlines()
	if err != nil {
		t.Fatal(err)
	}
	for i, release := range hub.Catalogue() {
		if release.Worth() > 0 {
			choices = append(choices, Choice{Release: release, Outlook: pc.Judge(models[i])})
		}
	}
	return choices
}

// testPC takes sizes in GiB, and how many times faster its processor is than two cores of Zen 3.
func testPC(ram, vram int64, faster float64) PC {
	machine := plan.Machine{TotalRAM: ram << 30, RAM: 1 << 30} // for now, other programs have the rest
	if vram > 0 {
		machine.GPU = &plan.GPU{VRAM: vram<<30 - 500<<20}
	}
	return PC{machine: idle(machine), limits: estimatetest.Zen3(faster)}
}

func TestRecommendationSuitsThePC(t *testing.T) {
	for _, c := range []struct {
		ram, vram int64
		faster    float64
		want      string
	}{
		{128, 24, 4, "qwen3.8-flash-next:ud-q4_k_xl-v3.1"},
		{64, 12, 3, "qwen3.8-flash-next:iq3_"},
		{32, 12, 3, "qwen3.8-flash-next-coder"},
		{32, 0, 2, "qwen3.6-35b-a3b"},
		{24, 0, 1, "qwen3.6-35b-a3b"},
		{16, 0, 1, "qwen3.6-35b-a3b"},
		{4, 0, 1, "qwen3.5-0.8b"},
		{128, 0, 0.1, "qwen3.5-0.8b"},
		{32, 32, 0.1, "qwen3.8-flash-next"},
	} {
		got, _ := Recommend(candidates(t, testPC(c.ram, c.vram, c.faster)))
		t.Logf("%+v: %s, %+v", c, got.Name, got.Outlook)
		if !strings.HasPrefix(got.Name, c.want) {
			t.Errorf("%+v: got %q", c, got.Name)
		}
	}
}

func TestAFullDiskGetsTheBestThatItHasRoomFor(t *testing.T) {
	choices := candidates(t, testPC(64, 12, 3))
	for i := range choices {
		choices[i].NoRoom = choices[i].Bytes > 30e9
	}
	best, _ := Best(choices)
	if got, _ := Recommend(choices); !strings.HasPrefix(got.Name, "qwen3.6-35b-a3b") || !best.NoRoom {
		t.Errorf("got %s, and with room %s", got.Name, best.Name)
	}
}

func TestALittleLessRAMChangesLittle(t *testing.T) {
	if testing.Short() {
		t.Skip("long arithmetic on one goroutine")
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for _, vram := range []int64{0, 0, 8, 12, 24} {
		pc := testPC(128, vram, 1+5*rng.Float64())
		pc.limits.Drive.BytesPerSecond = 0.5e9 + 4e9*rng.Float64()
		pc.machine.RAM = 8<<30 + rng.Int64N(1<<30)
		less := candidates(t, pc)
		for pc.machine.RAM < 80<<30 {
			pc.machine.RAM += 1 << 30
			more := candidates(t, pc)
			for i, m := range more {
				l := less[i]
				// With a GPU, more RAM means more saved prompts, whose indexes take VRAM from the experts.
				least := map[bool]float64{true: 0.98, false: 0.7}[vram == 0]
				jumps := m.Decode < least*l.Decode || m.Decode > 1.5*l.Decode || m.LongPrompt < 0.5*l.LongPrompt
				if l.Decode > 0 && jumps {
					t.Errorf("%v, %d free: %s goes from %+v to %+v", pc, pc.machine.RAM, m.Name, l.Outlook, m.Outlook)
				}
			}
			before, _ := Recommend(less)
			after, _ := Recommend(more)
			if change := after.Worth() / before.Worth(); change < 0.85 || change > 1.75 || before.Worth() < 0.5 {
				t.Errorf("%v, %d free: 1 GiB less turns %s into %s", pc, pc.machine.RAM, after.Name, before.Name)
			}
			less = more
		}
	}
}

func TestEstimatesHaveTwoDigits(t *testing.T) {
	for speed, want := range map[float64]string{0.44: "0.4", 9.94: "9.9", 9.96: "10", 87.4: "87", 1149: "1100"} {
		if got := Rough(speed); got != want {
			t.Errorf("%v is written %s, want %s", speed, got, want)
		}
	}
}
