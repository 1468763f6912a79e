package prefix

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"strata/internal/engine/device"
	"strata/internal/engine/model"
	"strata/internal/files/statedir"
	"strata/internal/files/storage"
)

// These tests run no model. In its place, each position of a page holds a hash of all tokens up to that position. A
// state holds its earliest length, and the hash at each length that it can be resumed with.
const (
	testPageBytes  = 4 * device.PagePositions
	testStateBytes = 4 * (2 + device.MaxTentative)

	ample = 1 << 30
	// longestWait is what a request may lose to a state folder that hangs.
	longestWait = 11 * time.Second
	// mostWakeUps ends a loop that spins, since a bubble's clock would then stand still.
	mostWakeUps = 1000
)

var errInjected = errors.New("an injected fault")

// hashes returns the hash of tokens[:n] for each n, from 0 on.
func hashes(tokens []int32) []uint32 {
	all := []uint32{1}
	for i, token := range tokens {
		all = append(all, all[i]*0x9e3779b1+uint32(token)+1)
	}
	return all
}

func word(bytes []byte, i int) uint32           { return binary.LittleEndian.Uint32(bytes[4*i:]) }
func setWord(bytes []byte, i int, value uint32) { binary.LittleEndian.PutUint32(bytes[4*i:], value) }

func randomTokens(rng *rand.Rand, n int) (tokens []int32) {
	for range n {
		tokens = append(tokens, rng.Int32N(1000))
	}
	return tokens
}

func text(seed uint64, n int) []int32 { return randomTokens(rand.New(rand.NewPCG(seed, 0)), n) }

// fakeDevice has memory and no operations.
type fakeDevice struct {
	device.Device
	// host says whether the cache may use the memory's bytes in place, as on the CPU.
	host bool
	// More than limit bytes in all are refused.
	used, limit int
	lastState   *fakeMemory
}

type fakeMemory struct {
	device.Memory // nil: the cache uses none of its other methods
	owner         *fakeDevice
	bytes         []byte
	freed         bool
}

type hostMemory struct{ *fakeMemory }

func (m hostMemory) Bytes() []byte { return m.contents() }

func (m *fakeMemory) contents() []byte {
	if m.freed {
		panic("memory is used after it was freed")
	}
	return m.bytes
}

func (m *fakeMemory) Save(dst []byte) error {
	copy(dst, m.contents())
	return nil
}

func (m *fakeMemory) Restore(src []byte) error {
	copy(m.contents(), src)
	return nil
}

// Free clears the bytes, so that a write that still uses them stores wrong ones.
func (m *fakeMemory) Free() {
	clear(m.contents())
	m.freed = true
	m.owner.used -= len(m.bytes)
}

func contents(m device.Memory) []byte { return m.(interface{ contents() []byte }).contents() }

func (d *fakeDevice) allocate(bytes int) (*fakeMemory, error) {
	if d.used+bytes > d.limit {
		return nil, errInjected
	}
	d.used += bytes
	return &fakeMemory{owner: d, bytes: make([]byte, bytes)}, nil
}

func (d *fakeDevice) NewState(bytes int) (device.Memory, error) {
	m, err := d.allocate(bytes)
	d.lastState = m
	return m, err
}

func (d *fakeDevice) NewPage(bytes int) (device.Memory, error) {
	m, err := d.allocate(bytes)
	if d.host {
		return hostMemory{m}, err
	}
	return m, err
}

func (d *fakeDevice) CopyPage(dst, src device.Memory) { copy(contents(dst), contents(src)) }

// fault is what happens to a drive's reads, or to its writes. The zero value is a healthy drive.
type fault struct {
	after int // so many calls are spared
	delay time.Duration
	err   error
	hangs bool // until the drive is given other faults
}

type drive struct {
	mutex         sync.Mutex
	reads, writes fault
	changed       chan struct{}
}

func (d *drive) set(reads, writes fault) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.reads = reads
	d.writes = writes
	close(d.changed)
	d.changed = make(chan struct{})
}

func (d *drive) next(call storage.Call) (fault, chan struct{}) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	f := &d.reads
	if call.Write {
		f = &d.writes
	}
	if f.after > 0 {
		f.after--
		return fault{}, nil
	}
	return *f, d.changed
}

func (d *drive) intercept(call storage.Call) error {
	f, changed := d.next(call)
	if f.hangs {
		<-changed
	}
	time.Sleep(f.delay)
	return f.err
}

