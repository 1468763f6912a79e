package cpu

import (
	"cmp"
	"context"
	"slices"

	"strata/internal/engine/device"
	"strata/internal/sys/progress"
)

// Partial is a device that holds only some experts in RAM, and reads the others from the file when they are chosen.
// Its results are the same, bit for bit, as with all of them in RAM.
type Partial struct {
	*Device
	held  [][]int
	drive *progress.Wait
	guest *Guest
	err   error // of this pass
}

// NewPartial makes d, which must not have loaded anything, hold the given experts of each layer. Its reads are counted
// on drive. After a failed read the pass fails, and the device can go on. Closing the result closes d.
func NewPartial(d *Device, held [][]int, drive *progress.Wait) *Partial {
	return &Partial{Device: d, held: held, drive: drive}
}

func (p *Partial) newGuest(inventory *device.Inventory) *Guest {
	var places []int
	for _, experts := range p.held {
		places = append(places, len(experts))
	}
	return NewGuest(p.Device, inventory.Mixtures, places, p.drive)
}

// withoutExperts leaves the routed experts' weights in their places, with no matrices.
func withoutExperts(inventory *device.Inventory) *device.Inventory {
	weights := slices.Clone(inventory.Weights)
	for i, w := range weights {
		if w.Role == device.Expert {
			weights[i] = new(*w)
			weights[i].Count = 0
		}
	}
	return &device.Inventory{Weights: weights}
}

// RAMBytes implements device.Device.
func (p *Partial) RAMBytes(inventory *device.Inventory) int64 {
	return p.newGuest(inventory).RAMBytes() + p.Device.RAMBytes(withoutExperts(inventory))
}

// Load implements device.Device. Experts that stay in the file count as loaded.
func (p *Partial) Load(ctx context.Context, inventory *device.Inventory, ram []byte, loaded func(bytes int64)) error {
	p.guest = p.newGuest(inventory)
	if err := p.Device.Load(ctx, withoutExperts(inventory), ram[p.guest.RAMBytes():], loaded); err != nil {
		return err
	}
	for i, op := range inventory.Mixtures {
		loaded(op.ExpertBytes() * int64(op.Count()-len(p.held[i])))
	}
	return p.guest.Load(ctx, ram, p.held, loaded)
}

// Mixture implements device.Operations.
func (p *Partial) Mixture(x device.Buffer, op *device.Mixture, failed []error) device.Buffer {
	return p.mixture(x, op, func(j *expertJob) {
		if p.err == nil {
			p.err = p.guest.multiply(j, &p.guest.layers[op.Index])
		}
		if p.err != nil {
			clear(j.results.values)
		}
	})
}

// Read implements device.Device.
func (p *Partial) Read(x device.Buffer) ([]float32, error) {
	values, err := p.Device.Read(x)
	return values, cmp.Or(p.Finish(), err)
}

// Finish implements device.Device.
func (p *Partial) Finish() (err error) {
	err, p.err = p.err, nil
	return err
}

// Close implements device.Device.
func (p *Partial) Close() {
	if p.guest != nil {
		p.guest.Close()
	}
	p.Device.Close()
}
