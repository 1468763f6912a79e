package vulkan

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/files/quant"
)

// profile runs each command by itself, between two readings of the GPU's clock.
type profile struct {
	clocks   vk.Clocks
	commands *vk.Commands
	times    map[string]*OperationTime
	// expertUnit is the one that the latest dispatch of experts used.
	expertUnit Unit
}

// arithmetic is what a profile counts of a dispatch's multiplications.
type arithmetic struct {
	madds int64
	unit  Unit
	// weights is their type, if typed is set.
	weights quant.Type
	typed   bool
}

// multiplies notes a dispatch's multiply-adds.
func (b builder) multiplies(madds int) builder {
	b.note.madds = int64(madds)
	if strings.HasSuffix(b.note.name, "_cooperative") {
		b.note.unit = MatrixUnit
	}
	return b
}

// multipliesWeights is multiplies for a product, which is listed under its weights' type.
func (b builder) multipliesWeights(t quant.Type, madds int) builder {
	b.note.weights = t
	b.note.typed = true
	if !t.IsFloat() {
		b.note.unit = IntUnit
	}
	return b.multiplies(madds)
}

// Profile runs passes, with the GPU's clock read around every dispatch, and returns the times, the longest first.
// Dispatches can't overlap meanwhile, and the counters leave them out.
func (d *Device) Profile(passes func() error) (times []OperationTime, err error) {
	if d.gpu.TickNanoseconds == 0 {
		return nil, errors.New("the GPU has no clock to profile with")
	}
	if err := d.settle(); err != nil {
		return nil, err
	}
	p := &profile{times: map[string]*OperationTime{}}
	p.commands, err = d.queue.NewCommands()
	if err != nil {
		return nil, explain(err)
	}
	p.clocks, err = d.gpu.NewClocks(longestList + 1)
	if err != nil {
		return nil, explain(err)
	}
	defer d.gpu.FreeClocks(p.clocks)
	d.profile = p
	err = passes()
	d.profile = nil
	for _, t := range p.times {
		times = append(times, *t)
	}
	slices.SortFunc(times, func(a, b OperationTime) int { return cmp.Compare(b.Time, a.Time) })
	return times, err
}

func (p *profile) of(name string) *OperationTime {
	if p.times[name] == nil {
		p.times[name] = &OperationTime{Name: name}
	}
	return p.times[name]
}

func (p *profile) run(d *Device, l *list) {
	ticks := make([]uint64, len(l.commands)+1)
	if d.fail(p.commands.Begin()) {
		return
	}
	p.commands.ResetClocks(p.clocks, len(ticks))
	p.commands.Barrier()
	p.commands.ReadClock(p.clocks, 0)
	for i := range l.commands {
		l.encode(p.commands, i)
		p.commands.Barrier()
		p.commands.ReadClock(p.clocks, i+1)
	}
	p.commands.Publish()
	if d.fail(p.commands.End()) || d.fail(d.queue.Submit(d.after, p.commands)) {
		return
	}
	d.await(d.queue.Submitted)
	if d.err != nil || d.fail(d.gpu.ReadClocks(p.clocks, ticks)) {
		return
	}
	for i := range l.notes {
		t := p.count(&l.notes[i])
		t.Time += time.Duration(float64(max(ticks[i+1], ticks[i])-ticks[i]) * d.gpu.TickNanoseconds)
	}
}

// count adds a command to the others of its kind.
func (p *profile) count(n *note) *OperationTime {
	name, madds := n.name, n.madds
	if name == "experts" {
		p.expertUnit = n.unit
		madds = 0 // they are counted once their routing is known
	} else if n.typed {
		name += ", " + n.weights.String()
	}
	t := p.of(name)
	t.Dispatches++
	t.Bytes += n.weightBytes
	t.Madds[n.unit] += madds
	return t
}

// countExperts adds the work of the experts that the GPU ran, and the bytes of each once. A nil profile counts nothing.
func (p *profile) countExperts(r *routing, chosen []int32) {
	if p == nil {
		return
	}
	ran := slices.DeleteFunc(slices.Sorted(slices.Values(chosen)), func(expert int32) bool {
		return view[uint64](r.table)[expert] == 0
	})
	if len(ran) == 0 {
		return
	}
	t := p.of("experts")
	for _, m := range r.op.Experts.Matrices() {
		t.Madds[p.expertUnit] += int64(len(ran) * m.Rows * m.Cols)
	}
	t.Bytes += int64(len(slices.Compact(ran))) * r.op.ExpertBytes()
}
