package vk

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// PushBytes is the size of every pipeline's push constants: the most that all devices allow.
const PushBytes = 128

// GroupThreads is the size of every pipeline's workgroups: the most that all devices allow.
const GroupThreads = 128

// Options say how much of a device to use.
type Options struct {
	// SubgroupSize is one of the device's SubgroupSizes.
	SubgroupSize int
	// Matrices turns on cooperative matrices, if there are any.
	Matrices bool
	// Basic does without the rest of what is optional: a second queue, memory priority and execution modes.
	Basic bool
	// GiveUp, if set, is asked from time to time whether to abandon a wait that has lasted so long. Any goroutine may
	// ask.
	GiveUp func(waited time.Duration) bool
}

// Device is an open device. Each of its objects serves one goroutine at a time.
type Device struct {
	// Physical has the subgroup size, the matrices and the clock that are in use.
	*Physical
	device     uintptr
	getAddress function
	layout     uintptr
	memory     *memoryProperties
	queues     []*Queue

	compute, transfer place
	sharing           []uint32 // the families of those
	enabled           []string // extensions
	modes             modes
	giveUp            func(waited time.Duration) bool
	// hung is set once a wait has been abandoned. The device's objects are then left to the end of the process, since
	// the GPU may still use them and freeing them may never return.
	hung atomic.Bool
	// submitting guards the VkQueues, which Queues may share.
	submitting sync.Mutex

	// The entry points that a step calls are looked up once.
	begin, end, bind, push, dispatch, copy, fill, barrier, timestamp, resetQueries function
	submit, counter, wait                                                          function
}

func (d *Device) function(name string) *function {
	f := d.getAddress.lookUp(d.device, name)
	return &f
}

// create calls one of the functions that make an object from an info struct.
func (d *Device) create(name string, info unsafe.Pointer) (object uintptr, err error) {
	err = d.function(name).try(d.device, uintptr(info), 0, uintptr(unsafe.Pointer(&object)))
	return object, err
}

func (d *Device) destroy(name string, object uintptr) {
	if !d.hung.Load() {
		d.function(name).call(d.device, object, 0)
	}
}

// configure describes a device that has not been created yet.
func (p *Physical) configure(o Options) *Device {
	d := &Device{Physical: new(*p), giveUp: o.GiveUp}
	d.SubgroupSize = o.SubgroupSize
	d.compute, d.transfer = chooseQueues(p.families, o.Basic)
	d.sharing = slices.Compact([]uint32{d.compute.family, d.transfer.family})
	if p.families[d.compute.family].timestampBits == 0 {
		d.TickNanoseconds = 0
	}
	if !o.Matrices {
		d.Matrices = nil
	}
	if len(d.Matrices) > 0 {
		d.enabled = append(d.enabled, matrixExtension)
	}
	if o.Basic {
		return d
	}
	for _, name := range []string{priorityExtension, controlFlowExtension} {
		if slices.Contains(p.extensions, name) {
			d.enabled = append(d.enabled, name)
		}
	}
	d.modes = modes{p.subnormals, slices.Contains(d.enabled, controlFlowExtension)}
	return d
}

// Open starts the device, whose Lacks must be empty.
func (p *Physical) Open(o Options) (*Device, error) {
	d := p.configure(o)
	d.getAddress = *p.instance.function("vkGetDeviceProcAddr")
	d.memory = p.memory()
	if err := d.createDevice(); err != nil {
		return nil, err
	}
	for name, f := range map[string]*function{
		"vkBeginCommandBuffer":       &d.begin,
		"vkEndCommandBuffer":         &d.end,
		"vkCmdBindPipeline":          &d.bind,
		"vkCmdPushConstants":         &d.push,
		"vkCmdDispatch":              &d.dispatch,
		"vkCmdCopyBuffer":            &d.copy,
		"vkCmdFillBuffer":            &d.fill,
		"vkCmdPipelineBarrier":       &d.barrier,
		"vkCmdWriteTimestamp":        &d.timestamp,
		"vkCmdResetQueryPool":        &d.resetQueries,
		"vkQueueSubmit":              &d.submit,
		"vkGetSemaphoreCounterValue": &d.counter,
		"vkWaitSemaphores":           &d.wait,
	} {
		*f = *d.function(name)
	}
	info := struct {
		header
		_      [2]uintptr
		count  uint32
		ranges *[3]uint32
	}{header: header{kind: pipelineLayoutCreateInfo}, count: 1, ranges: &[3]uint32{computeStage, 0, PushBytes}}
	layout, err := d.create("vkCreatePipelineLayout", unsafe.Pointer(&info))
	if err != nil {
		d.Close()
		return nil, err
	}
	d.layout = layout
	return d, nil
}

