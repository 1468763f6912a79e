package vulkan

import (
	"slices"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/expertcache"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/device/vulkan/vk"
)

// pieceBytes at a time keep a drive streaming, and leave several pieces of a chunk to be filled at once.
const pieceBytes = 1 << 20

// piece is a region to be moved, and what it holds: some rows of one of a weight's matrices.
type piece struct {
	region
	weight        *device.Weight
	matrix, first int
	// For an expert: layer is its own, and place is where in RAM it is read back to.
	layer *expertLayer
	place []byte
	// source, if set, is the bytes to upload.
	source []byte
	// bytes is its room in the staging buffer.
	bytes []byte
}

func (p *piece) rows() int { return int(p.size) / p.weight.Type.RowBytes(p.weight.Cols) }

// inRAM is the piece's rows in its expert's place.
func (p *piece) inRAM() kernel.Matrix {
	return expertcache.Matrix(p.layer.op, p.weight, p.place).Strip(p.first, p.rows())
}

// appendRows cuts rows of a matrix, which lie end to end in p's region, into pieces.
func appendRows(pieces []piece, p piece, rows int) []piece {
	rowBytes := p.weight.Type.RowBytes(p.weight.Cols)
	step := max(1, pieceBytes/rowBytes/kernel.StripRows) * kernel.StripRows
	for row := 0; row < rows; row += step {
		next := p
		next.region = p.slice(row*rowBytes, min(step, rows-row)*rowBytes)
		next.first = p.first + row
		pieces = append(pieces, next)
	}
	return pieces
}

type direction bool

const (
	upload   direction = true
	download direction = false
)

// mover copies through a ring of staging chunks on the transfer queue, so that the host works on one chunk while the
// bus carries the others. It serves one goroutine at a time.
type mover struct {
	counts *counts
	queue  *vk.Queue
	chunks [stagingChunks]chunk
}

type chunk struct {
	room     region
	commands *vk.Commands
	// pieces are on their way, until the queue reaches number.
	pieces []piece
	number uint64
}

func (d *Device) newMover() (*mover, error) {
	queue, err := d.newQueue(true)
	if err != nil {
		return nil, err
	}
	m := &mover{counts: &d.counts, queue: queue}
	for i := range m.chunks {
		if m.chunks[i].room, err = d.allocate(stagingChunkBytes, ram); err == nil {
			m.chunks[i].commands, err = queue.NewCommands()
		}
		if err != nil {
			d.closeMover(m)
			return nil, err
		}
	}
	return m, nil
}

// closeMover frees an idle mover.
func (d *Device) closeMover(m *mover) {
	for _, c := range m.chunks {
		d.freeAll([]region{c.room})
	}
	d.queues = slices.DeleteFunc(d.queues, func(q *vk.Queue) bool { return q == m.queue })
	m.queue.Close()
}

// transfer moves a region's bytes once all that has been listed is done, in pieces whose first is their offset.
func (d *Device) transfer(r region, way direction, each func(p *piece)) error {
	if err := d.settle(); err != nil {
		return err
	}
	var pieces []piece
	for at := 0; at < int(r.size); at += pieceBytes {
		pieces = append(pieces, piece{region: r.slice(at, min(pieceBytes, int(r.size)-at)), first: at})
	}
	d.fail(d.front.move(pieces, way, d.queue.Last(), func(pieces []piece) error {
		for i := range pieces {
			each(&pieces[i])
		}
		return nil
	}))
	return d.err
}

// move copies the pieces once after is done, and waits for them. It gives host some at a time: to fill before their
// upload, or to read after their download.
func (m *mover) move(pieces []piece, way direction, after vk.Point, host func([]piece) error) (err error) {
	for turn, idle := 0, 0; idle < len(m.chunks); turn++ {
		c := &m.chunks[turn%len(m.chunks)]
		if failure := m.queue.Wait(c.number); failure != nil {
			return explain(failure)
		}
		if way == download && len(c.pieces) > 0 && err == nil {
			err = host(c.pieces)
		}
		c.pieces = nil
		if len(pieces) == 0 || err != nil {
			idle++
			continue
		}
		pieces = c.pack(pieces)
		if way == upload {
			err = host(c.pieces)
		}
		if err == nil {
			err = m.send(c, way, after)
		}
	}
	return explain(err)
}

// pack gives the chunk as many pieces as it has room for, and returns the rest.
func (c *chunk) pack(pieces []piece) []piece {
	n := 0
	for at := int64(0); n < len(pieces) && (n == 0 || at+pieces[n].size <= c.room.size); n++ {
		pieces[n].bytes = c.room.buffer.Bytes[at:][:pieces[n].size]
		at += roundUp(pieces[n].size, alignment)
	}
	c.pieces = pieces[:n]
	return pieces[n:]
}

func (m *mover) send(c *chunk, way direction, after vk.Point) error {
	if err := c.commands.Begin(); err != nil {
		return err
	}
	c.commands.PublishCopies()
	at := int64(0)
	for _, p := range c.pieces {
		if way == upload {
			c.commands.Copy(p.buffer, p.offset, c.room.buffer, at, p.size)
		} else {
			c.commands.Copy(c.room.buffer, at, p.buffer, p.offset, p.size)
		}
		at += roundUp(p.size, alignment)
		m.counts.busBytes.Add(p.size)
	}
	c.commands.PublishCopies()
	if err := c.commands.End(); err != nil {
		return err
	}
	err := m.queue.Submit(after, c.commands)
	c.number = m.queue.Submitted
	return err
}
