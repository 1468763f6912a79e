package prefix

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"strata/internal/files/statedir"
)

const (
	// patience is how long requests wait for the state folder to answer, before they do without it.
	patience = 10 * time.Second
	// fileOverhead is a file's header and checksum, and its share of a file system's block.
	fileOverhead = 4096
)

var errClosed = errors.New("the cache is closed")

// disk is the state of the cache's file I/O. One save is written and one read at a time, each by a goroutine of its
// own, which hands whatever touches the tree or the device back to the engine's goroutine.
type disk struct {
	errands chan func()
	closed  chan struct{}
	wake    func()

	enabled, listed bool
	// heard is when a listing or a read that requests wait for last got anywhere.
	heard                      atomic.Pointer[time.Time]
	reading, writing, spilling bool
	// stale is set when some save may be worth writing.
	stale bool
	bytes int64
	// strangers are files of other models, or left by a killed writer, the oldest first. They are the first to go.
	strangers []statedir.Entry
	doomed    []string
}

func (d *disk) usable() bool  { return d.enabled && d.listed }
func (d *disk) opening() bool { return d.enabled && !d.listed && !d.silent() }
func (d *disk) silent() bool  { return time.Since(*d.heard.Load()) > patience }

// hear notes progress, and makes sure that the engine looks again if there is no more.
func (d *disk) hear() {
	d.heard.Store(new(time.Now()))
	time.AfterFunc(patience+time.Millisecond, d.wake)
}

// onLoop runs an errand on the engine's goroutine.
func (d *disk) onLoop(errand func() error) error {
	result := make(chan error, 1)
	d.errands <- func() { result <- errand() }
	d.wake()
	select {
	case err := <-result:
		return err
	case <-d.closed:
		return errClosed
	}
}

// conclude runs a goroutine's last errand.
func (d *disk) conclude(errand func()) {
	d.errands <- errand
	d.wake()
}

func (d *disk) serve() {
	for len(d.errands) > 0 {
		(<-d.errands)()
	}
}

func (c *Cache) pageBytes() int64 { return int64(c.runner.Model().PageBytes) + fileOverhead }

func (c *Cache) saveBytes(s *save) int64 {
	return int64(c.runner.Model().StateBytes) + 4*int64(s.length) + 2*fileOverhead
}

func (c *Cache) openDisk() {
	// Each goroutine has at most two errands out, so none ever blocks on sending one.
	c.disk = disk{errands: make(chan func(), 8), closed: make(chan struct{}), wake: c.options.Wake}
	if c.disk.enabled = c.options.Dir != nil && c.options.Disk > 0; !c.disk.enabled {
		return
	}
	c.disk.hear()
	go func() {
		files, entries := c.options.Dir.List(folder), map[string]entry{}
		for _, file := range files {
			if strings.HasPrefix(file.Name, c.namePrefix()) && strings.HasSuffix(file.Name, ".entry") {
				if data, err := c.options.Dir.Read(file.Name, entryFile, c.options.Identity); err == nil {
					if e, err := decodeEntry(data); err == nil {
						entries[file.Name] = e
					}
				}
			}
		}
		c.disk.conclude(func() { c.adopt(files, entries) })
	}()
}

// adopt puts the saves of earlier engines in the tree.
func (c *Cache) adopt(files []statedir.Entry, entries map[string]entry) {
	d := &c.disk
	d.strangers = slices.SortedFunc(slices.Values(files), func(a, b statedir.Entry) int { return a.Modified.Compare(b.Modified) })
	for _, file := range files {
		d.bytes += file.Size
	}
	for _, file := range files {
		if e, ok := entries[file.Name]; ok {
			s := c.at(c.root.grow(e.tokens), e.earliest, e.kind)
			if !s.onDisk {
				s.used = file.Modified
				c.markStored(s)
			}
			c.claimStrangers(s)
		}
	}
	d.listed, d.stale = true, true
	c.trimDisk(nil)
}

