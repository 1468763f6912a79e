package prefix

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"strata/internal/engine/device"
	"strata/internal/engine/model"
)

// record is a save, as the oracle remembers it.
type record struct {
	tokens   []int32
	earliest int
}

// bestMatch is what a cache that never forgets would find, by brute force.
func bestMatch(records []record, tokens []int32) (length, common int) {
	for _, r := range records {
		shared := 0
		for shared < len(r.tokens) && shared < len(tokens) && r.tokens[shared] == tokens[shared] {
			shared++
		}
		common = max(common, shared)
		if shared >= r.earliest {
			length = max(length, shared)
		}
	}
	return length, common
}

// walk makes random operations on a cache.
type walk struct {
	*harness
	rng     *rand.Rand
	records []record
	running []*request
	// lossless says that the cache has no reason to forget anything.
	lossless bool
	// resumed and readBack count the requests that had cached tokens, and those whose save came from the disk.
	resumed, readBack int
}

func pick[T any](rng *rand.Rand, options ...T) T { return options[rng.IntN(len(options))] }

// lengthUpTo favours the lengths around the end of a page, and those just under the limit.
func (w *walk) lengthUpTo(limit int) int {
	length := w.rng.IntN(limit + 1)
	aroundPage := model.Pages(length)*device.PagePositions + w.rng.IntN(5) - 2
	return max(0, min(limit, pick(w.rng, length, aroundPage, limit, limit-w.rng.IntN(10))))
}

// prompt mostly begins as a recent one did.
func (w *walk) prompt() []int32 {
	if len(w.records) == 0 || w.rng.IntN(6) == 0 {
		return randomTokens(w.rng, 1+w.lengthUpTo(800))
	}
	earlier := pick(w.rng, w.records[max(0, len(w.records)-12):]...).tokens
	kept := w.lengthUpTo(min(len(earlier), 1200))
	return slices.Concat(earlier[:kept], randomTokens(w.rng, pick(w.rng, 1, 1+w.rng.IntN(300))))
}

func (w *walk) admit() {
	if len(w.running) == 3 {
		w.finish()
	}
	tokens := w.prompt()
	atFirst := w.Find(tokens)
	wasOnDiskOnly := atFirst.save != nil && atFirst.save.snapshot == nil
	m := w.find(tokens)
	length, common := bestMatch(w.records, tokens)
	if m.Length > length || m.Common > common || m.Length > m.Common ||
		w.lossless && (m.Length != length || m.Common != common) {
		w.t.Fatalf("%d tokens match and %d are common; the oracle has %d and %d", m.Length, m.Common, length, common)
	}
	if !w.lossless && w.rng.IntN(8) == 0 {
		w.Shed(m)
	}
	r := w.resume(m, tokens)
	if r == nil {
		return
	}
	w.running = append(w.running, r)
	if m.Length > 0 {
		w.resumed++
		if wasOnDiskOnly && m.save == atFirst.save {
			w.readBack++
		}
	}
}

// advance computes some of a request, and saves a length that it has reached or passed.
func (w *walk) advance() {
	if len(w.running) == 0 {
		return
	}
	r := pick(w.rng, w.running...)
	r.compute(w.lengthUpTo(len(r.tokens)))
	if length := w.lengthUpTo(r.done); length > 0 {
		earliest := r.save(length, pick(w.rng, 0, 2, device.MaxTentative), pick(w.rng, Waypoint, End, End, Opening))
		w.records = append(w.records, record{r.tokens[:length], earliest})
	}
}

func (w *walk) finish() {
	if len(w.running) > 0 {
		w.running[0].end()
		w.running = w.running[1:]
	}
}

func (w *walk) finishAll() {
	for len(w.running) > 0 {
		w.finish()
	}
}

func (w *walk) step() {
	w.atOnce(w.Collect)
	w.atOnce(w.Tend)
}

func (w *walk) wait() { w.idle(pick(w.rng, time.Millisecond, time.Second, time.Minute)) }

func (w *walk) shed() { w.Shed(Match{}) }

// beginRead begins a read that no request will wait for, as when a client hangs up.
func (w *walk) beginRead() { w.atOnce(func() { w.Ready(w.Find(w.prompt())) }) }

func (w *walk) limitMemory() {
	w.memory.limit = pick(w.rng, ample, ample, w.memory.used+w.rng.IntN(3*testPageBytes))
}

func (w *walk) changeDrive() {
	some := func() fault {
		after := w.rng.IntN(12)
		return pick(w.rng, fault{}, fault{}, fault{delay: 100 * time.Millisecond},
			fault{after: after, err: errInjected}, fault{after: after, hangs: true})
	}
	w.drive.set(some(), some())
	synctest.Wait()
}

