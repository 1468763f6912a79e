package bench

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"

	"strata/internal/engine/device"
	"strata/internal/engine/device/vulkan"
)

// Pass is what one step asked of a GPU.
type Pass struct {
	Rows        int   `json:"rows"`
	Dispatches  int64 `json:"dispatches"`
	Barriers    int64 `json:"barriers"`
	Submissions int64 `json:"submissions"`
	HostWaits   int64 `json:"host_waits"`
	Recordings  int64 `json:"recordings"`
	Allocations int64 `json:"allocations"`
	BusBytes    int64 `json:"bus_bytes"`
	Hits        int64 `json:"expert_hits"`
	Misses      int64 `json:"expert_misses"`
}

// gpuMeter is a device that counts each pass of a GPU, and on request times its dispatches by the GPU's own clock.
type gpuMeter struct {
	device.Device
	gpu *vulkan.Device
	// profiling turns on the timing of dispatches, which slows them.
	profiling atomic.Bool

	// Only the engine's goroutine uses these.
	rows        int             // of the latest pass
	before      vulkan.Counters // at its start
	inPass      bool
	inLongPass  bool // between Borrow and Return, where Finish only ends a layer
	stopProfile func()

	mutex  sync.Mutex
	widest *Pass // the latest of those with the most rows
	work   []Work
}

// takeWidest returns the widest pass since the last call, or nil if there was none.
func (m *gpuMeter) takeWidest() *Pass {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	widest := m.widest
	m.widest = nil
	return widest
}

// takeWork returns the dispatches that were timed since the last call.
func (m *gpuMeter) takeWork() []Work {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	work := m.work
	m.work = nil
	return work
}

func (m *gpuMeter) Borrow(rows int) bool {
	long := m.Device.Borrow(rows)
	if long {
		m.beginPass(rows)
		m.inLongPass = true
	}
	return long
}

func (m *gpuMeter) Return() {
	m.Device.Return()
	m.inLongPass = false
	m.countPass()
}

// Embed begins a pass, unless it is the draft layer's within one.
func (m *gpuMeter) Embed(table *device.Weight, tokens []int32, streams int) device.Buffer {
	if !m.inPass {
		m.beginPass(len(tokens))
	}
	return m.Device.Embed(table, tokens, streams)
}

func (m *gpuMeter) Finish() error {
	defer m.countPass()
	return m.Device.Finish()
}

// Read ends the profile, since every test ends with logits being read.
func (m *gpuMeter) Read(x device.Buffer) ([]float32, error) {
	values, err := m.Device.Read(x)
	if m.stopProfile != nil {
		m.stopProfile()
		m.stopProfile = nil
	}
	m.countPass()
	return values, err
}

func (m *gpuMeter) beginPass(rows int) {
	m.rows = rows
	m.before = m.gpu.Counters()
	m.inPass = true
	if m.profiling.Load() && m.stopProfile == nil {
		// Profile times a function that it calls, but the engine runs the pass. So that function is a coroutine, which
		// waits until it is stopped.
		var start func() (struct{}, bool)
		start, m.stopProfile = iter.Pull(m.profile)
		start()
	}
}

func (m *gpuMeter) profile(awaitStop func(struct{}) bool) {
	// A GPU without a clock gives no times.
	times, _ := m.gpu.Profile(func() error {
		awaitStop(struct{}{})
		return nil
	})
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for _, t := range times {
		m.work = merge(m.work, Work{
			Name: t.Name, Seconds: t.Time.Seconds(), Bytes: float64(t.Bytes),
			IntMadds:    float64(t.Madds[vulkan.IntUnit]),
			FloatMadds:  float64(t.Madds[vulkan.FloatUnit]),
			MatrixMadds: float64(t.Madds[vulkan.MatrixUnit]),
		})
	}
}

// countPass records the latest pass as far as it has come. If it goes on, the next call replaces that record.
func (m *gpuMeter) countPass() {
	m.inPass = m.inLongPass
	before, now := m.before, m.gpu.Counters()
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.widest != nil && m.widest.Rows > m.rows {
		return
	}
	m.widest = &Pass{
		Rows:        m.rows,
		Dispatches:  now.Dispatches - before.Dispatches,
		Barriers:    now.Barriers - before.Barriers,
		Submissions: now.Submissions - before.Submissions,
		HostWaits:   now.HostWaits - before.HostWaits,
		Recordings:  now.Recordings - before.Recordings,
		Allocations: now.Allocations - before.Allocations,
		BusBytes:    now.BusBytes - before.BusBytes,
		Hits:        now.Hits - before.Hits,
		Misses:      now.Misses - before.Misses,
	}
}

// GPU is the card that a report is of.
type GPU struct {
	Kind   vulkan.Kind   `json:"kind"`
	Driver string        `json:"driver"`
	VRAM   int64         `json:"vram_bytes"`
	Tuning vulkan.Tuning `json:"tuning"`
}

// GPULimits are a GPU's measured speeds.
type GPULimits struct {
	Limits
	UploadPerSecond  float64 `json:"upload_bytes_per_s"`
	RoundTripSeconds float64 `json:"round_trip_s"`
}

// measureGPU describes a GPU in a report.
func measureGPU(ctx context.Context, gpu vulkan.GPU, report *Report) error {
	s, err := vulkan.Measure(ctx, gpu)
	report.GPU = &GPU{gpu.Kind, gpu.Driver, gpu.Heap, gpu.Tuning}
	report.GPULimits = &GPULimits{
		Limits{s.Memory, s.Madds[vulkan.IntUnit], s.Madds[vulkan.FloatUnit], s.Madds[vulkan.MatrixUnit]},
		s.Upload, s.RoundTrip.Seconds(),
	}
	return err
}
