package vulkan

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"testing"

	"strata/internal/engine/device"
	"strata/internal/engine/device/devicetest"
	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/files/quant"
)

func runChecks(t *testing.T, suite *devicetest.Suite, d *Device) {
	t.Helper()
	session := must(suite.Load(t.Context(), d))
	defer session.Close()
	for _, check := range suite.Checks {
		t.Run(check.Name, func(t *testing.T) {
			if err := session.Run(check); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestEveryOperationAndType(t *testing.T) {
	if !thorough {
		t.Skip("compiling every kernel takes too long")
	}
	d := open(t, Config{})
	t.Logf("%s, subgroups of %d, matrices of %v", d.Name(), d.gpu.SubgroupSize, d.limits.matrix)
	if bits, _ := strconv.Atoi(os.Getenv("LP_NATIVE_VECTOR_WIDTH")); bits != 0 && d.gpu.SubgroupSize != bits/32 {
		t.Errorf("lavapipe was asked for subgroups of %d", bits/32)
	}
	runChecks(t, devicetest.New(quant.Types()), d)
}

// This device cuts up matrices, dispatches and submissions, has no matrix units, and keeps most things in RAM.
func TestEveryOperationOnASmallDevice(t *testing.T) {
	suite, host := devicetest.New([]quant.Type{quant.IQ2_XS}), newCPU()
	defer host.Close()
	slots := slices.Repeat([]int{2}, len(suite.Mixtures))
	d := open(t, Config{CPU: host, Slots: slots, StreamRows: 10, KVResident: 1, Mirror: 1 << 20})
	d.limits = limits{bufferBytes: stagingChunkBytes, stripRows: 50, groups: 3, work: 1 << 16}
	runChecks(t, suite, d)
}

func TestSpeedsAndTimesAreMeasured(t *testing.T) {
	s := must(Measure(t.Context(), testGPU(t)))
	if min(s.RoundTrip.Seconds(), s.Upload, s.Download, s.Memory, s.Madds[FloatUnit], s.Madds[IntUnit]) <= 0 ||
		s.Madds[MatrixUnit] > 0 != testGPU(t).Tuning.Matrices {
		t.Errorf("%+v", s)
	}
	d := open(t, Config{})
	defer d.Close()
	var got []float32
	times := must(d.Profile(func() (err error) {
		got, err = d.Read(d.Gather(d.Upload([]float32{1, 2, 3, 4}, 2), []int32{1}))
		return err
	}))
	i := slices.IndexFunc(times, func(o OperationTime) bool { return o.Name == "gather" })
	if !slices.Equal(got, []float32{3, 4}) || i < 0 || times[i].Dispatches != 1 || times[i].Time <= 0 {
		t.Errorf("got %v in %+v", got, times)
	}
}

func TestRefusedMemoryAndALostGPUAreTold(t *testing.T) {
	d := open(t, Config{})
	defer d.Close()
	d.limits.bufferBytes = 1 << 20
	if _, err := d.NewPage(2 << 20); !errors.Is(err, ErrOutOfMemory) {
		t.Errorf("a page that is too large: %v", err)
	}
	if got, err := d.Read(d.Upload([]float32{7}, 1)); err != nil || got[0] != 7 {
		t.Errorf("after a refused page: %v, %v", got, err)
	}
	if _, err := d.Read(d.Gather(d.Upload(make([]float32, 1<<20), 4), []int32{0})); !errors.Is(err, ErrOutOfMemory) {
		t.Errorf("a pass that is too large: %v", err)
	}

	lost := open(t, Config{})
	defer lost.Close()
	state := must(lost.NewState(64))
	lost.fail(vk.ErrDeviceLost)
	x := lost.Delay(lost.Upload([]float32{1}, 1), &device.Delay{Width: 1}, []device.Span{{Rows: 1, State: state}})
	if _, err := lost.Read(x); !errors.Is(err, ErrLost) || !errors.Is(state.Save(make([]byte, 64)), ErrLost) {
		t.Errorf("a lost GPU: %v", err)
	}
}

func TestPagesShareAllocationsAndComeBackZero(t *testing.T) {
	d := open(t, Config{})
	defer d.Close()
	before, bytes := len(d.buffers), make([]byte, 1000)
	for range 2 {
		var pages []device.Memory
		for range 100 {
			page := must(d.NewPage(len(bytes)))
			must(0, page.Save(bytes))
			if slices.Max(bytes) != 0 {
				t.Fatal("a new page is not zero")
			}
			must(0, page.Restore(slices.Repeat([]byte{1}, len(bytes))))
			pages = append(pages, page)
		}
		held := len(d.buffers) - before
		for _, page := range pages {
			page.Free()
		}
		if kept := len(d.buffers) - before; held > 5 || kept != 1 {
			t.Errorf("100 pages took %d allocations, and %d are left", held, kept)
		}
	}
}
