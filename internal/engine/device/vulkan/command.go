package vulkan

import (
	"fmt"
	"math"
	"slices"

	"strata/internal/engine/device/vulkan/vk"
)

// maxGroups along each dimension is what every device allows.
const maxGroups = 65535

// command is all that a command buffer records of a dispatch, or of a copy, which has no pipeline. It has no padding,
// so that lists can be hashed as bytes.
type command struct {
	pipeline vk.Pipeline
	groups   [3]uint32
	words    uint32 // of push that are in use
	push     [vk.PushBytes / 4]uint32
}

// note is what the host must know of a command to place barriers, to record a copy and to profile.
type note struct {
	name     string
	accesses []access
	dst, src region // of a copy; with no src, dst is cleared
	// Commands of one family write different parts of the same region, so they need no barrier. 0 is no family.
	family      int
	weightBytes int64
	arithmetic
}

// access is a range that a command reads or writes.
type access struct {
	space    space
	from, to uint64
	write    bool
}

// space is what an access's range is counted in: device addresses, or offsets into every state or every page of the
// batch. Shaders find those through the batch's tables, so the command has no address for them.
type space uint8

const (
	addresses space = iota
	states
	pages
)

func part(s space, offset, bytes int) access {
	return access{space: s, from: uint64(offset), to: uint64(offset + bytes)}
}

var everyState, everyPage = part(states, 0, math.MaxInt), part(pages, 0, math.MaxInt)

func (r region) extent() access { return access{from: r.address(), to: r.address() + uint64(r.size)} }

// list is commands that are submitted together.
type list struct {
	commands []command
	notes    []note
	work     int64 // in multiplications, roughly
	// Of the bytes that cross the bus, readBack are for the host.
	busBytes, readBack int64
	// continues is set if the list before it in the same submission ends with a barrier.
	continues bool
}

func (l *list) clear() { *l = list{commands: l.commands[:0], notes: l.notes[:0]} }

// drop takes commands off the end.
func (l *list) drop(count int) {
	l.commands = l.commands[:len(l.commands)-count]
	l.notes = l.notes[:len(l.notes)-count]
}

// follows reports whether a command must wait for an earlier one.
func (n *note) follows(earlier *note) bool {
	sameFamily := n.family != 0 && n.family == earlier.family
	for _, a := range n.accesses {
		for _, b := range earlier.accesses {
			overlap := a.space == b.space && a.from < b.to && b.from < a.to
			if overlap && (a.write != b.write || a.write && !sameFamily) {
				return true
			}
		}
	}
	return false
}

// independent is the number of commands, from first on, that need no barrier between them.
func (l *list) independent(first int) int {
	for end := first + 1; end < len(l.notes); end++ {
		for i := first; i < end; i++ {
			if l.notes[end].follows(&l.notes[i]) {
				return end - first
			}
		}
	}
	return len(l.notes) - first
}

// builder fills in the last command. Arguments go in the order of the shader's push constants. The methods that pass
// a region, in and out, also declare the access to it, and barriers are derived from those declarations.
type builder struct {
	*command
	note *note
	list *list
}

func (d *Device) add(name string) builder {
	l := &d.list
	if l.work >= d.limits.work || len(l.commands) >= longestList {
		d.flush()
	}
	n := len(l.notes)
	l.commands = append(l.commands, command{})
	// An earlier list's note is reused for the room of its accesses, so that a step allocates nothing.
	l.notes = slices.Grow(l.notes, 1)[:n+1]
	l.notes[n] = note{name: name, accesses: l.notes[n].accesses[:0]}
	return builder{&l.commands[n], &l.notes[n], l}
}

func (d *Device) dispatch(shader string, c constants, x, y, z int) builder {
	if most := max(x, y, z); most > maxGroups {
		d.fail(fmt.Errorf("a pass needs %d workgroups of %s, and a GPU takes %d; try a smaller --prefill",
			most, shader, maxGroups))
	}
	b := d.add(shader)
	b.pipeline = d.pipeline(variant{shader, c})
	b.groups = [3]uint32{uint32(x), uint32(y), uint32(z)}
	return b
}

// folded dispatches at least so many threads. Their workgroups are spread over two dimensions, since one may not hold
// them all, and the shader gets its number from FOLDED_GROUP.
func (d *Device) folded(shader string, c constants, threads int) builder {
	groups := ceilDiv(threads, groupThreads)
	rows := ceilDiv(groups, d.limits.groups)
	return d.dispatch(shader, c, ceilDiv(groups, rows), rows, 1).costs(64 * threads)
}

func (d *Device) copy(dst, src region) builder {
	b := d.add("copy")
	b.note.dst = dst.slice(0, int(src.size))
	b.note.src = src
	if d.err == nil && (dst.buffer.Bytes == nil) != (src.buffer.Bytes == nil) {
		b.list.busBytes += src.size
	}
	return b.out(b.note.dst).in(src).constant(uint64(src.size))
}

func (d *Device) zero(dst region) builder {
	b := d.add("zero")
	b.note.dst = dst
	return b.out(dst).constant(0).constant(uint64(dst.size))
}

func (b builder) numbers(values ...int) builder {
	for _, value := range values {
		b.push[b.words] = uint32(value)
		b.words++
	}
	return b
}

func (b builder) float(value float32) builder { return b.numbers(int(math.Float32bits(value))) }

// constant gives the address of what no command writes, such as weights.
func (b builder) constant(address uint64) builder {
	b.words += b.words % 2 // an address is aligned to 8 bytes
	return b.numbers(int(uint32(address)), int(address>>32))
}

func (b builder) in(r region) builder { return b.reads(r.extent()).constant(r.address()) }

func (b builder) out(r region) builder {
	if r.buffer != nil && r.buffer.Bytes != nil {
		b.list.readBack += r.size
	}
	return b.writes(r.extent()).constant(r.address())
}

func (b builder) reads(a access) builder {
	if a.from < a.to {
		b.note.accesses = append(b.note.accesses, a)
	}
	return b
}

func (b builder) writes(a access) builder {
	a.write = true
	return b.reads(a)
}

// costs adds to the list's work, which bounds how long one submission runs.
func (b builder) costs(multiplications int) builder {
	b.list.work += int64(multiplications)
	return b
}

func (b builder) among(family int) builder {
	b.note.family = family
	return b
}

func (d *Device) newFamily() int {
	d.families++
	return d.families
}
