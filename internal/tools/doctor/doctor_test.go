package doctor

import (
	"slices"
	"strings"
	"testing"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/device/vulkan"
	"strata/internal/plan"
	"strata/internal/text/shell"
	"strata/internal/tools/estimate"
)

func wantFinding(t *testing.T, r *Report, want string) {
	t.Helper()
	var text strings.Builder
	for _, f := range r.Findings {
		text.WriteString(f.Text + "\n" + f.Advice + "\n")
	}
	if !strings.Contains(text.String(), want) || (want == "") != (len(r.Findings) == 0) {
		t.Errorf("found %q, want %q", &text, want)
	}
}

func TestSlowDriveIsExplained(t *testing.T) {
	disk, ssd := Drive{ReadsPerSecond: 400, BytesPerSecond: 160e6}, Drive{ReadsPerSecond: 200e3, BytesPerSecond: 3e9}
	slowInSequence := Drive{ReadsPerSecond: 400, BytesPerSecond: 50e6}
	command := "strata serve --model org/repo:Q4 --ple-copy " + shell.Quote("my ssd")
	// On the disk, 128,000 single reads take 320 s and a sweep of 28.8 GB takes 180 s.
	for want, c := range map[string]struct {
		drive Drive
		use   tableUse
	}{
		"waits up to 3m0s":                    {drive: disk},
		"waits up to 5m20s for this drive":    {drive: slowInSequence},
		"waits up to 5m20s":                   {disk, tableUse{mode: contract.TableDirect}},
		"mmap, which brings that down to":     {disk, tableUse{mode: contract.TableMmap}},
		"28.8 GB n-gram table on one with --": {drive: disk},
		command:                               {disk, tableUse{fasterDir: "my ssd"}},
		"each start takes about 4m10s":        {drive: disk},
		"wait about 3m0s after each start":    {disk, tableUse{ram: 30e9}},
		"nothing, if fast is on an SSD":       {disk, tableUse{copyDir: "fast", fasterDir: "other"}},
		"":                                    {ssd, tableUse{fasterDir: "other"}},
	} {
		r := &Report{Model: &Model{WeightBytes: 40e9, TableBytes: 28.8e9, argument: "org/repo:Q4"}}
		r.judgeLoad(c.drive)
		c.use.rows = 16 * firstPrompt
		r.judgeTable(c.drive, c.use)
		wantFinding(t, r, want)
	}
}

func TestSlowGPUIsExplained(t *testing.T) {
	for want, c := range map[string]struct {
		free   int64
		speeds vulkan.Speeds
	}{
		"":                        {11 << 30, vulkan.Speeds{RoundTrip: 40 * time.Microsecond, Upload: 24e9}},
		"only 3.00 GiB of the 12": {3 << 30, vulkan.Speeds{RoundTrip: 40 * time.Microsecond, Upload: 24e9}},
		"receives only 1.5 GB/s":  {11 << 30, vulkan.Speeds{RoundTrip: 40 * time.Microsecond, Upload: 1.5e9}},
		"takes 2ms to answer":     {11 << 30, vulkan.Speeds{RoundTrip: 2 * time.Millisecond, Upload: 24e9}},
	} {
		r, card := new(Report), vulkan.GPU{Kind: vulkan.Discrete, Heap: 12 << 30, Budget: c.free}
		r.judgeGPU(card)
		r.judgeSpeeds(card, c.speeds)
		wantFinding(t, r, want)
	}
}

func TestTheTuningIsShownWithItsTrials(t *testing.T) {
	verdict := &vulkan.Verdict{Tuning: vulkan.Tuning{SubgroupSize: 16}, Trials: []vulkan.Trial{
		{Change: "subgroups of 8", Time: 0.5, Error: "norm/21: row 0 is wrong"},
		{Change: "subgroups of 16", Time: 0.8},
	}}
	var text strings.Builder
	(&Report{GPUs: []GPU{{Chosen: true, Verdict: verdict}}}).Print(&text)
	for _, want := range []string{
		"uses subgroups of 16, ", "tried subgroups of 8: norm/21: row 0 is wrong", "tried subgroups of 16: -20% time",
	} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("%q is not in\n%s", want, &text)
		}
	}
}

// These are the flags that docs/gpu.md gives.
func TestALargePCStandsInForASmallOne(t *testing.T) {
	const ram = 27000 << 20
	large := plan.Machine{TotalRAM: 128 << 30, RAM: 120 << 30, GPU: &plan.GPU{VRAM: 24 << 30}}
	small := plan.Machine{TotalRAM: 32 << 30, RAM: ram, GPU: &plan.GPU{VRAM: 12 << 30}}
	flags := contract.Settings{VRAMReserve: contract.Some[int64](12988 << 20), RAM: ram}
	m, err := estimate.OfRelease("qwen3.8-flash-next:iq2_xs", contract.Settings{})
	if err != nil {
		t.Fatal(err)
	}
	got, gotErr := plan.Make(m.Sizes, large, flags)
	want, err := plan.Make(m.Sizes, small, contract.Settings{})
	if gotErr != nil || err != nil {
		t.Fatal(gotErr, err)
	}
	if !slices.Equal(got.Slots, want.Slots) || !slices.Equal(got.Held, want.Held) || got.Chunk != want.Chunk {
		t.Errorf("got %q, want %q", got.Lines(), want.Lines())
	}
}
