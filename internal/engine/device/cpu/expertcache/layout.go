package expertcache

import (
	"context"
	"slices"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/files/storage"
	"strata/internal/sys/arena"
)

const cacheLine = 64

func wholeLines(bytes int) int { return (bytes + cacheLine - 1) / cacheLine * cacheLine }

func matrixBytes(w *device.Weight) int { return kernel.PackedBytes(w.Type, w.Rows, w.Cols) }

// PackedBytes is the size of one of a mixture's experts in RAM, where its three matrices lie end to end.
func PackedBytes(op *device.Mixture) (total int) {
	for _, w := range op.Experts.Matrices() {
		total += wholeLines(matrixBytes(w))
	}
	return total
}

// Matrix finds one of a mixture's three matrices in a packed expert.
func Matrix(op *device.Mixture, w *device.Weight, expert []byte) kernel.Matrix {
	for _, earlier := range op.Experts.Matrices() {
		if earlier == w {
			break
		}
		expert = expert[wholeLines(matrixBytes(earlier)):]
	}
	return kernel.Matrix{Type: w.Type, Rows: w.Rows, Cols: w.Cols, Data: expert[:matrixBytes(w)]}
}

// RAMBytes is the size of the memory that Load needs.
func (config *Config) RAMBytes(inventory *device.Inventory) (total int64) {
	for i, op := range inventory.Mixtures {
		total += int64(wholeLines(4*config.Places[i])) + int64(config.Places[i])*int64(PackedBytes(op))
	}
	return total
}

func (config *Config) lendable(layer int) int {
	if config.Lendable == nil {
		return 0
	}
	return config.Lendable[layer]
}

// layOut divides ram into the directories, the places that stay, and the loan.
func (c *Cache) layOut(ram []byte) {
	take := func(bytes int) []byte {
		taken := ram[:bytes:bytes]
		ram = ram[bytes:]
		return taken
	}
	rounds := 0
	for i := range c.layers {
		places := c.config.Places[i]
		c.layers[i].directory = arena.View[int32](take(wholeLines(4 * places)))[:places]
		rounds = max(rounds, c.config.lendable(i))
	}
	for i := range c.layers {
		l := &c.layers[i]
		for range c.config.Places[i] - c.config.lendable(i) {
			l.places = append(l.places, take(l.size))
		}
	}
	// The loan takes a place from each layer in turn, so that a small one costs all layers alike.
	loan, size := ram, 0
	for round := range rounds {
		for i := range c.layers {
			if l := &c.layers[i]; round < c.config.lendable(i) {
				l.places = append(l.places, take(l.size))
				l.loanStart = append(l.loanStart, size)
				size += l.size
			}
		}
	}
	c.loan = loan[:size]
}

// Contents say what a layer should hold at the start.
type Contents struct {
	// Ranked lists the experts that may be in RAM, hottest first.
	Ranked []int
	// Count of them are wanted.
	Count int
}

// Load fills the cache. The ram is zero, or as a cache with the same Config left it, and the experts that it has are
// kept. Load calls loaded with the stored size of each expert that is in place.
func (c *Cache) Load(ctx context.Context, ram []byte, contents []Contents, loaded func(bytes int64)) (err error) {
	c.layOut(ram)
	largest, holdsAll := 0, len(c.loan) == 0
	for i := range c.layers {
		largest = max(largest, c.layers[i].size)
		holdsAll = holdsAll && contents[i].Count == c.layers[i].op.Count()
	}
	// When RAM is short, the page cache would only hold the same experts a second time.
	if !holdsAll {
		c.reader.access = storage.Uncached
		if c.spareRoom, err = arena.Alloc(contract.SpareExperts * largest); err != nil {
			return err
		}
		c.spare = newBuffers(c.spareRoom, largest)
	}
	for i := range c.layers {
		if err := c.loadLayer(ctx, &c.layers[i], ram, contents[i], loaded); err != nil {
			return err
		}
	}
	c.reader.experts.Store(0)
	return nil
}

func (c *Cache) loadLayer(ctx context.Context, l *layer, ram []byte, want Contents, loaded func(bytes int64)) error {
	missing := want.Count
	for place, entry := range l.directory {
		l.directory[place] = free
		if entry > 0 && missing > 0 && slices.Contains(want.Ranked, int(entry-1)) {
			l.hold(place, int(entry-1))
			loaded(l.op.ExpertBytes())
			missing--
		}
	}
	// Places are claimed in order, so the coldest experts get the lendable ones.
	var fetches []*fetch
	for _, expert := range want.Ranked {
		if len(fetches) < missing && l.placeOf[expert] < 0 {
			f := c.newFetch(l, expert)
			c.givePlace(f, 0)
			fetches = append(fetches, f)
		}
	}
	slices.SortFunc(fetches, func(a, b *fetch) int { return a.expert - b.expert })
	for run := range slices.Chunk(fetches, runExperts) {
		for _, f := range run {
			arena.UseHugePages(ram, f.room)
		}
		c.reader.start(run)
	}
	for _, f := range fetches {
		for !f.done() {
			select {
			case <-c.reader.arrived:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if err := f.failure(); err != nil {
			return err
		}
		c.settle(f)
		loaded(l.op.ExpertBytes())
	}
	return ctx.Err()
}
