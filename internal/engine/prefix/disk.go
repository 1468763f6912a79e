package prefix

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"strata/internal/files/statedir"
)

// fileOverhead is a file's header and checksum, and its share of a file system's block.
const fileOverhead = 4096

// disk is what the cache has in the state folder, and the I/O under way. One save is written and one read at a time,
// each by a goroutine of its own, so a folder that hangs takes up two goroutines at most.
type disk struct {
	taskQueue
	// The read timer also covers the listing at the start.
	readTimer, writeTimer *stallTimer

	enabled, listed  bool
	reading, writing bool
	// spilling says that the save which is being written is to leave RAM.
	spilling bool
	// rescan is set when some save may have become worth writing.
	rescan bool

	// bytes is the size of the stored saves and the unclaimed files.
	bytes int64
	// unclaimed files belong to no save: they are other models' or other servers', or were left by a writer that was
	// killed. They are deleted before any save is, the oldest first.
	unclaimed []statedir.Entry
	// These files wait for the next write.
	toDelete, toTouch []string
}

func (d *disk) usable() bool       { return d.enabled && d.listed }
func (d *disk) awaitingList() bool { return d.enabled && !d.listed && !d.readTimer.expired() }
func (d *disk) readStalled() bool  { return d.reading && d.readTimer.expired() }
func (d *disk) writeStalled() bool { return d.writing && d.writeTimer.expired() }

func (d *disk) delete(bytes int64, names ...string) {
	d.bytes -= bytes
	d.toDelete = append(d.toDelete, names...)
}

func (c *Cache) pageBytes() int64 { return int64(c.runner.Model().PageBytes) + fileOverhead }

// saveBytes is the size of a save's state and entry.
func (c *Cache) saveBytes(s *save) int64 {
	return int64(c.runner.Model().StateBytes) + 4*int64(s.length) + 2*fileOverhead
}

func (c *Cache) openDisk() {
	o := &c.options
	c.disk = disk{
		taskQueue:  newTaskQueue(o.Wake),
		readTimer:  newStallTimer(o.Wake),
		writeTimer: newStallTimer(o.Wake),
		enabled:    o.Dir != nil && o.Disk > 0,
	}
	if !c.disk.enabled {
		return
	}
	c.disk.readTimer.reset()
	go func() {
		files := o.Dir.List(folder)
		entries := c.readEntries(files)
		c.disk.post(func() { c.addListed(files, entries) })
	}()
}

// readEntries returns this model's entries by their files' names, but for those that can't be read.
func (c *Cache) readEntries(files []statedir.Entry) map[string]entry {
	entries := map[string]entry{}
	for _, file := range files {
		if !strings.HasPrefix(file.Name, c.namePrefix()) || !strings.HasSuffix(file.Name, ".entry") {
			continue
		}
		data, err := c.options.Dir.Read(file.Name, entryFile, c.options.Identity)
		if err != nil {
			continue
		}
		if e, ok := decodeEntry(data); ok {
			entries[file.Name] = e
		}
	}
	return entries
}

// addListed puts the saves of earlier engines in the tree.
func (c *Cache) addListed(files []statedir.Entry, entries map[string]entry) {
	d := &c.disk
	d.setUnclaimed(files)
	for _, file := range files {
		e, ok := entries[file.Name]
		if !ok {
			continue
		}
		s := c.findOrAdd(e.tokens, e.earliest, e.kind)
		if !s.onDisk {
			s.used = file.Modified
			c.addToDisk(s)
		}
	}
	d.listed = true
	d.rescan = true
	c.trimDisk(nil)
}

// addToDisk counts a save's files as stored.
func (c *Cache) addToDisk(s *save) {
	s.onDisk = true
	c.disk.bytes += c.saveBytes(s)
	for _, n := range s.path {
		n.onDisk++
		if n.onDisk == 1 {
			c.disk.bytes += c.pageBytes()
		}
	}
	c.claimFiles(s)
}

// claimFiles takes a save's files off the unclaimed list, so that they are neither counted twice nor deleted.
func (c *Cache) claimFiles(s *save) {
	d := &c.disk
	if len(d.unclaimed) == 0 {
		return
	}
	claimed := map[string]bool{c.saveName(s, "entry"): true, c.saveName(s, "state"): true}
	for _, n := range s.path {
		claimed[c.pageName(n)] = true
	}
	rest := d.unclaimed[:0]
	for _, file := range d.unclaimed {
		if claimed[file.Name] {
			d.bytes -= file.Size
		} else {
			rest = append(rest, file)
		}
	}
	d.unclaimed = rest
}

