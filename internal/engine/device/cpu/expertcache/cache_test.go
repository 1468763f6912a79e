package expertcache

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/experts"
	"strata/internal/files/quant"
)

const testLayers, testExperts = 3, 80

// file has random bytes, and counts and fails reads.
type file struct {
	*bytes.Reader
	reads  *atomic.Int64
	broken *atomic.Bool
}

func (f file) ReadAt(p []byte, offset int64) (int, error) {
	if f.broken.Load() {
		return 0, errors.New("broken")
	}
	f.reads.Add(1)
	return f.Reader.ReadAt(p, offset)
}

type rig struct {
	*Cache
	t         *testing.T
	rng       *rand.Rand
	inventory device.Inventory
	config    Config
	ram       []byte
	reads     atomic.Int64
	broken    atomic.Bool
}

// newRig has layers whose experts differ in size. The plain kernels pack by copying, so the file is the reference.
func newRig(t *testing.T, seed uint64, places, lendable int) *rig {
	t.Helper()
	r := &rig{t: t, rng: rand.New(rand.NewPCG(seed, 0))}
	for layer := range testLayers {
		matrix := func() *device.Weight {
			w := device.Weight{Type: quant.F32, Rows: 16, Cols: 4 * (1 + layer), Count: testExperts}
			data := make([]byte, w.StoredBytes())
			_, _ = rand.NewChaCha8([32]byte{byte(len(r.inventory.Weights))}).Read(data)
			w.Source, w.Stride = file{bytes.NewReader(data), &r.reads, &r.broken}, int64(len(data)/testExperts)
			return r.inventory.Add(w)
		}
		routed := device.FeedForward{Gate: matrix(), Up: matrix(), Down: matrix()}
		r.inventory.AddMixture(&device.Mixture{Router: new(device.Weight), Experts: routed})
	}
	r.config = Config{
		Places: slices.Repeat([]int{places}, testLayers), Lendable: slices.Repeat([]int{lendable}, testLayers),
		Policy: experts.NewPolicy(experts.Uniform(r.inventory.ExpertCounts())),
	}
	r.ram = make([]byte, r.config.RAMBytes(&r.inventory))
	r.restart()
	t.Cleanup(func() { r.Close() })
	return r
}

// restart makes a new cache on the RAM as the last one left it.
func (r *rig) restart() {
	if r.Cache != nil {
		r.Close()
	}
	r.Cache = New(&r.inventory, kernel.Plain, r.config)
	var contents []Contents
	for _, places := range r.config.Places {
		contents = append(contents, Contents{r.rng.Perm(testExperts), places})
	}
	if err := r.Load(r.t.Context(), r.ram, contents, func(int64) {}); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) check(layer, expert int, packed []byte) {
	op := r.inventory.Mixtures[layer]
	for _, w := range op.Experts.Matrices() {
		want := make([]byte, w.Stride)
		_, _ = w.Source.(file).Reader.ReadAt(want, int64(expert)*w.Stride)
		if !bytes.Equal(Matrix(op, w, packed).Data, want) {
			r.t.Fatalf("expert %d of layer %d has other bytes than the file", expert, layer)
		}
	}
}

func (r *rig) choose(n int) (chosen []int32) {
	for _, expert := range slices.Sorted(slices.Values(r.rng.Perm(testExperts)[:n])) {
		chosen = append(chosen, int32(expert))
	}
	return chosen
}

// use goes through wanted experts as a mixture does, and counts those that failed.
func (r *rig) use(layer int, chosen []int32) (failed int) {
	for _, expert := range chosen {
		packed, err := r.Get(layer, int(expert))
		for packed == nil && err == nil {
			r.Wait(1)
			packed, err = r.Get(layer, int(expert))
		}
		if err != nil {
			failed++
		} else {
			r.check(layer, int(expert), packed)
		}
		r.Release(layer, []int32{expert})
	}
	return failed
}

func (r *rig) decode() (failed int) {
	defer r.EndPass()
	for layer := range testLayers {
		chosen := r.choose(1 + r.rng.IntN(50))
		r.config.Policy.Observe(layer, 4, chosen)
		r.Want(layer, chosen, r.rng.IntN(4) > 0)
		r.Prefetch((layer+1)%testLayers, r.choose(5))
		failed += r.use(layer, chosen)
	}
	return failed
}

// prefill calls between after each layer has been announced. If that returns false, it stops with the loan still out.
func (r *rig) prefill(between func() bool) {
	workspace := r.Lend(r.rng.IntN(2*len(r.loan)+1), true)
	layers := append(slices.Clone(r.inventory.Mixtures), nil)
	for layer := range testLayers {
		clear(workspace)
		r.Stream(layers[layer], layers[layer+1])
		if !between() {
			return
		}
		chosen := r.choose(testExperts - r.rng.IntN(10))
		r.config.Policy.Observe(layer, 500, chosen)
		r.Want(layer, chosen, false)
		r.Stream(layers[layer+1])
		if failed := r.use(layer, chosen); failed > 0 {
			r.t.Fatalf("%d experts failed", failed)
		}
	}
	r.Reclaim()
}

func TestEveryExpertIsTheFilesWhateverHappens(t *testing.T) {
	for seed := range uint64(12) {
		places := []int{0, 6, 30, testExperts}[seed%4]
		r := newRig(t, seed, places, (places+1)*int(seed%3)/3)
		for range 25 {
			switch r.rng.IntN(5) {
			case 0:
				r.prefill(func() bool { return r.decode() == 0 })
			case 1:
				r.prefill(func() bool { return false })
				r.restart()
			case 2:
				r.broken.Store(true)
				r.decode()
				r.broken.Store(false)
			default:
				if failed := r.decode(); failed > 0 {
					t.Fatalf("seed %d: %d experts failed", seed, failed)
				}
			}
			for layer, l := range r.layers {
				for expert := range testExperts {
					if packed := r.Held(layer, expert); packed != nil {
						r.check(layer, expert, packed)
					}
				}
				if l.fetching > 0 || slices.Max(l.pins) > 0 ||
					slices.ContainsFunc(l.directory, func(e int32) bool { return e < 0 }) {
					t.Fatalf("seed %d: layer %d has %d fetches, the pins %v and the directory %v",
						seed, layer, l.fetching, l.pins, l.directory)
				}
			}
		}
	}
}

func TestARestartReadsNothingThatRAMStillHas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 30, 10)
		for range 10 {
			r.decode()
		}
		r.Close()
		empty := 0
		for _, l := range r.layers {
			for _, entry := range l.directory {
				if entry == free {
					empty++
				}
			}
		}
		synctest.Wait()
		r.reads.Store(0)
		r.restart()
		if r.reads.Load() != int64(3*empty) {
			t.Errorf("%d matrices were read for %d empty places", r.reads.Load(), empty)
		}
	})
}
