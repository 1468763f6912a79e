// Package storagetest puts a file on a simulated drive, which can be slow, hang and fail.
// Inside a testing/synctest bubble its delays take no real time.
package storagetest

import (
	"errors"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"strata/internal/files/storage"
)

// ErrInjected is how a read fails when Faults.FailureRate says so.
var ErrInjected = errors.New("injected failure")

// Faults describe a drive. The zero value is a perfect one.
type Faults struct {
	// The drive serves Depth reads at once, in the order of their coming, and so gives ReadsPerSecond to a full queue.
	ReadsPerSecond float64
	Depth          int
	// BytesPerSecond adds a time that grows with the size of a read.
	BytesPerSecond float64
	// Jitter is the most that is added to a read's time, at random.
	Jitter time.Duration
	// FailureRate is the share of reads that fail, at random.
	FailureRate float64
	// Fails gives the error, if any, of a particular read.
	Fails func(Read) error
	// Hangs picks the reads that wait until the faults are next set.
	Hangs func(Read) bool
}

// Hung is a drive that answers nothing.
var Hung = Faults{Hangs: func(Read) bool { return true }}

// Read is a system call, as the drive saw it.
type Read struct {
	Offset int64
	Size   int
	Access storage.Access
}

// Drive holds one file. It is safe for concurrent use.
type Drive struct {
	// FS reaches the file through the drive, and all other files as they are.
	FS storage.FS

	mutex          sync.Mutex
	faults         Faults
	changed        chan struct{}
	random         *rand.Rand
	slotFree       []time.Time
	reads          []Read
	inFlight, peak int
}

// Mount puts a file, or a folder and all in it, on a drive that is perfect at first.
func Mount(tb testing.TB, path string, seed uint64) *Drive {
	tb.Helper()
	d := &Drive{changed: make(chan struct{}), random: rand.New(rand.NewPCG(seed, 0)), slotFree: make([]time.Time, 1)}
	folder := path + string(filepath.Separator) // joined here, so that reads of other files do not allocate
	d.FS.Intercept = func(c storage.Call) error {
		if c.Path != path && !strings.HasPrefix(c.Path, folder) {
			return nil
		}
		return d.read(c.Offset, c.Size, c.Access)
	}
	tb.Cleanup(func() { d.Set(Faults{}) })
	return d
}

// Set changes the drive.
func (d *Drive) Set(faults Faults) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.faults = faults
	d.slotFree = make([]time.Time, max(faults.Depth, 1))
	close(d.changed)
	d.changed = make(chan struct{})
}

// TakeReads returns the reads that have begun since it was last called.
func (d *Drive) TakeReads() (reads []Read) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	reads = d.reads
	d.reads = nil
	return reads
}

// InFlight says how many reads the drive has now, and the most that it has had.
func (d *Drive) InFlight() (now, peak int) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.inFlight, d.peak
}

func (d *Drive) read(offset int64, size int, access storage.Access) error {
	r := Read{offset, size, access}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.reads = append(d.reads, r)
	d.inFlight++
	defer func() { d.inFlight-- }()
	d.peak = max(d.peak, d.inFlight)
	for d.faults.Hangs != nil && d.faults.Hangs(r) {
		d.waitUntil(nil)
	}
	if delay := d.book(size); delay > 0 {
		d.waitUntil(time.After(delay))
	}
	if d.random.Float64() < d.faults.FailureRate {
		return ErrInjected
	}
	if d.faults.Fails != nil {
		return d.faults.Fails(r)
	}
	return nil
}

// waitUntil also ends when the faults are set.
func (d *Drive) waitUntil(due <-chan time.Time) {
	changed := d.changed
	d.mutex.Unlock()
	defer d.mutex.Lock()
	select {
	case <-due:
	case <-changed:
	}
}

// book gives a read the slot that is free first, and returns how long it is until the read ends.
func (d *Drive) book(size int) time.Duration {
	var seconds float64
	if d.faults.ReadsPerSecond > 0 {
		seconds += float64(len(d.slotFree)) / d.faults.ReadsPerSecond
	}
	if d.faults.BytesPerSecond > 0 {
		seconds += float64(len(d.slotFree)*size) / d.faults.BytesPerSecond
	}
	slices.SortFunc(d.slotFree, time.Time.Compare)
	delay := max(time.Until(d.slotFree[0]), 0) + time.Duration(seconds*float64(time.Second))
	d.slotFree[0] = time.Now().Add(delay)
	return delay + time.Duration(d.random.Float64()*float64(d.faults.Jitter))
}
