package ple

// Most tests run in a synctest bubble, where a drive's delays take no real time and the clock is exact.

import (
	"bytes"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"strata/internal/contract"
	"strata/internal/files/gguf"
	"strata/internal/files/quant"
	"strata/internal/files/statedir"
	"strata/internal/files/storage"
	"strata/internal/files/storage/storagetest"
	"strata/internal/sys/arena"
	"strata/internal/sys/hardware"
)

// The test table has the real one's rows, and starts off a sector's edge.
const (
	width, rowBytes = 160, 90
	tableRows       = 400_000
	tableOffset     = 4000
	tableBytes      = tableRows * rowBytes
)

var (
	tablePath string
	fileBytes = make([]byte, tableOffset+tableBytes)

	// slowDisk is a drive that gives 430 reads a second, one at a time.
	slowDisk = storagetest.Faults{ReadsPerSecond: 430, BytesPerSecond: 150e6}
)

func TestMain(m *testing.M) {
	dir := must(os.MkdirTemp("", "ple-"))
	defer os.RemoveAll(dir)
	tablePath = filepath.Join(dir, "table.gguf")
	must(rand.NewChaCha8([32]byte{}).Read(fileBytes))
	must(0, os.WriteFile(tablePath, fileBytes, 0o600))
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is a machine on which tables are opened.
type rig struct {
	testing.TB
	path      string
	rows      int64
	drive     *storagetest.Drive
	tuning    tuning
	random    *rand.Rand
	available atomic.Int64
	// stateDir is used if it is set.
	stateDir string

	mutex sync.Mutex
	log   strings.Builder
}

func newRig(tb testing.TB) *rig {
	tb.Helper()
	r := &rig{
		TB: tb, path: tablePath, rows: tableRows, drive: storagetest.Mount(tb, tablePath, 1), tuning: defaultTuning,
		random: rand.New(rand.NewPCG(1, 2)),
	}
	r.available.Store(32 << 30)
	r.tuning.slabBytes = 10 << 20
	r.tuning.smallBytes = tableBytes / 2 // the test table stands for a large one
	r.tuning.drives = func() hardware.Drives { return nil }
	r.tuning.memory = func() (int64, int64) { return 64 << 30, r.available.Load() }
	return r
}

func simulate(t *testing.T, test func(r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		// A read that was given up closes its file when it returns, and until then Windows can't remove the folder.
		// Clean-ups run in reverse, and the first TempDir registers the removal of all.
		t.TempDir()
		t.Cleanup(synctest.Wait)
		test(newRig(t))
	})
}

// enlarge makes the table a number of times as long, by repeating its rows.
func (r *rig) enlarge(times int64) {
	r.rows = times * tableRows
	r.drive.FS.Generated = map[string]storage.Contents{tablePath: repeated{r.drive, tableOffset + times*tableBytes}}
}

type repeated struct {
	drive *storagetest.Drive
	size  int64
}

func (f repeated) Size() int64 { return f.size }

func (f repeated) ReadAt(p []byte, offset int64) (n int, err error) {
	call := storage.Call{Path: tablePath, Offset: offset, Size: len(p), Access: storage.Uncached}
	if err := f.drive.FS.Intercept(call); err != nil {
		return 0, err
	}
	for n < len(p) {
		n += copy(p[n:], fileBytes[tableOffset+(offset+int64(n)-tableOffset)%tableBytes:])
	}
	return n, nil
}

// mount puts a folder on a drive of its own.
func (r *rig) mount(folder string) *storagetest.Drive {
	other, first := storagetest.Mount(r, folder, 2), r.drive.FS.Intercept
	r.drive.FS.Intercept = func(c storage.Call) error { return errors.Join(first(c), other.FS.Intercept(c)) }
	return other
}

func (r *rig) Write(p []byte) (int, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.log.Write(p)
}

func (r *rig) wantLogged(times int, text string) {
	r.Helper()
	synctest.Wait()
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if got := strings.Count(r.log.String(), text); got != times {
		r.Errorf("%q was logged %d times, not %d:\n%s", text, got, times, &r.log)
	}
}

