package devicetest

import (
	"slices"
	"strings"
	"testing"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/expertcache"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/files/quant"
)

// failures runs a suite on d.
func failures(t *testing.T, s *Suite, d device.Device) (errs []string) {
	t.Helper()
	session, err := s.Load(t.Context(), d)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	for _, check := range s.Checks {
		if err := session.Run(check); err != nil {
			errs = append(errs, err.Error())
		}
	}
	return errs
}

func TestTheCPUsFastestKernelsPass(t *testing.T) {
	for _, failure := range failures(t, New(quant.Types()), cpu.New(kernel.Variants()[0], 3, nil)) {
		t.Error(failure)
	}
}

func TestExpertsFromTheFilePass(t *testing.T) {
	s := New([]quant.Type{quant.IQ2_XS})
	held := expertcache.Config{Places: slices.Repeat([]int{1}, len(s.Mixtures))}
	for _, failure := range failures(t, s, cpu.NewPartial(cpu.New(kernel.Variants()[0], 2, nil), held)) {
		t.Error(failure)
	}
}

// forgetful replays no drafts that were kept, and lets one block too few be seen.
type forgetful struct{ *cpu.Device }

func (d forgetful) DeltaNet(x device.Buffer, op *device.DeltaNet, spans []device.Span) device.Buffer {
	spans = slices.Clone(spans)
	spans[0].Replay = 0
	return d.Device.DeltaNet(x, op, spans)
}

func (d forgetful) Attention(x device.Buffer, op *device.Attention, spans []device.Span) device.Buffer {
	op = new(*op)
	if op.Indexer != nil {
		op.Indexer = new(*op.Indexer)
		op.Indexer.Blocks--
	}
	return d.Device.Attention(x, op, spans)
}

// flat takes every token for text.
type flat struct{ *cpu.Device }

func (d flat) Attention(x device.Buffer, op *device.Attention, spans []device.Span) device.Buffer {
	spans = slices.Clone(spans)
	for i := range spans {
		spans[i].Pictures = nil
	}
	return d.Device.Attention(x, op, spans)
}

func TestADeviceThatOverlooksPicturesFails(t *testing.T) {
	if got := failures(t, New(nil), flat{cpu.New(kernel.Variants()[0], 1, nil)}); len(got) != 4 {
		t.Errorf("failed %q, want the four checks of attention", got)
	}
}

func TestAFaultyDeviceFailsJustWhereItIsWrong(t *testing.T) {
	var names []string
	for _, failure := range failures(t, New(nil), forgetful{cpu.New(kernel.Variants()[0], 1, nil)}) {
		name, _, _ := strings.Cut(failure, ":")
		names = append(names, name)
	}
	want := []string{"deltanet/24", "deltanet/128", "attention/full size", "attention/int8", "attention/ties"}
	if !slices.Equal(names, want) {
		t.Errorf("failed %q, want %q", names, want)
	}
}
