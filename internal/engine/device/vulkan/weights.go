package vulkan

import (
	"context"
	"encoding/binary"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/expertcache"
	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/files/quant"
	"strata/internal/sys/arena"
)

// Matrices stay as their file stores them. Vectors and taps become float32, and taps are turned so that each lies along
// the channels.

// weight is where a device.Weight is. A matrix is several strips if one buffer or one dispatch can't take it all. An
// expert's matrix is one, whose address is relative to the expert's slot.
type weight struct{ strips []strip }

// vector is the address of a vector or of taps, or 0 for nil.
func (d *Device) vector(w *device.Weight) uint64 {
	if w == nil {
		return 0
	}
	return d.weights[w.Index].strips[0].address
}

// RAMBytes implements device.Device.
func (d *Device) RAMBytes(inventory *device.Inventory) int64 {
	if d.config.CPU == nil {
		return 0
	}
	config := d.hostConfig(inventory)
	total := config.RAMBytes(inventory)
	if routers := d.hostRouters(inventory); routers != nil {
		total += d.config.CPU.RAMBytes(routers)
	}
	return total
}

// Load implements device.Device. It takes all the VRAM that it needs before it reads anything.
func (d *Device) Load(ctx context.Context, inventory *device.Inventory, ram []byte, loaded func(bytes int64)) error {
	dense, err := d.placeDense(inventory.Weights)
	d.weights = dense.weights
	d.rounds = roundsActivations(inventory)
	var inRAM []expertcache.Contents
	if err == nil {
		inRAM, err = d.placeExperts(inventory)
	}
	if err == nil {
		err = d.reserve(&d.work, d.config.Workspace)
	}
	if err == nil {
		for _, op := range inventory.Attentions {
			d.framesFor(op)
		}
		err = d.err
	}
	if err == nil {
		err = d.loadCodebooks()
	}
	if err == nil {
		err = dense.load(ctx, d.front, d.rounds, loaded)
	}
	if err == nil && d.config.CPU != nil {
		err = d.loadHost(ctx, inventory, ram, inRAM, loaded)
	}
	if err == nil && d.config.Share && d.experts.stream.loan != nil {
		d.measureCosts()
	}
	if err == nil {
		err = d.loadSlots(ctx, loaded)
	}
	d.after = d.front.queue.Last()
	return explain(err)
}

// placement is the VRAM for all of some weights but the experts, and the pieces that fill it.
type placement struct {
	weights []weight
	regions []region
	pieces  []piece
}

// placeDense takes weights that are each at their own Index.
func (d *Device) placeDense(weights []*device.Weight) (placed placement, err error) {
	var sizes []int64
	placed.weights = make([]weight, len(weights))
	dense := slices.DeleteFunc(slices.Clone(weights), func(w *device.Weight) bool { return w.Role == device.Expert })
	for _, w := range dense {
		step, rowBytes := w.Rows, 4*w.Cols
		if w.Form == device.Matrix {
			rowBytes = w.Type.RowBytes(w.Cols)
			step = max(1, min(int(d.limits.bufferBytes-alignment)/rowBytes, d.limits.stripRows))
		}
		for first := 0; first < w.Rows; first += step {
			s := strip{first: first, rows: min(step, w.Rows-first), kind: w.Type}
			placed.weights[w.Index].strips = append(placed.weights[w.Index].strips, s)
			sizes = append(sizes, int64(s.rows)*int64(rowBytes))
		}
	}
	if placed.regions, err = d.place(sizes); err != nil {
		return placed, err
	}
	regions := placed.regions
	for _, w := range dense {
		for i := range placed.weights[w.Index].strips {
			s, p := &placed.weights[w.Index].strips[i], piece{region: regions[0], weight: w}
			s.address = p.address()
			p.first = s.first
			regions = regions[1:]
			if w.Form == device.Matrix {
				placed.pieces = appendRows(placed.pieces, p, s.rows)
			} else {
				placed.pieces = append(placed.pieces, p)
			}
		}
	}
	return placed, nil
}