// open returns a table and what closes it, which may be called before the test's end.
func (r *rig) open(o Options) (*Table, func()) {
	file := must(r.drive.FS.Open(r.path))
	o.FS = r.drive.FS
	o.Log = slog.New(slog.NewTextHandler(r, nil))
	o.State = statedir.Open(r.drive.FS, r.stateDir, o.Log)
	tensor := &gguf.Tensor{Type: quant.IQ4_NL, Shape: []int{width, int(r.rows)}, File: file, Offset: tableOffset}
	t := must(open(tensor, o, r.tuning))
	closeAll := sync.OnceFunc(func() {
		t.Close()
		_ = file.Close()
	})
	r.Cleanup(closeAll)
	return t, closeAll
}

// fresh returns distinct rows, in no order.
func (r *rig) fresh(n int) []int64 {
	rows, seen := make([]int64, 0, n), map[int64]bool{}
	for len(rows) < n {
		row := r.random.Int64N(r.rows)
		if !seen[row] {
			seen[row] = true
			rows = append(rows, row)
		}
	}
	return rows
}

// await lets time pass until the table's figures meet a condition.
func (r *rig) await(t *Table, condition func(contract.TableStats) bool) {
	r.Helper()
	for range 10_000 {
		if condition(t.Stats()) {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
	r.Fatalf("the table stays at %+v", t.Stats())
}

func isFull(s contract.TableStats) bool { return s.BytesInRAM == s.Size }

// client is a stream as the engine uses it, which checks each row against the file's bytes.
type client struct {
	*Stream
	tb    testing.TB
	woken chan struct{}
	due   []int64
}

func (r *rig) ask(t *Table, rows []int64) *client {
	c := &client{tb: r, woken: make(chan struct{}, 1)}
	c.Stream = t.NewStream(func() { notify(c.woken) })
	r.Cleanup(c.Close)
	c.ask(rows)
	return c
}

func (c *client) ask(rows []int64) {
	c.due = append(c.due, rows...)
	c.Request(rows)
}

// waitFor returns once n rows are ready.
func (c *client) waitFor(n int) (ready int, err error) {
	for {
		ready, err = c.Ready()
		if ready >= n {
			return ready, nil
		} else if err != nil {
			return ready, err
		}
		<-c.woken
	}
}

func (c *client) take(n int) error {
	for n > 0 {
		ready, err := c.waitFor(1)
		if err != nil {
			return err
		}
		count := min(ready, n, 1024)
		got, want := make([]float32, count*width), make([]float32, count*width)
		c.Take(got, count)
		for i, row := range c.due[:count] {
			quant.IQ4_NL.Decode(want[i*width:][:width], fileBytes[tableOffset+row%tableRows*rowBytes:][:rowBytes])
		}
		if !bytes.Equal(bitsOf(got), bitsOf(want)) {
			c.tb.Errorf("wrong values among rows %v", c.due[:min(count, 8)])
		}
		c.due = c.due[count:]
		n -= count
	}
	return nil
}

func bitsOf(values []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), 4*len(values))
}

func (c *client) finish() {
	c.tb.Helper()
	if err := c.take(len(c.due)); err != nil {
		c.tb.Error(err)
	}
}

// read gets the rows, and returns how many had to be read from a file.
func (r *rig) read(t *Table, rows []int64) int {
	r.Helper()
	before := t.Stats().RowsRead
	c := r.ask(t, rows)
	c.finish()
	c.Close()
	return int(t.Stats().RowsRead - before)
}

// lastingArenas is an arena.Source that outlives tables.
func (r *rig) lastingArenas() arena.Source {
	kept := map[string]*arena.Arena{}
	r.Cleanup(func() {
		for _, a := range kept {
			a.Close()
		}
	})
	return arena.SourceFunc(func(key arena.Key) (*arena.Arena, error) {
		if kept[key.Name] == nil {
			kept[key.Name] = must(arena.New(key.Size))
		}
		return arena.Attach(duplicate(kept[key.Name].Handle()), key.Size)
	})
}

func isAll(reads []storagetest.Read, access storage.Access) bool {
	return len(reads) > 0 && !slices.ContainsFunc(reads, func(r storagetest.Read) bool { return r.Access != access })
}
