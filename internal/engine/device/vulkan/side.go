package vulkan

import (
	"errors"
	"sync"

	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/sys/progress"
)

// side runs one transfer at a time beside the compute. Until it has been joined, its mover and the packer are its
// own.
type side struct {
	mover          *mover
	compute, drive *progress.Wait
	done           chan error // nil if it is idle
	// pinned are the experts in RAM that the transfer reads.
	pinned [][2]int

	// While the device's goroutine is joining and the transfer is reading, the wait is the drive's, and compute is
	// paused.
	mutex            sync.Mutex
	joining, reading bool
	paused           bool
}

func (s *side) start(transfer func() error) {
	done := make(chan error, 1)
	s.done = done
	go func() { done <- transfer() }()
}

func (s *side) running() bool { return s.done != nil && len(s.done) == 0 }

func (s *side) join() error {
	if s.done == nil {
		return nil
	}
	s.set(&s.joining, true)
	defer s.set(&s.joining, false)
	err := <-s.done
	s.done = nil
	return err
}

func (s *side) set(state *bool, value bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	*state = value
	if s.joining && s.reading {
		s.paused = s.compute.Pause()
	} else {
		s.compute.Resume(s.paused)
		s.paused = false
	}
}

// pin returns an expert's place in RAM, or nil, and keeps it there until the next transfer has been joined.
func (c *expertCache) pin(l *expertLayer, expert int) []byte {
	packed := c.held(l, expert)
	if packed != nil {
		c.host.Pin(l.op.Index, expert)
		c.side.pinned = append(c.side.pinned, [2]int{l.op.Index, expert})
	}
	return packed
}

// joinSide waits for the transfer, if there is one. An error of the driver's fails the device.
func (d *Device) joinSide() error {
	c := &d.experts
	err := c.side.join()
	for _, expert := range c.side.pinned {
		c.host.Unpin(expert[0], expert[1])
	}
	c.side.pinned = c.side.pinned[:0]
	if _, drivers := errors.AsType[vk.Result](err); drivers {
		d.fail(err)
	}
	d.after = c.side.mover.queue.Last()
	return err
}

// uploadOnSide is a transfer's work: it sends a shipment, once after is done.
func (d *Device) uploadOnSide(experts *shipment, after vk.Point, copiers int) error {
	s := &d.experts.side
	err := s.mover.move(experts.copies, upload, after, func(pieces []piece) error {
		copyPieces(pieces, copiers)
		s.compute.Advance(0)
		return nil
	})
	if err != nil {
		return err
	}
	return s.mover.move(experts.reads, upload, after, func(pieces []piece) error {
		defer s.compute.Advance(0)
		s.set(&s.reading, true)
		defer s.set(&s.reading, false)
		s.drive.Begin(int64(len(pieces)))
		defer s.drive.End()
		return readPieces(pieces, func(p *piece) {
			d.counts.fileReads.Add(int64(flag(p.weight == p.layer.op.Experts.Down && p.first == 0)))
			s.drive.Advance(1)
		})
	})
}