// setup describes a cache and its model.
type setup struct {
	ram, diskLimit int64
	host           bool
	attentionOnly  bool
	identity       byte
}

// harness uses a cache as the step loop does. It must run in a synctest bubble.
type harness struct {
	*Cache
	setup
	t      *testing.T
	path   string
	drive  drive
	memory *fakeDevice
	awake  chan struct{}
}

func start(t *testing.T, s setup) *harness {
	t.Helper()
	h := &harness{setup: s, t: t, path: t.TempDir(), drive: drive{changed: make(chan struct{})}}
	h.open()
	t.Cleanup(h.stop)
	return h
}

func (h *harness) open() {
	sizes := &model.Model{PageBytes: testPageBytes}
	if !h.attentionOnly {
		sizes.StateBytes = testStateBytes
	}
	awake := make(chan struct{}, 1)
	h.awake = awake
	h.memory = &fakeDevice{host: h.host, limit: ample}
	h.Cache = New(model.NewRunner(sizes, h.memory, nil), Options{
		RAM: h.ram, Disk: h.diskLimit, Identity: [32]byte{h.identity},
		Dir: statedir.Open(storage.FS{Intercept: h.drive.intercept}, h.path, nil),
		Wake: func() {
			select {
			case awake <- struct{}{}:
			default:
			}
		},
	})
}

// stop closes the cache on a healthy drive, which must free everything.
func (h *harness) stop() {
	if h.Cache == nil {
		return
	}
	h.drive.set(fault{}, fault{})
	h.Close(time.Hour, time.Hour)
	if used := h.runner.Used(); used != 0 || h.memory.used != 0 {
		h.t.Errorf("%d bytes are left after Close, %d of them on the device", used, h.memory.used)
	}
	h.Cache = nil
}

// abandon closes the cache with the drive as it is, and then fails whatever I/O is left, as a process's end would.
func (h *harness) abandon(limit time.Duration) {
	began := time.Now()
	h.Close(limit, time.Hour)
	if took := time.Since(began); took > limit {
		h.t.Errorf("Close took %v of %v", took, limit)
	}
	h.drive.set(fault{err: errInjected}, fault{err: errInjected})
	time.Sleep(time.Hour)
	h.drive.set(fault{}, fault{})
	h.Cache = nil
}

func (h *harness) restart() {
	h.stop()
	h.open()
	h.idle(time.Second)
}

// atOnce makes calls that must not wait. A bubble's clock moves only while all its goroutines are blocked.
func (h *harness) atOnce(calls func()) {
	began := time.Now()
	calls()
	if took := time.Since(began); took > 0 {
		h.t.Fatalf("the step loop was held up for %v", took)
	}
	synctest.Wait()
}

// idle runs a step loop that has no requests.
func (h *harness) idle(duration time.Duration) {
	end := time.After(duration)
	for range mostWakeUps {
		h.atOnce(h.Collect)
		h.atOnce(h.Tend)
		select {
		case <-h.awake:
		case <-end:
			return
		}
	}
	h.t.Fatal("the cache never comes to rest")
}

// find waits for a match to be ready, and looks again only when the cache wakes it.
func (h *harness) find(tokens []int32) (m Match) {
	giveUp := time.After(time.Hour)
	for range mostWakeUps {
		var ready bool
		h.atOnce(func() {
			h.Collect()
			m = h.Find(tokens)
			ready = h.Ready(m)
		})
		if ready {
			return m
		}
		h.atOnce(h.Tend)
		select {
		case <-h.awake:
		case <-giveUp:
			h.t.Fatal("a request has waited for an hour")
		}
	}
	h.t.Fatal("a request is woken again and again, and never starts")
	return m
}

// request is a running sequence, which the test extends in a model's place.
type request struct {
	h      *harness
	tokens []int32
	hashes []uint32
	// Of the tokens, cached were resumed and done are in the pages.
	cached, done int
	sequence     *model.Sequence
	pages, added []*model.Page
	turn         Turn
}