func (d *Device) createDevice() error {
	type queueInfo struct {
		header
		_, family, count uint32
		priorities       *[2]float32
	}
	var queues []queueInfo
	for _, family := range d.sharing {
		queues = append(queues, queueInfo{
			header: header{kind: deviceQueueCreateInfo},
			family: family, count: 1 + d.transfer.index, priorities: &[2]float32{1, 1},
		})
	}
	f := newFeatures(d.enabled)
	wanted := f.required()
	if len(d.Matrices) > 0 {
		wanted = append(wanted, f.forMatrices()...)
	}
	var extensions []*byte
	for _, name := range d.enabled {
		extensions = append(extensions, cString(name))
		if own := f.byExtension[name]; own != nil {
			own.has[0] = 1
		}
	}
	for _, feature := range wanted {
		*feature.has = 1
	}
	info := struct {
		header
		_, queueCount  uint32
		queues         *queueInfo
		_              [2]uintptr
		extensionCount uint32
		extensions     **byte
		_              uintptr
	}{
		header: header{deviceCreateInfo, unsafe.Pointer(&f.v10)}, queueCount: uint32(len(queues)), queues: &queues[0],
		extensionCount: uint32(len(extensions)), extensions: unsafe.SliceData(extensions),
	}
	create := d.instance.function("vkCreateDevice")
	return create.try(d.handle, uintptr(unsafe.Pointer(&info)), 0, uintptr(unsafe.Pointer(&d.device)))
}

// Idle waits until the device has done all its work, or is lost or hung.
func (d *Device) Idle() {
	// These waits can be abandoned, and the driver's own can't.
	for _, q := range d.queues {
		_ = q.Wait(q.Submitted) // an error ends the wait just as well
	}
	if d.hung.Load() {
		return
	}
	d.submitting.Lock()
	defer d.submitting.Unlock()
	d.function("vkDeviceWaitIdle").call(d.device)
}

// Close ends an idle device whose objects have all been freed.
func (d *Device) Close() {
	d.destroy("vkDestroyPipelineLayout", d.layout)
	if !d.hung.Load() {
		d.function("vkDestroyDevice").call(d.device, 0)
	}
}

// Buffer is a buffer with an allocation of its own.
type Buffer struct {
	Address uint64
	Size    int64
	// Bytes is nil for VRAM. For RAM it is coherent with the device.
	Bytes          []byte
	handle, memory uintptr
}

// NewBuffer allocates VRAM or, if host is set, RAM that the device can reach.
func (d *Device) NewBuffer(size int64, host bool) (*Buffer, error) {
	const transfers, storage, addressed = 1 | 2, 0x20, 0x20000
	info := struct {
		header
		_                       uint32
		size                    int64
		usage, shared, families uint32
		list                    *uint32
	}{
		header: header{kind: bufferCreateInfo}, size: size, usage: transfers | storage | addressed,
		shared: uint32(len(d.sharing) - 1), families: uint32(len(d.sharing)), list: &d.sharing[0],
	}
	handle, err := d.create("vkCreateBuffer", unsafe.Pointer(&info))
	if err != nil {
		return nil, err
	}
	b := &Buffer{Size: size, handle: handle}
	if err := d.bindMemory(b, host); err != nil {
		d.FreeBuffer(b)
		return nil, err
	}
	named := struct {
		header
		buffer uintptr
	}{header{kind: bufferDeviceAddressInfo}, b.handle}
	b.Address = uint64(d.function("vkGetBufferDeviceAddress").call(d.device, uintptr(unsafe.Pointer(&named))))
	return b, nil
}

// bindMemory allocates a buffer's memory, and maps it if it is the host's.
func (d *Device) bindMemory(b *Buffer, host bool) error {
	var needs struct {
		size, _ int64
		types   uint32
	}
	d.function("vkGetBufferMemoryRequirements").call(d.device, b.handle, uintptr(unsafe.Pointer(&needs)))
	kind := d.memory.choose(needs.types, host)
	if kind < 0 {
		return fmt.Errorf("%s has no memory that suits a buffer", d.Name)
	}
	const addressed = 2
	flags := struct {
		header
		flags, _ uint32
	}{header: header{kind: memoryAllocateFlagsInfo}, flags: addressed}
	if !host && slices.Contains(d.enabled, priorityExtension) {
		// Weights that another program pushes out of VRAM may stay out, and are then read over the bus for each token.
		flags.next = unsafe.Pointer(&struct {
			header
			priority float32
		}{header{kind: memoryPriorityInfo}, 1})
	}
	info := struct {
		header
		size int64
		kind uint32
	}{header{memoryAllocateInfo, unsafe.Pointer(&flags)}, needs.size, uint32(kind)}
	memory, err := d.create("vkAllocateMemory", unsafe.Pointer(&info))
	if err != nil {
		return err
	}
	b.memory = memory
	if err := d.function("vkBindBufferMemory").try(d.device, b.handle, b.memory, 0); err != nil || !host {
		return err
	}
	var mapped *byte
	err = d.function("vkMapMemory").try(d.device, b.memory, 0, uintptr(b.Size), 0, uintptr(unsafe.Pointer(&mapped)))
	if err != nil {
		return err
	}
	b.Bytes = unsafe.Slice(mapped, b.Size)
	return nil
}

