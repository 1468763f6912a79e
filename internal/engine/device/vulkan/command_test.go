package vulkan

import (
	"testing"

	"pgregory.net/rapid"
)

// The commands work on a few bytes, which show every clash by brute force.
func TestBarriersPartJustTheCommandsThatClash(t *testing.T) {
	anAccess := rapid.Custom(func(t *rapid.T) access {
		where := space(rapid.IntRange(0, 2).Draw(t, "space"))
		a := part(where, rapid.IntRange(0, 11).Draw(t, "offset"), rapid.IntRange(1, 4).Draw(t, "bytes"))
		a.write = rapid.Bool().Draw(t, "write")
		return a
	})
	rapid.Check(t, func(t *rapid.T) {
		var l list
		for _, accesses := range rapid.SliceOfN(rapid.SliceOfN(anAccess, 0, 3), 1, 12).Draw(t, "commands") {
			l.notes = append(l.notes, note{accesses: accesses})
		}
		var read, written [3][16]bool
		want := 0
	commands:
		for ; want < len(l.notes); want++ {
			for _, a := range l.notes[want].accesses {
				for at := a.from; at < a.to; at++ {
					if written[a.space][at] || a.write && read[a.space][at] {
						break commands
					}
				}
			}
			for _, a := range l.notes[want].accesses {
				for at := a.from; at < a.to; at++ {
					read[a.space][at] = true
					written[a.space][at] = written[a.space][at] || a.write
				}
			}
		}
		if got := l.independent(0); got != want {
			t.Errorf("a barrier after %d commands, want %d", got, want)
		}
	})
}

// The other tests rely on this to find an access that an operation has not declared.
func TestRunningBackwardsShowsAMissingBarrier(t *testing.T) {
	d := open(t, Config{})
	defer d.Close()
	for _, declared := range []bool{true, false} {
		x, y := d.Upload([]float32{1}, 1), d.Upload([]float32{2}, 1)
		must(0, d.Finish())
		d.Add(x, y)
		d.Add(y, x)
		if !declared {
			d.list.notes[0].accesses = nil
		}
		if got := must(d.Read(y))[0]; (got == 5) != declared {
			t.Errorf("declared %v: got %v", declared, got)
		}
	}
}