// resume starts a request and checks its bytes. It returns nil if memory was refused.
func (h *harness) resume(m Match, tokens []int32) *request {
	r := &request{h: h, tokens: tokens, hashes: hashes(tokens), cached: m.Length, done: m.Length}
	var err error
	h.atOnce(func() { r.sequence, r.turn, err = h.Resume(m, tokens, tokens) })
	if errors.Is(err, errInjected) {
		return nil
	}
	if err != nil || !slices.Equal(r.sequence.Tokens(), tokens[:m.Length]) {
		h.t.Fatalf("resuming %d tokens: %v, %+v", m.Length, err, r.sequence)
	}
	r.pages = slices.Clone(r.sequence.Pages())
	r.checkPages()
	if m.Length > 0 && !h.attentionOnly {
		state := h.memory.lastState.bytes
		replayed := m.Length - int(word(state, 0))
		if replayed < 0 || replayed > device.MaxTentative || word(state, 1+replayed) != r.hashes[m.Length] {
			h.t.Fatalf("the state at %d tokens is another sequence's: % x", m.Length, state)
		}
	}
	return r
}

func (r *request) checkPages() {
	for at := range r.done {
		page := contents(r.pages[at/device.PagePositions].Memory)
		if word(page, at%device.PagePositions) != r.hashes[at+1] {
			r.h.t.Fatalf("position %d of %d, of which %d were cached, is another sequence's", at, r.done, r.cached)
		}
	}
}

// compute goes on to a length, or until memory is refused.
func (r *request) compute(length int) {
	for ; r.done < length; r.done++ {
		if r.done == len(r.pages)*device.PagePositions {
			page, err := r.h.runner.NewPage()
			if err != nil {
				return
			}
			r.pages = append(r.pages, page)
			r.added = append(r.added, page)
		}
		page := contents(r.pages[r.done/device.PagePositions].Memory)
		setWord(page, r.done%device.PagePositions, r.hashes[r.done+1])
	}
}

// save saves a length that the request has reached or passed, and returns the earliest that it stands for.
func (r *request) save(length, tentative int, kind Kind) (earliest int) {
	snapshot, err := r.h.runner.NewSnapshot()
	if err != nil {
		r.h.t.Fatal(err)
	}
	if !r.h.attentionOnly {
		earliest = max(length-tentative, 0)
		setWord(snapshot.Bytes, 0, uint32(earliest))
		for i, hash := range r.hashes[earliest : length+1] {
			setWord(snapshot.Bytes, 1+i, hash)
		}
	}
	checkpoint := model.Checkpoint{
		Tokens: r.tokens[:length], Earliest: earliest, Snapshot: snapshot, Pages: r.pages[:model.Pages(length)],
	}
	r.h.atOnce(func() { r.h.Save(checkpoint, kind, r.turn) })
	return earliest
}

func (r *request) end() {
	r.checkPages()
	r.sequence.Free()
	for _, page := range r.added {
		page.Release()
	}
}

// ask runs a whole prompt and saves its end. It returns how many tokens were cached.
func (h *harness) ask(tokens []int32, kind Kind) int {
	r := h.resume(h.find(tokens), tokens)
	r.compute(len(tokens))
	r.save(len(tokens), 0, kind)
	r.end()
	h.atOnce(h.Tend)
	return r.cached
}

// expectCached asks for a prompt, which must start in time.
func (h *harness) expectCached(when string, tokens []int32, want int) {
	h.t.Helper()
	began := time.Now()
	got := h.ask(tokens, End)
	if waited := time.Since(began); got != want || waited > longestWait {
		h.t.Errorf("%s: %d tokens were cached after %v, want %d", when, got, waited, want)
	}
}

func (h *harness) files(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(h.path, "prefix", pattern))
	if err != nil {
		h.t.Fatal(err)
	}
	return paths
}

func (h *harness) fileBytes() (total int64) {
	for _, path := range h.files("*") {
		if info, err := os.Stat(path); err == nil {
			total += info.Size()
		}
	}
	return total
}

// damages are what can happen to a file.
var damages = map[string]func(path string, data []byte) error{
	"deleted":   func(path string, _ []byte) error { return os.Remove(path) },
	"truncated": func(path string, data []byte) error { return os.WriteFile(path, data[:len(data)/2], 0o600) },
	"changed": func(path string, data []byte) error {
		if len(data) > 5 {
			data[len(data)-5]++ // the last byte before the checksum
		}
		return os.WriteFile(path, data, 0o600)
	},
}

func (h *harness) damage(path, how string) {
	data, err := os.ReadFile(path)
	if err == nil {
		err = damages[how](path, data)
	}
	if err != nil {
		h.t.Fatal(err)
	}
}
