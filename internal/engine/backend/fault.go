package backend

import (
	"errors"

	"strata/internal/engine/device"
	"strata/internal/engine/device/vulkan"
)

// A fault that only a new engine can cure must end a pass. If it came out of NewState or NewPage, it would fail one
// request after another while the engine stayed up, as after each sleep of the PC. So those hand out memory that does
// nothing, and the next pass reports the fault.

func (g *gpuDevice) NewState(bytes int) (device.Memory, error) {
	m, err := g.withRoom(g.Device.NewState, bytes)
	return g.granted(m, err, g.loader.Running() == 0)
}

func (g *gpuDevice) NewPage(bytes int) (device.Memory, error) {
	m, err := g.withRoom(g.Device.NewPage, bytes)
	return g.granted(m, err, g.loader.Running() <= 1 && g.plan.KVResident == 0)
}

// withRoom tries again with a smaller expert cache, if VRAM is refused because other programs have taken it.
func (g *gpuDevice) withRoom(allocate func(bytes int) (device.Memory, error), bytes int) (device.Memory, error) {
	m, err := allocate(bytes)
	if errors.Is(err, vulkan.ErrOutOfMemory) && g.vram.makeRoom(int64(bytes)) {
		return allocate(bytes)
	}
	return m, err
}

// granted passes a refusal on, unless it needs a smaller cache: VRAM is short, and no other request can give way, nor
// a vision tower.
func (g *gpuDevice) granted(m device.Memory, err error, needsShrinking bool) (device.Memory, error) {
	if err == nil || errors.Is(err, vulkan.ErrOutOfMemory) && (!needsShrinking || g.vram.lending) {
		return m, err
	}
	g.Device = failed{g.Device, err}
	return g.Device.NewPage(0)
}

func (g *gpuDevice) Read(x device.Buffer) ([]float32, error) {
	values, err := g.Device.Read(x)
	return values, g.judge(err)
}

func (g *gpuDevice) Finish() error { return g.judge(g.Device.Finish()) }

// judge makes sure that the next engine asks for less, if this one ends for lack of memory.
func (g *gpuDevice) judge(err error) error {
	if errors.Is(err, vulkan.ErrOutOfMemory) {
		g.loader.shrink(g.plan, err)
	}
	return err
}

// failed is a device, and its memory, that computes nothing and gives its error to whatever reads from it.
type failed struct {
	device.Resources
	err error
}

func (f failed) Read(device.Buffer) ([]float32, error) { return nil, f.err }
func (f failed) Finish() error                         { return f.err }
func (f failed) SaveAt([]byte, int) error              { return f.err }
func (f failed) Save([]byte) error                     { return f.err }
func (f failed) NewState(int) (device.Memory, error)   { return f, nil }
func (f failed) NewPage(int) (device.Memory, error)    { return f, nil }
func (failed) Restore([]byte) error                    { return nil }
func (failed) Free()                                   {}
func (failed) CopyPage(_, _ device.Memory)             {}

func (failed) Borrow(int) bool                                                             { return false }
func (failed) Rows(device.Buffer, int, int) (_ device.Buffer)                              { return }
func (failed) Upload([]float32, int) (_ device.Buffer)                                     { return }
func (failed) Embed(*device.Weight, []int32, int) (_ device.Buffer)                        { return }
func (failed) Gather(device.Buffer, []int32) (_ device.Buffer)                             { return }
func (failed) Norm(device.Buffer, device.Norm) (_ device.Buffer)                           { return }
func (failed) MatMul(device.Buffer, []*device.Weight) (_ device.Buffer)                    { return }
func (failed) Likeliest(device.Buffer, *device.Weight, device.Shortlist) (_ device.Buffer) { return }
func (failed) FeedForward(device.Buffer, *device.FeedForward) (_ device.Buffer)            { return }
func (failed) Mixture(device.Buffer, *device.Mixture, []error) (_ device.Buffer)           { return }
func (failed) DeltaNet(device.Buffer, *device.DeltaNet, []device.Span) (_ device.Buffer)   { return }
func (failed) Attention(device.Buffer, *device.Attention, []device.Span) (_ device.Buffer) { return }
func (failed) Delay(device.Buffer, *device.Delay, []device.Span) (_ device.Buffer)         { return }
func (failed) Fuse(device.Buffer, device.Buffer, *device.Weight) (_ device.Buffer)         { return }
func (failed) ReadStreams(device.Buffer, *device.GatedRead) (_, _ device.Buffer)           { return }
func (failed) Add(_, _ device.Buffer)                                                      {}
func (failed) SetStreams(_, _ device.Buffer)                                               {}
func (failed) WriteStreams(_, _, _ device.Buffer)                                          {}
func (failed) NGram(device.Buffer, device.Buffer, *device.NGram, []device.Span)            {}
