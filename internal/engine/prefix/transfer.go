package prefix

import (
	"errors"
	"slices"

	"strata/internal/engine/device"
	"strata/internal/engine/model"
	"strata/internal/files/statedir"
)

// batchBytes bounds how much of a GPU's pages the step loop copies between two steps.
const batchBytes = 64 << 20

// pageTransfer is a page on its way to or from its file. Its bytes are nil while they are only in a GPU's memory.
type pageTransfer struct {
	name  string
	page  *model.Page
	bytes []byte
}

func (c *Cache) transferOf(n *node, page *model.Page) pageTransfer {
	t := pageTransfer{name: c.pageName(n), page: page}
	if host, ok := page.Memory.(device.HostMemory); ok {
		t.bytes = host.Bytes()
	}
	return t
}

// inBatches calls move with a few pages at a time. Those that had no bytes are given a buffer, and listed as buffered.
func (c *Cache) inBatches(pages []pageTransfer, move func(batch, buffered []pageTransfer) error) error {
	size := c.runner.Model().PageBytes
	var buffer []byte
	for batch := range slices.Chunk(pages, max(1, batchBytes/max(size, 1))) {
		var buffered []pageTransfer
		for i := range batch {
			if batch[i].bytes != nil {
				continue
			}
			if buffer == nil {
				buffer = make([]byte, len(batch)*size)
			}
			batch[i].bytes = buffer[i*size:][:size]
			buffered = append(buffered, batch[i])
		}
		if err := move(batch, buffered); err != nil {
			return err
		}
	}
	return nil
}

// copyOnLoop has the step loop copy pages to or from their buffers.
func (c *Cache) copyOnLoop(pages []pageTransfer, copyPage func(device.Memory, []byte) error, timer *stallTimer) error {
	if len(pages) == 0 {
		return nil
	}
	return c.disk.call(func() (err error) {
		for _, t := range pages {
			err = errors.Join(err, copyPage(t.page.Memory, t.bytes))
		}
		// The wait for a long step to end was no fault of the drive's.
		timer.reset()
		return err
	})
}

// store begins to write a save, and reports whether it did: there may be no room.
func (c *Cache) store(s *save) bool {
	pages, err := c.pagesToWrite(s)
	// It counts as stored from now on, so that its pages can't be deleted to make room for itself.
	c.addToDisk(s)
	s.busy = true
	finish := func(stored bool) {
		s.busy = false
		if !stored {
			s.writeFailed = true
			c.dropFromDisk(s)
		}
	}
	if err != nil || !c.trimDisk(s) {
		finish(false)
		return false
	}
	state := s.snapshot.Bytes
	e := entry{s.kind, s.earliest, s.tokens()}
	var files []statedir.Entry
	c.startWrite(func() error {
		err := c.write(s, pages, state, e)
		files = c.options.Dir.List(folder)
		return err
	}, func(err error) {
		finish(err == nil)
		c.reconcile(files)
	})
	return true
}

// pagesToWrite lists those of a save's pages that no stored save has.
func (c *Cache) pagesToWrite(s *save) (pages []pageTransfer, err error) {
	for _, n := range s.path {
		if n.onDisk > 0 {
			continue
		}
		t := c.transferOf(n, n.page)
		// A sequence may still be writing to the rest of a page that is not full, so that one is copied now.
		if len(n.tokens) < device.PagePositions {
			t.bytes = make([]byte, c.runner.Model().PageBytes)
			if err := n.page.Memory.Save(t.bytes); err != nil {
				return nil, err
			}
		}
		pages = append(pages, t)
	}
	return pages, nil
}

// write runs on the writing goroutine.
func (c *Cache) write(s *save, pages []pageTransfer, state []byte, e entry) error {
	writeFile := func(name string, kind statedir.Kind, data []byte) error {
		defer c.disk.writeTimer.reset()
		return c.options.Dir.Write(name, kind, c.options.Identity, data)
	}
	err := c.inBatches(pages, func(batch, buffered []pageTransfer) error {
		if err := c.copyOnLoop(buffered, device.Memory.Save, c.disk.writeTimer); err != nil {
			return err
		}
		for _, t := range batch {
			if err := writeFile(t.name, pageFile, t.bytes); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := writeFile(c.saveName(s, "state"), stateFile, state); err != nil {
		return err
	}
	return writeFile(c.saveName(s, "entry"), entryFile, e.encode())
}

// fetch begins to read a save, unless another is being read. One that can't be read is dropped from the disk.
func (c *Cache) fetch(s *save) {
	d := &c.disk
	if d.reading {
		return
	}
	dst, err := c.allocateFor(s)
	for err != nil && c.Shed(Match{}) {
		dst, err = c.allocateFor(s)
	}
	if err != nil {
		s.tooLarge = true
		d.wake()
		return
	}
	s.busy = true
	d.reading = true
	d.readTimer.reset()
	go func() {
		err := c.read(s, dst)
		d.post(func() {
			defer dst.releasePages()
			s.busy = false
			d.reading = false
			if err != nil {
				dst.snapshot.Free()
				c.dropAllSharing(s)
				return
			}
			c.addToRAM(s, dst.snapshot, dst.pages)
		})
	}()
}

// destination is the memory that a save is read into.
type destination struct {
	snapshot *model.Snapshot
	// pages has a hold on a page for each node. Those that were not in RAM yet are also in toRead.
	pages  []*model.Page
	toRead []pageTransfer
}

func (dst *destination) releasePages() {
	for _, page := range dst.pages {
		page.Release()
	}
}

func (c *Cache) allocateFor(s *save) (*destination, error) {
	dst := new(destination)
	for _, n := range s.path {
		if n.page != nil {
			dst.pages = append(dst.pages, n.page.Hold())
			continue
		}
		page, err := c.runner.NewPage()
		if err != nil {
			dst.releasePages()
			return nil, err
		}
		dst.pages = append(dst.pages, page)
		dst.toRead = append(dst.toRead, c.transferOf(n, page))
	}
	snapshot, err := c.runner.NewSnapshot()
	if err != nil {
		dst.releasePages()
		return nil, err
	}
	dst.snapshot = snapshot
	return dst, nil
}

// read runs on the reading goroutine.
func (c *Cache) read(s *save, dst *destination) error {
	dir, identity := c.options.Dir, c.options.Identity
	err := c.inBatches(dst.toRead, func(batch, buffered []pageTransfer) error {
		for _, t := range batch {
			if err := dir.ReadInto(t.name, pageFile, identity, t.bytes); err != nil {
				return err
			}
			c.disk.readTimer.reset()
		}
		return c.copyOnLoop(buffered, device.Memory.Restore, c.disk.readTimer)
	})
	if err != nil {
		return err
	}
	return dir.ReadInto(c.saveName(s, "state"), stateFile, identity, dst.snapshot.Bytes)
}

// dropAllSharing drops a save that could not be read from the disk, and all that share pages with it. Otherwise a
// damaged page would count as stored for ever, and spoil every later save that has it.
func (c *Cache) dropAllSharing(failed *save) {
	for _, s := range slices.Clone(c.saves) {
		if s.onDisk && !s.busy && s.path[0] == failed.path[0] {
			c.dropFromDisk(s)
		}
	}
}
