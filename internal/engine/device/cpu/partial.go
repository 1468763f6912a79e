package cpu

import (
	"context"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/expertcache"
	"strata/internal/engine/experts"
)

// streamedChoices for each expert, on average, leave so few unchosen that reading a layer's before its routing is known
// wastes little.
const streamedChoices = 4

// Partial is a device that holds only some experts in RAM, and reads the others from the file when they are chosen.
// Its results are the same, bit for bit, as with all of them in RAM.
type Partial struct {
	*Device
	config  expertcache.Config
	experts *CachedExperts

	// streams is set while the loan has a ring. Current and next are as Stream was told, until the next Finish.
	streams       bool
	current, next *device.Mixture
}

// NewPartial gives d, which must not have loaded anything, a cache for its experts. Closing the result closes d.
func NewPartial(d *Device, config expertcache.Config) *Partial {
	return &Partial{Device: d, config: config}
}

func notExpert(w *device.Weight) bool { return w.Role != device.Expert }

// RAMBytes implements device.Device.
func (p *Partial) RAMBytes(inventory *device.Inventory) int64 {
	return p.config.RAMBytes(inventory) + p.Device.RAMBytes(Only(inventory, notExpert))
}

// Load implements device.Device.
func (p *Partial) Load(ctx context.Context, inventory *device.Inventory, ram []byte, loaded func(bytes int64)) error {
	if err := p.Device.Load(ctx, Only(inventory, notExpert), ram[p.config.RAMBytes(inventory):], loaded); err != nil {
		return err
	}
	var contents []expertcache.Contents
	for i, op := range inventory.Mixtures {
		ranked := experts.Rank(p.config.Policy, op.Index, op.Count(), 0)
		contents = append(contents, expertcache.Contents{Ranked: ranked, Count: p.config.Places[i]})
	}
	p.experts = NewCachedExperts(p.Device, inventory, p.config)
	return p.experts.Load(ctx, ram, contents, loaded)
}

// Borrow implements device.Device.
func (p *Partial) Borrow(rows int) bool {
	layers := p.experts.inventory.MainMixtures()
	streams := len(layers) > 0 && rows > experts.DecodeRows && rows*layers[0].Used >= streamedChoices*layers[0].Count()
	if !streams && rows <= BlockRows {
		return false
	}
	var workspace []byte
	if p.borrowers == 0 {
		p.streams = streams
		workspace = p.experts.Lend(p.workspaceBytes(rows), streams)
	}
	p.borrow(rows, workspace)
	return true
}

// Stream implements device.Device.
func (p *Partial) Stream(current, next *device.Mixture) {
	if p.streams {
		p.current, p.next = current, next
		p.experts.Stream(current, next)
	}
}

// Return implements device.Device.
func (p *Partial) Return() {
	p.Device.Return()
	if p.borrowers == 0 {
		p.experts.Reclaim()
	}
}

// Mixture implements device.Operations.
func (p *Partial) Mixture(x device.Buffer, op *device.Mixture, failed []error) device.Buffer {
	out, j := p.route(x, op)
	defer p.Release(p.Mark())
	if p.config.Policy != nil {
		p.config.Policy.Observe(op.Index, x.Rows, j.experts)
	}
	p.experts.want(j, failed)
	if op == p.current {
		p.experts.Stream(p.next) // each buffer goes to the next layer as soon as its expert has been computed
	}
	p.experts.add(j, failed)
	return out
}

// Read implements device.Device.
func (p *Partial) Read(x device.Buffer) ([]float32, error) { return p.grid(x).values, p.Finish() }

// Finish implements device.Device.
func (p *Partial) Finish() error {
	p.current, p.next = nil, nil
	p.experts.EndPass()
	return nil
}

// Close implements device.Device.
func (p *Partial) Close() {
	if p.experts != nil {
		p.experts.Close()
	}
	p.Device.Close()
}
