package vulkan

import (
	"hash/maphash"
	"slices"
	"time"
	"unsafe"

	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/sys/clock"
)

const (
	// A list of longestList commands is submitted, so that the GPU starts on a pass while the host lists the rest.
	longestList = 192
	// mostRecordings covers two lists a layer for ten shapes of step.
	mostRecordings = 1024
	// Waking from a sleep takes about as long as a layer of a decode step, so the host polls for this long first.
	pollTime = 2 * time.Millisecond
)

// recording is a command buffer, and the list that it was made from.
type recording struct {
	buffer               *vk.Commands
	commands             []command
	continues            bool
	dispatches, barriers int64
	last                 uint64 // the number of its latest submission on the queue
}

var listSeed = maphash.MakeSeed()

// recorded returns a command buffer for a list: an earlier one, if that was made from the same commands.
func (d *Device) recorded(l *list) *recording {
	size := len(l.commands) * int(unsafe.Sizeof(command{}))
	key := maphash.Bytes(listSeed, unsafe.Slice((*byte)(unsafe.Pointer(&l.commands[0])), size))
	r := d.recordings[key]
	if r == nil {
		r = d.spareRecording()
		if r == nil {
			return nil
		}
		d.recordings[key] = r
	}
	if done, _ := d.queue.Done(r.last); !done {
		d.await(r.last)
	}
	if same := r.continues == l.continues && slices.Equal(r.commands, l.commands); !same && d.err == nil {
		d.record(r, l)
	}
	return r
}

// spareRecording returns a new recording, or if there are too many the least recently used.
func (d *Device) spareRecording() *recording {
	if len(d.recordings) >= mostRecordings {
		var oldest uint64
		for key, r := range d.recordings {
			if known := d.recordings[oldest]; known == nil || r.last < known.last {
				oldest = key
			}
		}
		r := d.recordings[oldest]
		delete(d.recordings, oldest)
		return r
	}
	buffer, err := d.queue.NewCommands()
	if d.fail(err) {
		return nil
	}
	return &recording{buffer: buffer}
}

func (d *Device) forgetRecordings() {
	for _, r := range d.recordings {
		r.commands = r.commands[:0]
	}
}

// record fills a command buffer. It begins with a barrier, since any list may run before, and if the host reads its
// results it ends with one.
func (d *Device) record(r *recording, l *list) {
	d.counts.recordings.Add(1)
	r.commands = append(r.commands[:0], l.commands...)
	r.continues = l.continues
	r.dispatches = 0
	r.barriers = 0
	if d.fail(r.buffer.Begin()) {
		return
	}
	if !l.continues {
		r.buffer.Acquire()
		r.barriers++
	}
	for first := 0; first < len(l.commands); {
		if first > 0 {
			r.buffer.Barrier()
			r.barriers++
		}
		count := l.independent(first)
		for n := range count {
			if d.backwards {
				n = count - 1 - n
			}
			r.dispatches += int64(flag(l.commands[first+n].pipeline != 0))
			l.encode(r.buffer, first+n)
		}
		first += count
	}
	if l.readBack > 0 {
		r.buffer.Publish()
		r.barriers++
	}
	d.fail(r.buffer.End())
}

func (l *list) encode(buffer *vk.Commands, i int) {
	switch c, n := &l.commands[i], &l.notes[i]; {
	case c.pipeline != 0:
		buffer.Dispatch(c.pipeline, &c.push, c.groups)
	case n.src.buffer != nil:
		buffer.Copy(n.dst.buffer, n.dst.offset, n.src.buffer, n.src.offset, n.src.size)
	default:
		buffer.Zero(n.dst.buffer, n.dst.offset, n.dst.size)
	}
}

// cut ends the list, and returns the number that it will have on the queue. The next flush submits it together with
// what follows, so the host can wait for the first part while the GPU goes on to the second.
func (d *Device) cut() uint64 {
	d.ahead, d.list = d.list, d.ahead
	return d.queue.Submitted + 1
}

// flush submits what has been listed.
func (d *Device) flush() {
	long := d.list.work >= d.limits.work
	if d.owed.routed == 0 {
		d.submit()
	} else {
		d.submitWithSum()
	}
	// The host stays at most one long submission ahead, so that a pass can be cancelled and its progress is real.
	// In a hand-off it has experts of its own to get to.
	if long && !d.experts.handingOff {
		d.await(d.lastLong)
		d.lastLong = d.queue.Submitted
	}
}

func (d *Device) submit() {
	d.list.continues = d.ahead.readBack > 0
	defer d.ahead.clear()
	defer d.list.clear()
	var buffers [2]*vk.Commands
	count := 0
	for _, l := range [...]*list{&d.ahead, &d.list} {
		if len(l.commands) == 0 || d.err != nil {
			continue
		}
		d.counts.busBytes.Add(l.busBytes)
		d.counts.readBack.Add(l.readBack)
		if d.profile != nil {
			d.profile.run(d, l)
		} else if r := d.recorded(l); r != nil {
			buffers[count] = r.buffer
			count++
			r.last = d.queue.Submitted + uint64(count)
			d.counts.dispatches.Add(r.dispatches)
			d.counts.barriers.Add(r.barriers)
		}
	}
	if count == 0 || d.err != nil {
		return
	}
	d.counts.submissions.Add(1)
	d.fail(d.queue.Submit(d.after, buffers[:count]...))
	d.after = vk.Point{}
}

// await waits for the queue to reach a number. It reports each submission that ends on the way as progress.
func (d *Device) await(number uint64) {
	if d.reached >= number || d.err != nil {
		return
	}
	d.counts.hostWaits.Add(1)
	start := clock.Now()
	for d.reached < number {
		done, err := d.queue.Done(d.reached + 1)
		// A software device needs the core that polling would take.
		if !done && err == nil && (d.kind == Software || clock.Since(start) > pollTime) {
			err = d.queue.Wait(d.reached + 1)
			done = true
		}
		if d.fail(err) {
			return
		}
		if done {
			d.reached++
			d.config.Compute.Advance(0)
		}
	}
}

// settle waits for all that has been listed.
func (d *Device) settle() error {
	d.flush()
	d.await(d.queue.Submitted)
	return d.err
}
