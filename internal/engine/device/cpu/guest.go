package cpu

import (
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/sys/arena"
	"strata/internal/sys/progress"
)

// FetchedExperts is how many experts from the file a Guest has room for, beside those that it holds.
const FetchedExperts = 32

// Guest computes experts on behalf of another device. It holds some in RAM, and reads the others from the file when
// they are chosen.
//
// Its RAM begins with a directory, which names a place's expert only while the place holds all of it. So a later Guest
// can trust what it finds there, however this one ended.
type Guest struct {
	device *Device
	drive  *progress.Wait
	layers []heldLayer

	fetched arena.Scratch[byte]
	batch   []expertPiece
	copiers []*Copier
	// FileReads counts the experts that were read for a pass.
	FileReads atomic.Int64
}

type heldLayer struct {
	op        device.FeedForward
	stored    int64
	places    []byte
	directory []int32 // by place: 1 more than its expert, 0 if it is free, or reserved
	placeOf   []int32 // by expert, or -1
	count     int     // of places
}

const reserved = -1

func packedBytes(w *device.Weight) int {
	return roundUp(kernel.PackedBytes(w.Type, w.Rows, w.Cols), cacheLine)
}

func expertBytes(op *device.FeedForward) int {
	return packedBytes(op.Gate) + packedBytes(op.Up) + packedBytes(op.Down)
}

// heldMatrix finds m in a place, which has an expert's three matrices end to end.
func heldMatrix(op *device.FeedForward, m *device.Weight, place []byte) kernel.Matrix {
	if m != op.Gate {
		place = place[packedBytes(op.Gate):]
	}
	if m == op.Down {
		place = place[packedBytes(op.Up):]
	}
	return kernel.Matrix{Type: m.Type, Rows: m.Rows, Cols: m.Cols, Data: place[:kernel.PackedBytes(m.Type, m.Rows, m.Cols)]}
}

func (l *heldLayer) place(i int) []byte { return l.places[i*expertBytes(&l.op):][:expertBytes(&l.op)] }

// NewGuest returns a guest on d with room for places[i] experts of layers[i]. Reads for a pass are counted on drive.
func NewGuest(d *Device, layers []*device.Mixture, places []int, drive *progress.Wait) *Guest {
	g := &Guest{device: d, drive: drive}
	for i, op := range layers {
		g.layers = append(g.layers, heldLayer{op: op.Experts, stored: op.ExpertBytes(), count: places[i], placeOf: slices.Repeat([]int32{-1}, op.Count())})
	}
	for range d.threads + 1 {
		g.copiers = append(g.copiers, g.NewCopier())
	}
	return g
}

// Close frees the guest's scratch space.
func (g *Guest) Close() { g.fetched.Free() }

// Threads is the number of the device's threads.
func (g *Guest) Threads() int { return g.device.threads }

func (l *heldLayer) directoryBytes() int { return roundUp(4*l.count, cacheLine) }

// RAMBytes is the size of the memory that Load needs.
func (g *Guest) RAMBytes() (total int64) {
	for i := range g.layers {
		l := &g.layers[i]
		total += int64(l.directoryBytes()) + int64(l.count)*int64(expertBytes(&l.op))
	}
	return total
}