func (c *Cache) dropFromDisk(s *save) {
	s.onDisk = false
	c.disk.delete(c.saveBytes(s), c.saveName(s, "entry"), c.saveName(s, "state"))
	for _, n := range s.path {
		n.onDisk--
		if n.onDisk == 0 {
			c.disk.delete(c.pageBytes(), c.pageName(n))
		}
	}
	c.forgetIfNowhere(s)
}

// trimDisk deletes files until the rest fit, and reports whether they do. To make room for an incoming save, it
// deletes only saves that are worth less: two of equal value would replace each other for ever.
func (c *Cache) trimDisk(incoming *save) bool {
	d := &c.disk
	now := time.Now()
	for d.bytes > c.options.Disk {
		if len(d.unclaimed) > 0 {
			d.delete(d.unclaimed[0].Size, d.unclaimed[0].Name)
			d.unclaimed = d.unclaimed[1:]
			continue
		}
		s := c.leastValuable(func(s *save) bool { return s.onDisk })
		if s == nil || incoming != nil && s.value(now) >= incoming.value(now) {
			return false
		}
		c.dropFromDisk(s)
	}
	return true
}

// touch marks a save as used. Its entry's date tells that to a later engine.
func (c *Cache) touch(s *save) {
	s.used = time.Now()
	if !s.onDisk {
		return
	}
	if name := c.saveName(s, "entry"); !slices.Contains(c.disk.toTouch, name) {
		c.disk.toTouch = append(c.disk.toTouch, name)
	}
}

// spill reports whether a save that must leave RAM stays there for now, so that it can be written first.
func (c *Cache) spill(s *save) bool {
	if s.kind == Waypoint || !c.storable(s) {
		return false
	}
	if c.disk.writing {
		return c.mayWaitForDisk()
	}
	c.disk.spilling = c.store(s)
	return c.disk.spilling
}

// writeNext starts to write a save that qualifies, or else to delete and touch files. The kind that is likeliest to be
// used again goes first, and then the shortest, since storing that may make longer ones no longer qualify.
func (c *Cache) writeNext(qualifies func(*save) bool) {
	d := &c.disk
	if d.writing || !d.usable() {
		return
	}
	if d.rescan {
		order := func(a, b *save) int { return cmp.Or(cmp.Compare(b.kind, a.kind), cmp.Compare(a.length, b.length)) }
		for _, s := range slices.SortedFunc(slices.Values(c.saves), order) {
			if !c.storable(s) || !qualifies(s) {
				continue
			}
			if c.store(s) {
				return
			}
		}
		d.rescan = false
	}
	if len(d.toDelete) > 0 || len(d.toTouch) > 0 {
		c.startWrite(func() error { return nil }, func(error) {})
	}
}

// startWrite starts the one goroutine that may change the folder. That deletes and touches the waiting files, runs
// write, and has the step loop call done.
func (c *Cache) startWrite(write func() error, done func(error)) {
	d := &c.disk
	toDelete, toTouch := d.toDelete, d.toTouch
	d.toDelete = nil
	d.toTouch = nil
	d.writing = true
	d.writeTimer.reset()
	go func() {
		for _, name := range toDelete {
			c.options.Dir.Remove(name)
			d.writeTimer.reset()
		}
		for _, name := range toTouch {
			c.options.Dir.Touch(name)
		}
		err := write()
		d.post(func() {
			d.writing = false
			d.spilling = false
			d.rescan = true
			done(err)
		})
	}()
}

// flush writes the saves that a restarted server would resume from, and ends the cache's I/O.
func (c *Cache) flush(limit, patience time.Duration) {
	d := &c.disk
	defer close(d.closed)
	deadline, quiet := time.After(limit), time.After(patience)
	d.rescan = true
	for {
		c.writeNext(c.worthWritingAtClose)
		if !d.writing && !d.reading && !d.awaitingList() {
			return
		}
		select {
		case task := <-d.tasks:
			task()
		case <-deadline:
			return
		case <-quiet:
			if !d.writing || d.writeTimer.silence() >= patience {
				return
			}
			quiet = time.After(patience - d.writeTimer.silence())
		}
	}
}