func (w *walk) damageFile() {
	if files := w.files("[^.]*"); len(files) > 0 {
		w.damage(pick(w.rng, files...), pick(w.rng, slices.Sorted(maps.Keys(damages))...))
	}
}

func (w *walk) reopen() {
	w.finishAll()
	if w.rng.IntN(2) == 0 {
		w.stop()
	} else {
		w.abandon(time.Second)
	}
	w.changeDrive()
	w.open()
}

// settle lets a healthy drive catch up. Then the bounds must hold exactly.
func (w *walk) settle() {
	w.finishAll()
	w.drive.set(fault{}, fault{})
	w.idle(time.Hour)
	stats := w.Stats()
	if files := w.fileBytes(); stats.RAM > w.ram || stats.Disk > w.diskLimit || files > stats.Disk {
		w.t.Fatalf("the files have %d bytes, and the cache says %+v", files, stats)
	}
}

// checkCounts works out every count afresh, from the list of saves and the running requests.
func (w *walk) checkCounts() {
	type counts struct{ users, inRAM, onDisk int }
	want := map[*node]counts{}
	states := len(w.running)
	for _, s := range w.saves {
		if s.snapshot == nil && !s.onDisk || !slices.Contains(s.last().saves, s) {
			w.t.Fatalf("a save of %d tokens is listed, but is nowhere or not in the tree", s.length)
		}
		if s.snapshot != nil {
			states++
		}
		for _, n := range s.path {
			c := want[n]
			c.users++
			if s.snapshot != nil {
				c.inRAM++
			}
			if s.onDisk {
				c.onDisk++
			}
			want[n] = c
		}
	}

	pages := map[*model.Page]bool{}
	nodes := slices.Clone(w.root.children)
	saves := 0
	for i := 0; i < len(nodes); i++ {
		n := nodes[i]
		if got := (counts{n.users, n.inRAM, n.onDisk}); got != want[n] || (n.page != nil) != (n.inRAM > 0) {
			w.t.Fatalf("the node at %d counts %+v, want %+v; its page is %v", n.start, got, want[n], n.page)
		}
		if n.page != nil {
			pages[n.page] = true
		}
		saves += len(n.saves)
		nodes = append(nodes, n.children...)
	}
	if len(nodes) != len(want) || saves != w.Stats().Saves {
		w.t.Fatalf("the tree has %d nodes and %d saves, want %d and %d", len(nodes), saves, len(want), len(w.saves))
	}

	for _, r := range w.running {
		for _, page := range r.pages {
			pages[page] = true
		}
	}
	// A read holds memory that is not yet in the tree.
	held := int64(len(pages)*testPageBytes + states*w.runner.Model().StateBytes)
	if used := w.Stats().RAM; used < held || used > held && !w.disk.reading {
		w.t.Fatalf("%d bytes are in use, and %d are held by saves and requests", used, held)
	}
	if files := w.fileBytes(); files > w.diskLimit {
		w.t.Fatalf("the files have %d bytes of %d", files, w.diskLimit)
	}
}

func (w *walk) run(count int, operations []func()) {
	for range count {
		pick(w.rng, operations...)()
		synctest.Wait()
		w.checkCounts()
	}
	w.settle()
	w.checkCounts()
}

func TestAnUnboundedCacheFindsWhatBruteForceDoes(t *testing.T) {
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			h := start(t, setup{ram: ample, attentionOnly: seed == 0})
			w := &walk{harness: h, rng: rand.New(rand.NewPCG(seed, 1)), lossless: true}
			w.run(400, []func(){w.admit, w.admit, w.advance, w.advance, w.advance, w.finish, w.step})
			if w.resumed < 20 {
				t.Errorf("seed %d: only %d requests were resumed", seed, w.resumed)
			}
		})
	}
}

func TestInvariantsHoldUnderRandomOperationsAndFaults(t *testing.T) {
	const seeds = 24
	readBack, ran := 0, 0
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rng := rand.New(rand.NewPCG(seed, 2))
				w := &walk{rng: rng, harness: start(t, setup{
					ram:       pick[int64](rng, 1, 8*testPageBytes, 30*testPageBytes),
					diskLimit: pick[int64](rng, 40<<10, 150<<10, 400<<10),
					host:      seed%2 == 0, attentionOnly: seed%3 == 0,
				})}
				usual := []func(){w.admit, w.admit, w.advance, w.advance, w.advance, w.finish, w.step, w.wait}
				rare := []func(){
					w.shed, w.beginRead, w.beginRead, w.limitMemory, w.changeDrive, w.changeDrive, w.damageFile,
					w.reopen, w.settle,
				}
				w.run(300, append(slices.Repeat(usual, 4), rare...))
				readBack += w.readBack
				ran++
			})
		})
	}
	if ran == seeds && readBack < 2*seeds {
		t.Errorf("only %d saves were read back from the disk", readBack)
	}
}
