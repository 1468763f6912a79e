package vulkan

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"strata/internal/engine/device/vulkan/vk"
)

// profile runs each command by itself, between two readings of the GPU's clock.
type profile struct {
	clocks   vk.Clocks
	commands *vk.Commands
	times    map[string]*OperationTime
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
		t := p.of(l.notes[i].name)
		t.Dispatches++
		t.Bytes += l.notes[i].weightBytes
		t.Time += time.Duration(float64(max(ticks[i+1], ticks[i])-ticks[i]) * d.gpu.TickNanoseconds)
	}
}

// countExperts adds the bytes of the experts that the GPU ran, each once. A nil profile counts nothing.
func (p *profile) countExperts(r *routing, chosen []int32) {
	if p == nil {
		return
	}
	for _, expert := range slices.Compact(slices.Sorted(slices.Values(chosen))) {
		if view[uint64](r.table)[expert] != 0 {
			p.of("experts").Bytes += r.op.ExpertBytes()
		}
	}
}
