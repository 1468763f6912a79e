package prefix

import (
	"errors"
	"slices"

	"strata/internal/engine/device"
	"strata/internal/engine/model"
	"strata/internal/files/statedir"
)

// errandBytes of a GPU's pages are copied between two steps.
const errandBytes = 64 << 20

// pageTransfer is a page on its way to or from its file. Its bytes are nil until they are in the host's memory.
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

// inBatches calls move with a few pages at a time, and a buffer for each that is not in the host's memory.
func (c *Cache) inBatches(pages []pageTransfer, move func(batch, buffered []pageTransfer) error) error {
	size := c.runner.Model().PageBytes
	var buffer []byte
	for batch := range slices.Chunk(pages, max(1, errandBytes/max(size, 1))) {
		var buffered []pageTransfer
		for i := range batch {
			if batch[i].bytes == nil {
				if buffer == nil {
					buffer = make([]byte, len(batch)*size)
				}
				batch[i].bytes = buffer[i*size:][:size]
				buffered = append(buffered, batch[i])
			}
		}
		if err := move(batch, buffered); err != nil {
			return err
		}
	}
	return nil
}

// copyOnLoop has the engine's goroutine save or restore pages.
func (c *Cache) copyOnLoop(pages []pageTransfer, copyPage func(device.Memory, []byte) error) error {
	if len(pages) == 0 {
		return nil
	}
	return c.disk.onLoop(func() (err error) {
		for _, t := range pages {
			err = errors.Join(err, copyPage(t.page.Memory, t.bytes))
		}
		return err
	})
}

// store begins to write a save, unless there is no room for it.
func (c *Cache) store(s *save) bool {
	var pages []pageTransfer
	var err error
	for _, n := range s.path {
		if n.onDisk > 0 {
			continue
		}
		t := c.transferOf(n, n.page)
		// A sequence may still be writing to the rest of a page that is not full.
		if len(n.tokens) < device.PagePositions {
			t.bytes = make([]byte, c.runner.Model().PageBytes)
			err = n.page.Memory.Save(t.bytes)
		}
		pages = append(pages, t)
	}
	// Counted as stored from now on, its pages can't be deleted to make room for itself.
	c.markStored(s)
	c.claimStrangers(s)
	s.busy = true
	finish := func(stored bool) {
		if s.busy = false; !stored {
			s.unstorable = true
			c.dropFromDisk(s)
		}
	}
	if err != nil || !c.trimDisk(s) {
		finish(false)
		return false
	}
	dir, identity, snapshot := c.options.Dir, c.options.Identity, s.snapshot
	data := entry{s.kind, s.earliest, s.tokens()}.encode()
	c.write(func() error {
		err := c.inBatches(pages, func(batch, buffered []pageTransfer) error {
			err := c.copyOnLoop(buffered, device.Memory.Save)
			for i := 0; i < len(batch) && err == nil; i++ {
				err = dir.Write(batch[i].name, pageFile, identity, batch[i].bytes)
			}
			return err
		})
		if err == nil {
			err = dir.Write(c.saveName(s, "state"), stateFile, identity, snapshot.Bytes)
		}
		if err == nil {
			err = dir.Write(c.saveName(s, "entry"), entryFile, identity, data)
		}
		return err
	}, func(err error) { finish(err == nil) })
	return true
}

// claimStrangers takes a stored save's files off the list of those to delete first.
func (c *Cache) claimStrangers(s *save) {
	d := &c.disk
	if len(d.strangers) == 0 {
		return
	}
	ours := map[string]bool{c.saveName(s, "entry"): true, c.saveName(s, "state"): true}
	for _, n := range s.path {
		ours[c.pageName(n)] = true
	}
	d.strangers = slices.DeleteFunc(d.strangers, func(file statedir.Entry) bool {
		if ours[file.Name] {
			d.bytes -= file.Size
		}
		return ours[file.Name]
	})
}

// fetch begins to read a save, unless another is being read. One that can't be read is forgotten.
func (c *Cache) fetch(s *save) {
	d := &c.disk
	if d.reading {
		return
	}
	snapshot, pages, missing, err := c.makeRoomFor(s)
	release := func() {
		for _, page := range pages {
			page.Release()
		}
	}
	if err != nil {
		release()
		s.tooLarge = !c.Shed(Match{})
		d.wake()
		return
	}
	d.reading, s.busy = true, true
	d.hear()
	go func() {
		err := c.read(s, snapshot, missing)
		d.conclude(func() {
			defer release()
			if d.reading, s.busy = false, false; err == nil {
				c.bringIn(s, snapshot, pages)
				return
			}
			snapshot.Free()
			c.dropWithPages(s)
		})
	}()
}

// makeRoomFor holds a page for each of a save's nodes, or on an error for some, and lists those that are to be read.
func (c *Cache) makeRoomFor(s *save) (_ *model.Snapshot, pages []*model.Page, missing []pageTransfer, _ error) {
	for _, n := range s.path {
		if n.page != nil {
			pages = append(pages, n.page.Hold())
			continue
		}
		page, err := c.runner.NewPage()
		if err != nil {
			return nil, pages, nil, err
		}
		pages, missing = append(pages, page), append(missing, c.transferOf(n, page))
	}
	snapshot, err := c.runner.NewSnapshot()
	return snapshot, pages, missing, err
}

func (c *Cache) read(s *save, snapshot *model.Snapshot, pages []pageTransfer) error {
	dir, identity := c.options.Dir, c.options.Identity
	err := c.inBatches(pages, func(batch, buffered []pageTransfer) error {
		for _, t := range batch {
			if err := dir.ReadInto(t.name, pageFile, identity, t.bytes); err != nil {
				return err
			}
			c.disk.hear()
		}
		return c.copyOnLoop(buffered, device.Memory.Restore)
	})
	if err != nil {
		return err
	}
	return dir.ReadInto(c.saveName(s, "state"), stateFile, identity, snapshot.Bytes)
}

// dropWithPages gives up on a save that failed to read, and on the stored ones that share pages with it. Otherwise a
// damaged page would count as stored for ever, and spoil every later save.
func (c *Cache) dropWithPages(failed *save) {
	for _, s := range slices.Clone(c.saves) {
		if s.onDisk && !s.busy && s.path[0] == failed.path[0] {
			c.dropFromDisk(s)
		}
	}
}