// load reads the weights and sends them. With halves, it marks those that may be multiplied as float16.
func (p *placement) load(ctx context.Context, m *mover, halves bool, loaded func(bytes int64)) error {
	largest := make([]float32, len(p.weights))
	err := m.move(p.pieces, upload, vk.Point{}, func(pieces []piece) error {
		return readDense(ctx, pieces, largest, loaded)
	})
	if halves {
		p.markHalves(largest)
	}
	return err
}

// readDense fills the pieces at once, so that a drive has several reads in flight. It keeps the largest magnitude so
// far of each weight that may be multiplied as float16.
func readDense(ctx context.Context, pieces []piece, largest []float32, loaded func(bytes int64)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var (
		readers errgroup.Group
		noting  sync.Mutex
	)
	readers.SetLimit(stagingChunkBytes / pieceBytes)
	for _, p := range pieces {
		readers.Go(func() error {
			w, stored := p.weight, p.bytes
			if w.Form != device.Matrix {
				stored = make([]byte, w.StoredBytes())
			}
			if err := w.ReadRows(stored, 0, p.first); err != nil {
				return err
			}
			if w.Form != device.Matrix {
				byChannel, byTap := make([]float32, w.Rows*w.Cols), arena.View[float32](p.bytes)
				w.Type.Decode(byChannel, stored)
				for i, x := range byChannel {
					byTap[i%w.Cols*w.Rows+i/w.Cols] = x
				}
			}
			if mayBeHalves(w) {
				own := largestOf(w.Type, stored)
				noting.Lock()
				largest[w.Index] = max(largest[w.Index], own)
				noting.Unlock()
			}
			loaded(int64(len(stored)))
			return nil
		})
	}
	return readers.Wait()
}

// codebookBytes gives each type's table as shaders/weights.glsl wants it.
func codebookBytes() map[quant.Type][]byte {
	var levels []byte
	for pair := range 256 {
		levels = binary.LittleEndian.AppendUint32(levels,
			uint32(uint8(quant.IQ4Levels[pair%16]))|uint32(uint8(quant.IQ4Levels[pair/16]))<<16)
	}
	mapped := func(c *quant.Codebook, factor, bias int8) (bytes []byte) {
		for _, value := range c.Values {
			bytes = append(bytes, byte(factor*value+bias))
		}
		return bytes
	}
	return map[quant.Type][]byte{
		quant.IQ4_NL: levels, quant.IQ4_XS: levels,
		quant.IQ1_S: mapped(quant.IQ1Codebook, 8, 9), quant.IQ1_M: mapped(quant.IQ1Codebook, 8, 9),
		quant.IQ2_XXS: mapped(quant.IQ2XXSCodebook, 1, 0), quant.IQ2_XS: mapped(quant.IQ2XSCodebook, 1, 0),
		quant.IQ2_S:   mapped(quant.IQ2SCodebook, 1, 0),
		quant.IQ3_XXS: mapped(quant.IQ3XXSCodebook, 1, 0), quant.IQ3_S: mapped(quant.IQ3SCodebook, 1, 0),
	}
}

func (d *Device) loadCodebooks() error {
	var all []byte
	offsets := map[quant.Type]int{}
	for t, bytes := range codebookBytes() {
		offsets[t] = len(all)
		all = append(all, bytes...)
	}
	r, err := d.allocate(int64(len(all)), vram)
	if err != nil {
		return err
	}
	d.codebooks = map[quant.Type]uint64{}
	for _, t := range quant.Types() { // a type that has none still gets an address that can be read
		d.codebooks[t] = r.from(offsets[t]).address()
	}
	return d.front.move([]piece{{region: r}}, upload, vk.Point{}, func(pieces []piece) error {
		copy(pieces[0].bytes, all)
		return nil
	})
}
