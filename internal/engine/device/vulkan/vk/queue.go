package vk

import (
	"math"
	"slices"
	"time"
	"unsafe"
)

// waitSlice is how long a wait sleeps before it asks whether to go on.
const waitSlice = 100 * time.Millisecond

// Queue submits work, and numbers it on a timeline from 1.
type Queue struct {
	// Submitted is the number of the last work.
	Submitted uint64

	device                 *Device
	handle, pool, timeline uintptr
	// These are kept here so that a step doesn't allocate them.
	batches [2]batch
	infos   [2]submission
	reached uint64
	poll    [3]uintptr // the arguments of vkGetSemaphoreCounterValue
}

// Point is a piece of work on a queue's timeline. The zero Point is always done.
type Point struct {
	Queue  *Queue
	Number uint64
}

// NewQueue returns the compute queue, or the one for transfers. On some devices they are the same underneath.
func (d *Device) NewQueue(transfers bool) (*Queue, error) {
	q := &Queue{device: d}
	at := d.compute
	if transfers {
		at = d.transfer
	}
	get := d.function("vkGetDeviceQueue")
	get.call(d.device, uintptr(at.family), uintptr(at.index), uintptr(unsafe.Pointer(&q.handle)))
	const resettable, timeline = 2, 1
	pool := struct {
		header
		flags, family uint32
	}{header{kind: commandPoolCreateInfo}, resettable, at.family}
	var err error
	q.pool, err = d.create("vkCreateCommandPool", unsafe.Pointer(&pool))
	if err != nil {
		return nil, err
	}
	kind := struct {
		header
		kind uint32
		_    uint64
	}{header: header{kind: semaphoreTypeCreateInfo}, kind: timeline}
	semaphore := struct {
		header
		_ uint32
	}{header: header{semaphoreCreateInfo, unsafe.Pointer(&kind)}}
	q.timeline, err = d.create("vkCreateSemaphore", unsafe.Pointer(&semaphore))
	if err != nil {
		d.destroy("vkDestroyCommandPool", q.pool)
		return nil, err
	}
	// The address stays valid, since q is on the heap and never moves.
	q.poll = [...]uintptr{d.device, q.timeline, uintptr(unsafe.Pointer(&q.reached))}
	d.queues = append(d.queues, q)
	return q, nil
}

// Close frees an idle queue and its command buffers.
func (q *Queue) Close() {
	q.device.queues = slices.DeleteFunc(q.device.queues, func(other *Queue) bool { return other == q })
	q.device.destroy("vkDestroySemaphore", q.timeline)
	q.device.destroy("vkDestroyCommandPool", q.pool)
}

// Last is the last work submitted.
func (q *Queue) Last() Point { return Point{q, q.Submitted} }

type submission struct {
	header
	waitCount    uint32
	waits        *uintptr
	stages       *uint32
	commandCount uint32
	commands     *uintptr
	signalCount  uint32
	signals      *uintptr
}

// batch is the timeline's values that a submission points to.
type batch struct {
	header
	waitCount   uint32
	waitFor     *uint64
	signalCount uint32
	signal      *uint64

	after, number uint64
	stages        uint32
}

// Submit queues one or two command buffers in one call, each with a number of its own. They start once after is done.
func (q *Queue) Submit(after Point, commands ...*Commands) error {
	for i, c := range commands {
		b, s := &q.batches[i], &q.infos[i]
		*b = batch{
			header:      header{kind: timelineSemaphoreSubmitInfo},
			signalCount: 1, signal: &b.number, number: q.Submitted + uint64(i+1),
		}
		*s = submission{
			header:       header{submitInfo, unsafe.Pointer(b)},
			commandCount: 1, commands: &c.handle, signalCount: 1, signals: &q.timeline,
		}
		if after.Queue != nil {
			b.after = after.Number
			b.stages = allStages
			b.waitCount = 1
			b.waitFor = &b.after
			s.waitCount = 1
			s.waits = &after.Queue.timeline
			s.stages = &b.stages
		}
	}
	q.device.submitting.Lock()
	defer q.device.submitting.Unlock()
	err := q.device.submit.try(q.handle, uintptr(len(commands)), uintptr(unsafe.Pointer(&q.infos)), 0)
	if err == nil {
		q.Submitted += uint64(len(commands))
	}
	return err
}

// Done reports, without waiting, whether a piece of work has finished.
func (q *Queue) Done(number uint64) (bool, error) {
	if q.reached >= number {
		return true, nil
	}
	err := q.device.counter.try(q.poll[:]...)
	if q.reached == math.MaxUint64 { // what some drivers say of a lost device
		q.reached = 0
		err = ErrDeviceLost
	}
	return q.reached >= number, err
}

// Wait sleeps until a piece of work has finished, or Options.GiveUp abandons it.
func (q *Queue) Wait(number uint64) error {
	if q.reached >= number {
		return nil
	}
	info := struct {
		header
		_, count  uint32
		semaphore *uintptr
		value     *uint64
	}{header: header{kind: semaphoreWaitInfo}, count: 1, semaphore: &q.timeline, value: new(number)}
	d := q.device
	return d.waitInSlices(func() (bool, error) {
		if err := d.wait.try(d.device, uintptr(unsafe.Pointer(&info)), uintptr(waitSlice)); err != nil {
			return false, err
		}
		return q.Done(number)
	})
}