// Load makes each layer hold just the wanted experts. The ram is zero, or as a guest with the same layers and places
// left it. Load calls loaded, from any goroutine, with the stored size of each wanted expert.
func (g *Guest) Load(ctx context.Context, ram []byte, wanted [][]int, loaded func(bytes int64)) error {
	all := ram
	for i := range g.layers {
		l := &g.layers[i]
		l.directory, ram = arena.View[int32](ram[:4*l.count]), ram[l.directoryBytes():]
	}
	for i := range g.layers {
		l, size := &g.layers[i], g.layers[i].count*expertBytes(&g.layers[i].op)
		l.places, ram = ram[:size], ram[size:]
		stored := l.stored
		for place, entry := range l.directory {
			if entry > 0 && slices.Contains(wanted[i], int(entry-1)) {
				g.Hold(i, place, int(entry-1))
				loaded(stored)
			} else {
				l.directory[place] = 0
			}
		}
		missing := slices.DeleteFunc(slices.Sorted(slices.Values(wanted[i])), func(expert int) bool { return g.Holds(i, expert) })
		places := make([]int, len(missing))
		for n := range places {
			places[n], _ = g.Reserve(i)
		}
		err := g.each(ctx, len(missing), func(c *Copier, n int) error {
			arena.UseHugePages(all, l.place(places[n]))
			err := c.read(&l.op, missing[n], l.place(places[n]))
			if err == nil {
				g.Hold(i, places[n], missing[n])
				loaded(stored)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// each has goroutines of its own, since they wait on the drive.
func (g *Guest) each(ctx context.Context, count int, do func(c *Copier, n int) error) error {
	var next atomic.Int64
	readers, ctx := errgroup.WithContext(ctx)
	for _, c := range g.copiers[:min(count, len(g.copiers))] {
		readers.Go(func() error {
			for n := int(next.Add(1) - 1); n < count && ctx.Err() == nil; n = int(next.Add(1) - 1) {
				if err := do(c, n); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	return readers.Wait()
}

// Holds reports whether an expert is in RAM.
func (g *Guest) Holds(layer, expert int) bool { return g.layers[layer].placeOf[expert] >= 0 }

// Reserve takes a free place, if there is one.
func (g *Guest) Reserve(layer int) (place int, ok bool) {
	directory := g.layers[layer].directory
	if place = slices.Index(directory, 0); place >= 0 {
		directory[place] = reserved
	}
	return place, place >= 0
}

// Hold declares that a reserved place now has all of an expert.
func (g *Guest) Hold(layer, place, expert int) {
	l := &g.layers[layer]
	l.directory[place], l.placeOf[expert] = int32(expert+1), int32(place)
}

// Drop frees an expert's place, if it has one.
func (g *Guest) Drop(layer, expert int) {
	if l := &g.layers[layer]; l.placeOf[expert] >= 0 {
		l.directory[l.placeOf[expert]], l.placeOf[expert] = 0, -1
	}
}

// Copier moves experts in and out of a guest, as their file stores them. It may work beside the guest, as long as
// Hold and Drop leave its experts alone. A first row must be a multiple of kernel.StripRows.
type Copier struct {
	guest   *Guest
	kernels kernel.Set
	stored  []byte
}

// NewCopier returns a copier for one goroutine.
func (g *Guest) NewCopier() *Copier { return &Copier{guest: g, kernels: g.device.variant.New()} }

// Get fills dst with rows of one of the matrices of an expert that is in RAM.
func (c *Copier) Get(dst []byte, layer, expert int, m *device.Weight, first int) {
	l := &c.guest.layers[layer]
	c.kernels.Unpack(dst, heldMatrix(&l.op, m, l.place(int(l.placeOf[expert]))).Strip(first, len(dst)/m.Type.RowBytes(m.Cols)))
}

// Put writes rows of one of an expert's matrices to a reserved place.
func (c *Copier) Put(src []byte, layer, place int, m *device.Weight, first int) {
	l := &c.guest.layers[layer]
	c.kernels.Pack(heldMatrix(&l.op, m, l.place(place)).Strip(first, len(src)/m.Type.RowBytes(m.Cols)), src)
}

// read fills a place from the file.
func (c *Copier) read(op *device.FeedForward, expert int, place []byte) error {
	for _, m := range [...]*device.Weight{op.Gate, op.Up, op.Down} {
		stored := sized(&c.stored, m.Rows*m.Type.RowBytes(m.Cols))
		if err := m.ReadRows(stored, expert, 0); err != nil {
			return err
		}
		c.kernels.Pack(heldMatrix(op, m, place), stored)
	}
	return nil
}

type sumJob expertJob

func (j *sumJob) Do(w *worker, row int) {
	clear(j.out.row(row))
	(*expertJob)(j).addResults(w, row)
}

// Sum sets each row of out to the weighted sum of its experts' results for that row of x. The experts and weights are
// op.Used for each row, and a negative expert is left out.
func (g *Guest) Sum(out, x []float32, layer int, op *device.Mixture, experts []int32, weights []float32) error {
	d := g.device
	defer d.Release(d.Mark())
	j, cols := &d.experts, op.Router.Cols
	j.device, j.op, j.x, j.out = d, op, grid{x, cols}, grid{out, cols}
	j.experts, j.weights = append(j.experts[:0], experts...), append(j.weights[:0], weights...)
	j.group()
	err := g.multiply(j, &g.layers[layer])
	d.run((*sumJob)(j), j.x.rows())
	return err
}

// multiply takes the groups of the experts in RAM, and then the others.
func (g *Guest) multiply(j *expertJob, l *heldLayer) error {
	absent := j.groups[:0]
	g.batch = g.batch[:0]
	for _, group := range j.groups {
		if place := l.placeOf[group.expert]; place >= 0 {
			group.held = l.place(int(place))
			g.batch = append(g.batch, group)
		} else {
			absent = append(absent, group)
		}
	}
	j.multiply(g.batch)
	if len(absent) == 0 {
		return nil
	}
	return g.multiplyFromFile(j, &l.op, absent)
}

func (g *Guest) multiplyFromFile(j *expertJob, op *device.FeedForward, groups []expertPiece) error {
	var experts []int
	for _, group := range groups {
		experts = append(experts, group.expert)
	}
	experts = slices.Compact(experts)
	size := expertBytes(op)
	room := g.fetched.Take(min(len(experts), FetchedExperts) * size)
	g.drive.Begin(int64(len(experts)))
	defer g.drive.End()
	for some := range slices.Chunk(experts, FetchedExperts) {
		err := g.each(context.Background(), len(some), func(c *Copier, n int) error {
			err := c.read(op, some[n], room[n*size:][:size])
			if err == nil {
				g.FileReads.Add(1)
				g.drive.Advance(1)
				g.device.wait.Advance(0)
			}
			return err
		})
		if err != nil {
			return err
		}
		taken := 0
		for ; taken < len(groups) && groups[taken].expert <= some[len(some)-1]; taken++ {
			groups[taken].held = room[slices.Index(some, groups[taken].expert)*size:][:size]
		}
		j.multiply(groups[:taken])
		groups = groups[taken:]
	}
	return nil
}
