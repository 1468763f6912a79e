package arena

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestDiscardGivesRAMBack(t *testing.T) {
	a := filled(t, 4*hugePage)
	Discard(a.Bytes[hugePage:])
	var s unix.Stat_t
	if err := unix.Fstat(int(a.Handle()), &s); err != nil || s.Blocks*512 != hugePage {
		t.Errorf("the arena holds %d bytes of RAM: %v", s.Blocks*512, err)
	}
}
