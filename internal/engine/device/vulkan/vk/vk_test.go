package vk

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestQueuesAreKeptApart(t *testing.T) {
	const video = 0x20
	graphics := func(queues uint32) family { return family{flags: 0xf, queues: queues, timestampBits: 64} }
	compute := func(queues uint32) family { return family{flags: 0xe, queues: queues, timestampBits: 64} }
	copyEngine, decoder := family{flags: 0xc, queues: 2}, family{flags: video | 0xc, queues: 1}
	for name, c := range map[string]struct {
		families          []family
		compute, transfer place
	}{
		"a copy engine":         {[]family{graphics(16), decoder, copyEngine, compute(8)}, place{3, 0}, place{2, 0}},
		"several compute rings": {[]family{graphics(1), compute(4), decoder}, place{1, 0}, place{1, 1}},
		"one compute ring":      {[]family{graphics(1), decoder, compute(1)}, place{2, 0}, place{0, 0}},
		"one without a clock":   {[]family{graphics(1), {flags: 2, queues: 1}}, place{0, 0}, place{1, 0}},
		"one queue":             {[]family{graphics(1), decoder}, place{0, 0}, place{0, 0}},
	} {
		if compute, transfer := chooseQueues(c.families, false); compute != c.compute || transfer != c.transfer {
			t.Errorf("%s: compute on %v and transfers on %v", name, compute, transfer)
		}
		if compute, transfer := chooseQueues(c.families, true); compute != (place{}) || transfer != compute {
			t.Errorf("%s, basic: compute on %v and transfers on %v", name, compute, transfer)
		}
	}
}

func TestOnlyWhatIsOfferedAndWantedIsTurnedOn(t *testing.T) {
	all := []string{matrixExtension, priorityExtension, controlFlowExtension}
	rich := &Physical{
		SubgroupSize: 64, Matrices: []MatrixShape{{16, 16, 16}}, extensions: all, subnormals: []uint32{16},
		families: []family{{flags: 0xf, queues: 1}},
	}
	for _, c := range []struct {
		device  *Physical
		options Options
		want    []string
	}{
		{rich, Options{Matrices: true}, all},
		{rich, Options{}, all[1:]},
		{rich, Options{Basic: true}, nil},
		{&Physical{families: rich.families}, Options{Matrices: true}, nil},
	} {
		c.options.SubgroupSize = 32
		d, some := c.device.configure(c.options), c.want != nil
		if !slices.Equal(d.enabled, c.want) || d.SubgroupSize != 32 || (d.Matrices != nil) != (len(c.want) == 3) ||
			d.modes.reconverge != some || (d.modes.subnormals != nil) != some {
			t.Errorf("%+v gave %q, %+v and %+v", c.options, d.enabled, d.modes, d.Physical)
		}
	}
	if rich.SubgroupSize != 64 || rich.Matrices == nil {
		t.Errorf("the description changed to %+v", rich)
	}
}

func TestSubgroupSizesFitAWorkgroup(t *testing.T) {
	for _, c := range []struct {
		least, most, perWorkgroup int
		want                      []int
	}{
		{8, 32, 64, []int{8, 16, 32}},
		{8, 32, 8, []int{16, 32}},
		{1, 256, 1024, []int{4, 8, 16, 32, 64, 128}},
	} {
		if got := subgroupSizes(c.least, c.most, c.perWorkgroup); !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

// The specification ties the widths' modes together in VUID-RuntimeSpirv-denormBehaviorIndependence-06289 and 06290.
func TestSubnormalsAreKeptOnlyWhereThatIsAllowed(t *testing.T) {
	for _, c := range []struct {
		independence uint32
		keeps        [3]uint32
		want         []uint32
	}{
		{allIndependent, [3]uint32{1, 0, 0}, []uint32{16}},
		{allIndependent, [3]uint32{0, 1, 1}, nil},
		{only32Independent, [3]uint32{1, 1, 1}, []uint32{16, 64}},
		{only32Independent, [3]uint32{1, 1, 0}, nil},
		{noneIndependent, [3]uint32{1, 1, 1}, []uint32{16, 32, 64}},
		{noneIndependent, [3]uint32{1, 0, 1}, nil},
	} {
		controls := floatControls{independence: c.independence, keepsSubnormals: c.keeps}
		if got := controls.subnormalWidths(); !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestAWaitIsAbandonedOnlyWhenAskedTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &Device{giveUp: func(waited time.Duration) bool { return waited >= time.Second }}
		slicesLeft := 9
		slow := func() (bool, error) {
			time.Sleep(time.Hour) // as when the PC sleeps
			slicesLeft--
			return slicesLeft == 0, nil
		}
		if err := d.waitInSlices(slow); err != nil {
			t.Errorf("slow work: %v", err)
		}
		began, calls := time.Now(), 0
		neverDone := func() (bool, error) {
			calls++
			return false, nil
		}
		for range 2 {
			if err := d.waitInSlices(neverDone); !errors.Is(err, ErrHung) || calls != 10 ||
				time.Since(began) != time.Second {
				t.Errorf("work that never ends: %v, after %d calls and %v", err, calls, time.Since(began))
			}
		}
		d.FreeBuffer(&Buffer{}) // which would crash if it called the driver
	})
}

// The words are those that spirv-as makes of the instructions in the comments.
func TestModesAreDeclaredInTheirPlaces(t *testing.T) {
	start := []uint32{0x07230203, 0x10600, 0x70000, 5, 0, 0x20011, 1} // the header; OpCapability Shader
	needs := []uint32{
		0x20011, 0x1170, // OpCapability DenormPreserve
		// OpExtension "SPV_KHR_subgroup_uniform_control_flow"
		0xb000a, 0x5f565053, 0x5f52484b, 0x67627573, 0x70756f72, 0x696e755f, 0x6d726f66, 0x6e6f635f, 0x6c6f7274,
		0x6f6c665f, 0x77,
	}
	entry := []uint32{0x3000e, 0, 1, 0x5000f, 5, 4, 0x6e69616d, 0} // OpMemoryModel; OpEntryPoint GLCompute %4 "main"
	declared := []uint32{
		0x40010, 4, 0x116b, 16, 0x40010, 4, 0x116b, 64, // OpExecutionMode %4 DenormPreserve, for 16 and 64
		0x30010, 4, 0x1145, // OpExecutionMode %4 SubgroupUniformControlFlowKHR
	}
	rest := []uint32{0x60010, 4, 0x11, 128, 1, 1} // OpExecutionMode %4 LocalSize 128 1 1
	plain := slices.Concat(start, entry, rest)
	got := modes{[]uint32{16, 64}, true}.declare(plain)
	if !slices.Equal(got, slices.Concat(start, needs, entry, declared, rest)) {
		t.Errorf("got %x", got)
	}
	if got := (modes{}).declare(plain); !slices.Equal(got, plain) {
		t.Errorf("with no modes: %x", got)
	}
}