func (c *Cache) markStored(s *save) {
	s.onDisk = true
	c.disk.bytes += c.saveBytes(s)
	for _, n := range s.path {
		if n.onDisk++; n.onDisk == 1 {
			c.disk.bytes += c.pageBytes()
		}
	}
}

func (c *Cache) dropFromDisk(s *save) {
	d := &c.disk
	s.onDisk = false
	d.bytes, d.doomed = d.bytes-c.saveBytes(s), append(d.doomed, c.saveName(s, "entry"), c.saveName(s, "state"))
	for _, n := range s.path {
		if n.onDisk--; n.onDisk == 0 {
			d.bytes, d.doomed = d.bytes-c.pageBytes(), append(d.doomed, c.pageName(n))
		}
	}
	c.forgetIfNowhere(s)
}

// trimDisk deletes what is worth less than newcomer, if that is given, and reports whether the files then fit.
func (c *Cache) trimDisk(newcomer *save) bool {
	d := &c.disk
	for d.bytes > c.options.Disk {
		if len(d.strangers) > 0 {
			d.bytes, d.doomed, d.strangers = d.bytes-d.strangers[0].Size, append(d.doomed, d.strangers[0].Name), d.strangers[1:]
			continue
		}
		s := c.leastValuable(func(s *save) bool { return s.onDisk })
		if s == nil || newcomer != nil && s.value(time.Now()) > newcomer.value(time.Now()) {
			return false
		}
		c.dropFromDisk(s)
	}
	return true
}

func (c *Cache) touch(s *save) {
	if s.used = time.Now(); s.onDisk {
		go c.options.Dir.Touch(c.saveName(s, "entry"))
	}
}

// mayWaitForDisk bounds the excess of RAM that a slow disk can cause: a quarter, or else one request's saves.
func (c *Cache) mayWaitForDisk() bool {
	const savesOfARequest = 6
	inRAM := 0
	for _, s := range c.saves {
		if s.snapshot != nil {
			inRAM++
		}
	}
	return inRAM <= savesOfARequest || c.runner.Used() < c.options.RAM+c.options.RAM/4
}

// spill reports whether a save that must leave RAM is first going to the disk.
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

// storeNext starts on the most lasting kind of save that qualifies, and on the shortest, which may make others needless.
func (c *Cache) storeNext(qualifies func(*save) bool) {
	d := &c.disk
	if d.writing || !d.usable() {
		return
	}
	if d.stale {
		order := func(a, b *save) int { return cmp.Or(cmp.Compare(b.kind, a.kind), cmp.Compare(a.length, b.length)) }
		for _, s := range slices.SortedFunc(slices.Values(c.saves), order) {
			if c.storable(s) && qualifies(s) && c.store(s) {
				return
			}
		}
		d.stale = false
	}
	if len(d.doomed) > 0 {
		c.write(func() error { return nil }, func(error) {})
	}
}

// write deletes the doomed files and then runs work, on the one goroutine that changes the folder.
func (c *Cache) write(work func() error, done func(error)) {
	d, doomed := &c.disk, c.disk.doomed
	d.writing, d.doomed = true, nil
	go func() {
		for _, name := range doomed {
			c.options.Dir.Remove(name)
		}
		err := work()
		d.conclude(func() {
			d.writing, d.spilling, d.stale = false, false, true
			done(err)
		})
	}()
}

// flush writes the saves that a restarted server would resume from.
func (c *Cache) flush(limit time.Duration) {
	d, deadline := &c.disk, time.After(limit)
	defer close(d.closed)
	for d.stale = true; ; {
		c.storeNext(func(s *save) bool {
			return s.kind != Waypoint && (s.kind == Opening || c.unstoredTokens(s) > readWorth)
		})
		if !d.writing && !d.reading && !d.opening() {
			return
		}
		select {
		case errand := <-d.errands:
			errand()
		case <-deadline:
			return
		}
	}
}
