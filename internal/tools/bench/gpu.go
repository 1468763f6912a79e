package bench

import (
	"fmt"
	"io"
	"iter"
	"sync"
	"time"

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

	// The engine's own, within a pass.
	rows         int
	before       vulkan.Counters
	endProfiling func()

	mutex     sync.Mutex
	profiling bool
	widest    Pass // the latest of those with the most rows
	work      []Work
}

// take returns what was seen since the last call, and says whether to time the next passes, which slows them.
func (m *gpuMeter) take(profiling bool) (widest Pass, work []Work) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	widest, work = m.widest, m.work
	m.profiling, m.widest, m.work = profiling, Pass{}, nil
	return widest, work
}

func (m *gpuMeter) Embed(table *device.Weight, tokens []int32, streams int) device.Buffer {
	if m.rows == 0 {
		m.rows, m.before, m.endProfiling = len(tokens), m.gpu.Counters(), func() {}
		m.mutex.Lock()
		profiling := m.profiling
		m.mutex.Unlock()
		if profiling {
			// Profile wants to call the pass, which has already begun, so it is left waiting until the pass ends.
			begin, end := iter.Pull(m.profile)
			begin()
			m.endProfiling = end
		}
	}
	return m.Device.Embed(table, tokens, streams)
}

func (m *gpuMeter) profile(await func(struct{}) bool) {
	// A GPU without a clock gives no times.
	times, _ := m.gpu.Profile(func() error {
		await(struct{}{})
		return nil
	})
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for _, t := range times {
		m.work = merge(m.work, Work{Name: t.Name, Seconds: t.Time.Seconds(), Bytes: float64(t.Bytes)})
	}
}

func (m *gpuMeter) Read(x device.Buffer) ([]float32, error) {
	defer m.endPass()
	return m.Device.Read(x)
}

func (m *gpuMeter) Finish() error {
	defer m.endPass()
	return m.Device.Finish()
}

func (m *gpuMeter) endPass() {
	m.endProfiling()
	a, b := m.before, m.gpu.Counters()
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.rows >= m.widest.Rows {
		m.widest = Pass{
			m.rows, b.Dispatches - a.Dispatches, b.Barriers - a.Barriers, b.Submissions - a.Submissions, b.HostWaits - a.HostWaits,
			b.Recordings - a.Recordings, b.Allocations - a.Allocations, b.BusBytes - a.BusBytes, b.Hits - a.Hits, b.Misses - a.Misses,
		}
	}
	m.rows = 0
}

// GPULimits are a GPU's measured speeds. They are not taken for one that is software.
type GPULimits struct {
	BytesPerSecond   float64 `json:"bytes_per_s"`
	UploadPerSecond  float64 `json:"upload_bytes_per_s"`
	RoundTripSeconds float64 `json:"round_trip_s"`
}

func (l *GPULimits) print(out io.Writer) {
	fmt.Fprintf(out, "limits: %.0f GB/s from VRAM; %.1f GB/s over the bus; a round trip takes %v\n",
		l.BytesPerSecond/1e9, l.UploadPerSecond/1e9, time.Duration(l.RoundTripSeconds*1e9).Round(time.Microsecond))
}

func (r *Report) printGPU(out io.Writer, result *Result) {
	p := result.Pass
	fmt.Fprintf(out, "  a step of %d rows: %d dispatches, %d barriers, %d submissions, %d host waits, %d bytes over the bus\n",
		p.Rows, p.Dispatches, p.Barriers, p.Submissions, p.HostWaits, p.BusBytes)
	fmt.Fprintf(out, "  %d command buffers recorded, %d allocations; %d of %d experts in VRAM\n", p.Recordings, p.Allocations, p.Hits, p.Hits+p.Misses)
	if r.GPULimits == nil {
		return
	}
	fmt.Fprintf(out, "  %-22s %8s %8s %13s\n", "", "GPU time", "ms", "memory limit")
	for _, w := range result.Work {
		fmt.Fprintf(out, "  %-22s %7.1f%% %8.2f %12.0f%%\n",
			w.Name, 100*w.Seconds/result.Total().Seconds, 1e3*w.Seconds, 100*w.Bytes/r.GPULimits.BytesPerSecond/w.Seconds)
	}
}