// choose picks a type of memory, or returns -1. VRAM never falls back to another heap, which would be silently slow.
// For RAM it prefers cached memory, since the host reads it, and then memory that is not VRAM mapped for the host.
func (m *memoryProperties) choose(allowed uint32, host bool) int {
	best, bestScore := -1, -1
	for i, t := range m.types[:m.typeCount] {
		fits := t.flags&deviceLocal != 0 && t.heap == m.vram()
		score := int(^t.flags & hostVisible)
		if host {
			fits = t.flags&(hostVisible|hostCoherent) == hostVisible|hostCoherent
			score = int(t.flags&hostCached | ^t.flags&deviceLocal)
		}
		// Higher flags mark memory for special uses, such as protected or lazily allocated memory.
		ordinary := t.flags < 2*hostCached
		if ordinary && fits && allowed>>i&1 != 0 && score > bestScore {
			best, bestScore = i, score
		}
	}
	return best
}

// FreeBuffer frees a buffer that no queued work uses.
func (d *Device) FreeBuffer(b *Buffer) {
	d.destroy("vkDestroyBuffer", b.handle)
	d.destroy("vkFreeMemory", b.memory)
}

// Pipeline is a compiled shader.
type Pipeline uintptr

// NewPipeline compiles SPIR-V for full subgroups of SubgroupSize. Specialisation constant i is constants[i].
func (d *Device) NewPipeline(code, constants []uint32) (Pipeline, error) {
	code = d.modes.declare(code)
	source := struct {
		header
		_    uint32
		size int
		code *uint32
	}{header: header{kind: shaderModuleCreateInfo}, size: 4 * len(code), code: &code[0]}
	module, err := d.create("vkCreateShaderModule", unsafe.Pointer(&source))
	if err != nil {
		return 0, err
	}
	defer d.destroy("vkDestroyShaderModule", module)

	type entry struct {
		id, offset uint32
		size       int
	}
	type specialisation struct {
		count   uint32
		entries *entry
		size    int
		data    *uint32
	}
	entries := make([]entry, len(constants))
	for i := range entries {
		entries[i] = entry{uint32(i), uint32(4 * i), 4}
	}
	var info struct {
		header
		_     uint32
		stage struct {
			header
			flags, stage uint32
			module       uintptr
			name         *byte
			constants    *specialisation
		}
		layout uintptr
		_      [2]uintptr
	}
	const fullSubgroups = 2
	info.kind = computePipelineCreateInfo
	info.layout = d.layout
	s := &info.stage
	s.kind = shaderStageCreateInfo
	s.flags = fullSubgroups
	s.stage = computeStage
	s.module = module
	s.name = cString("main")
	s.constants = &specialisation{uint32(len(entries)), &entries[0], 4 * len(constants), &constants[0]}
	if d.setsSubgroupSize {
		s.next = unsafe.Pointer(&struct {
			header
			size uint32
		}{header{kind: requiredSubgroupSizeInfo}, uint32(d.SubgroupSize)})
	}
	var pipeline Pipeline
	create := d.function("vkCreateComputePipelines")
	err = create.try(d.device, 0, 1, uintptr(unsafe.Pointer(&info)), 0, uintptr(unsafe.Pointer(&pipeline)))
	return pipeline, err
}

// FreePipeline frees a pipeline that no queued work uses.
func (d *Device) FreePipeline(p Pipeline) { d.destroy("vkDestroyPipeline", uintptr(p)) }

// Clocks is a pool of timestamps.
type Clocks uintptr

// NewClocks makes room for count timestamps.
func (d *Device) NewClocks(count int) (Clocks, error) {
	const timestamps = 2
	info := struct {
		header
		_, kind, count, _ uint32
	}{header: header{kind: queryPoolCreateInfo}, kind: timestamps, count: uint32(count)}
	pool, err := d.create("vkCreateQueryPool", unsafe.Pointer(&info))
	return Clocks(pool), err
}

// ReadClocks waits for the first len(ticks) timestamps.
func (d *Device) ReadClocks(c Clocks, ticks []uint64) error {
	const wide, wait = 1, 2
	count := uintptr(len(ticks))
	get := d.function("vkGetQueryPoolResults")
	return get.try(d.device, uintptr(c), 0, count, 8*count, uintptr(unsafe.Pointer(&ticks[0])), 8, wide|wait)
}

// FreeClocks frees a pool that no queued work uses.
func (d *Device) FreeClocks(c Clocks) { d.destroy("vkDestroyQueryPool", uintptr(c)) }
