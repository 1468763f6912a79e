package vulkan

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"strata/internal/engine/device"
	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/files/quant"
)

// Device is a device.Device. The ram that its Load takes holds experts and their routers alone.
//
// After a failure of the GPU, operations do nothing, and whatever waits reports it.
type Device struct {
	gpu    *vk.Device
	card   GPU
	kind   Kind
	config Config
	tuning Tuning
	limits limits
	counts counts
	err    error

	pipelines map[variant]vk.Pipeline
	buffers   map[*vk.Buffer]struct{}
	pools     map[poolKind]*pool
	queues    []*vk.Queue
	// front moves what the caller waits for.
	front *mover

	queue             *vk.Queue
	ahead, list       list
	recordings        map[uint64]*recording
	reached, lastLong uint64
	// after is what the next submission waits for.
	after vk.Point
	// owed is a hand-off whose sum has been put off, and gate holds back the commands that need it.
	owed     handOff
	gate     *vk.Gate
	families int
	profile  *profile
	// backwards reverses the commands between barriers, so that tests notice a missing one on a device that runs them
	// in order.
	backwards bool

	// rounds is set if the model has quantised matrices, and so may be multiplied in float16: see roundsActivations.
	rounds    bool
	weights   []weight
	codebooks map[quant.Type]uint64
	// work has the stack of buffers. The other two last for a pass: inputs has copies of what the host put in exchange.
	work, inputs, exchange stack
	slots                  []slot
	batch                  batch
	lastMixed              mixed
	lastAdd                addition
	strips                 []strip

	serial, firstFrame uint32
	frames             map[*device.Attention]*frames
	mirror             mirror
	experts            expertCache
}

var _ device.Device = (*Device)(nil)

// limits are the device's, or smaller in tests.
type limits struct {
	bufferBytes int64
	stripRows   int
	groups      int // along x, for shaders that fold
	// work is the multiplications of a dispatch or a submission: by our estimate a third of a second's on the slowest
	// GPU of its kind, since Windows resets one that takes two seconds.
	work   int64
	matrix vk.MatrixShape // zero for none
}

var workLimits = map[Kind]int64{Discrete: 1 << 35, Integrated: 1 << 33, Software: 1 << 28}

type counts struct {
	hits, misses, swaps, fileReads               atomic.Int64
	dispatches, barriers, submissions, hostWaits atomic.Int64
	recordings, allocations, busBytes, readBack  atomic.Int64
}

// Open starts a device.
func Open(gpu GPU, config Config) (*Device, error) {
	if gpu.physical == nil || gpu.Unusable != "" {
		return nil, errors.New(cmp.Or(gpu.Unusable, "it is not in the driver's list"))
	}
	opened, err := gpu.physical.Open(vk.Options{
		SubgroupSize: gpu.Tuning.SubgroupSize, Matrices: gpu.Tuning.Matrices, Basic: gpu.Tuning.Basic,
		GiveUp: config.GiveUp,
	})
	if err != nil {
		return nil, explain(err)
	}
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	d := &Device{
		gpu: opened, card: gpu, kind: gpu.Kind, config: config, tuning: gpu.Tuning,
		limits: limits{
			min(opened.MaxAllocationBytes, largestBuffer), dispatchRows, maxGroups, workLimits[gpu.Kind],
			chooseShape(opened.Physical),
		},
		pipelines: map[variant]vk.Pipeline{}, buffers: map[*vk.Buffer]struct{}{}, pools: map[poolKind]*pool{},
		recordings: map[uint64]*recording{}, frames: map[*device.Attention]*frames{},
		work: stack{growth: 32 << 20}, inputs: stack{growth: 4 << 20}, exchange: stack{tier: ram, growth: 16 << 20},
	}
	if d.queue, err = d.newQueue(false); err == nil {
		d.front, err = d.newMover()
	}
	if err == nil {
		d.gate, err = d.newGate()
	}
	if err != nil {
		d.Close()
		return nil, explain(err)
	}
	return d, nil
}

func (d *Device) newQueue(transfers bool) (*vk.Queue, error) {
	q, err := d.gpu.NewQueue(transfers)
	if err == nil {
		d.queues = append(d.queues, q)
	}
	return q, err
}

// GPU is what the device was opened on.
func (d *Device) GPU() GPU { return d.card }

// Name implements device.Device.
func (d *Device) Name() string { return fmt.Sprintf("vulkan (%s)", d.gpu.Name) }

// Close implements device.Device.
func (d *Device) Close() {
	d.experts.close()
	d.gpu.Idle()
	for _, q := range d.queues {
		q.Close()
	}
	for _, p := range d.pipelines {
		d.gpu.FreePipeline(p)
	}
	for b := range d.buffers {
		d.gpu.FreeBuffer(b)
	}
	d.gpu.Close()
	d.err = errors.New("the GPU has been closed")
}

// fail notes the first error, and reports whether there is one.
func (d *Device) fail(err error) bool {
	if d.err == nil && err != nil {
		d.err = explain(err)
	}
	return d.err != nil
}

// Counters may be called from any goroutine.
func (d *Device) Counters() Counters {
	c := &d.counts
	return Counters{
		Hits: c.hits.Load(), Misses: c.misses.Load(), Swaps: c.swaps.Load(), FileReads: c.fileReads.Load(),
		Dispatches: c.dispatches.Load(), Barriers: c.barriers.Load(), Submissions: c.submissions.Load(),
		HostWaits:  c.hostWaits.Load(),
		Recordings: c.recordings.Load(), Allocations: c.allocations.Load(), BusBytes: c.busBytes.Load(),
		ReadBackBytes: c.readBack.Load(),
	}
}

// Read implements device.Device.
func (d *Device) Read(x device.Buffer) ([]float32, error) {
	floats := d.grid(x).floats
	host := d.take(&d.exchange, int(floats.size))
	d.copy(host, floats)
	if err := d.Finish(); err != nil {
		return nil, err
	}
	return view[float32](host), nil
}

// Finish implements device.Device.
func (d *Device) Finish() error {
	if d.settle() == nil {
		d.endExpertsPass()
	}
	d.inputs.top, d.exchange.top = height{}, height{}
	d.batch.spans = d.batch.spans[:0]
	return d.err
}

// stage returns room for the host to fill, and the place in VRAM where this pass's later commands find what it held
// when they were submitted. It must be filled before the next command is listed.
func stage[T any](d *Device, count, bytesEach int) ([]T, region) {
	host, staged := d.take(&d.exchange, count*bytesEach), d.take(&d.inputs, count*bytesEach)
	d.copy(staged, host)
	if d.err != nil {
		return make([]T, count), staged
	}
	return view[T](host), staged
}

func (d *Device) stageNumbers(numbers []int32) region {
	room, staged := stage[int32](d, len(numbers), 4)
	copy(room, numbers)
	return staged
}