// waitInSlices repeats a wait of one slice. It counts slices, so that a sleep of the PC is not taken for a hang.
func (d *Device) waitInSlices(slice func() (done bool, err error)) error {
	for waited := waitSlice; !d.hung.Load(); waited += waitSlice {
		began := time.Now()
		if done, err := slice(); done || err != nil {
			return err
		}
		if time.Since(began) < waitSlice/2 { // a faulty driver may return at once, with the work unfinished
			time.Sleep(waitSlice)
		}
		if d.giveUp != nil && d.giveUp(waited) {
			d.hung.Store(true)
		}
	}
	return ErrHung
}

// Commands is a command buffer.
type Commands struct {
	device *Device
	handle uintptr
}

// NewCommands returns a command buffer that lasts as long as the queue.
func (q *Queue) NewCommands() (*Commands, error) {
	info := struct {
		header
		pool     uintptr
		_, count uint32
	}{header: header{kind: commandBufferAllocateInfo}, pool: q.pool, count: 1}
	c := &Commands{device: q.device}
	allocate := q.device.function("vkAllocateCommandBuffers")
	err := allocate.try(q.device.device, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&c.handle)))
	return c, err
}

// Begin starts recording afresh. The commands must not be queued.
func (c *Commands) Begin() error {
	info := struct {
		header
		_ [2]uintptr
	}{header: header{kind: commandBufferBeginInfo}}
	return c.device.begin.try(c.handle, uintptr(unsafe.Pointer(&info)))
}

// End finishes recording.
func (c *Commands) End() error { return c.device.end.try(c.handle) }

// Dispatch runs a shader.
func (c *Commands) Dispatch(p Pipeline, push *[PushBytes / 4]uint32, groups [3]uint32) {
	const computeBindPoint = 1
	c.device.bind.call(c.handle, computeBindPoint, uintptr(p))
	c.device.push.call(c.handle, c.device.layout, computeStage, 0, PushBytes, uintptr(unsafe.Pointer(push)))
	c.device.dispatch.call(c.handle, uintptr(groups[0]), uintptr(groups[1]), uintptr(groups[2]))
}

// Copy copies size bytes.
func (c *Commands) Copy(dst *Buffer, dstOffset int64, src *Buffer, srcOffset, size int64) {
	region := [3]int64{srcOffset, dstOffset, size}
	c.device.copy.call(c.handle, src.handle, dst.handle, 1, uintptr(unsafe.Pointer(&region)))
}

// Zero clears size bytes, in whole words.
func (c *Commands) Zero(dst *Buffer, offset, size int64) {
	c.device.fill.call(c.handle, dst.handle, uintptr(offset), uintptr(size), 0)
}

const (
	shaderStage, transferStage, lastStage, hostStage, allStages = 0x800, 0x1000, 0x2000, 0x4000, 0x10000

	shaderRead, shaderWrite, transferRead, transferWrite = 0x20, 0x40, 0x800, 0x1000
	hostRead, hostWrite                                  = 0x2000, 0x4000

	// These are of all commands on the compute queue.
	workStages, workWrites = shaderStage | transferStage, shaderWrite | transferWrite
	workAccesses           = workWrites | shaderRead | transferRead
)

func (c *Commands) barrier(fromStages, toStages uintptr, fromAccess, toAccess uint32) {
	barrier := struct {
		header
		from, to uint32
	}{header{kind: memoryBarrier}, fromAccess, toAccess}
	c.device.barrier.call(c.handle, fromStages, toStages, 0, 1, uintptr(unsafe.Pointer(&barrier)), 0, 0, 0, 0)
}

// Barrier makes the compute queue's later commands wait for its earlier ones, and see what they wrote.
func (c *Commands) Barrier() { c.barrier(workStages, workStages, workWrites, workAccesses) }

// Acquire is a Barrier that also shows later commands what the host has written, even since their submission.
func (c *Commands) Acquire() {
	c.barrier(workStages|hostStage, workStages, workWrites|hostWrite, workAccesses)
}

// Publish is a Barrier that also lets the host read what the compute queue has written.
func (c *Commands) Publish() {
	c.barrier(workStages, workStages|hostStage, workWrites, workAccesses|hostRead)
}

// PublishCopies lets the host read what copies have written, and later copies follow them. It suits any queue.
func (c *Commands) PublishCopies() {
	c.barrier(transferStage, hostStage|transferStage, transferWrite, hostRead|transferRead|transferWrite)
}

// ResetClocks readies the first count timestamps.
func (c *Commands) ResetClocks(clocks Clocks, count int) {
	c.device.resetQueries.call(c.handle, uintptr(clocks), 0, uintptr(count))
}

// ReadClock notes the time at which all earlier commands have finished.
func (c *Commands) ReadClock(clocks Clocks, index int) {
	c.device.timestamp.call(c.handle, lastStage, uintptr(clocks), uintptr(index))
}
