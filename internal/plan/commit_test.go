package plan

import (
	"slices"
	"strings"
	"testing"

	"strata/internal/contract"
)

// windowsPC has a desktop that takes 4 GiB of RAM and 6 of commit.
func windowsPC(ram, vram, pageFile int64) Machine {
	return Machine{
		RAM: (ram - 4) * gib, TotalRAM: ram * gib, Commit: (ram + pageFile - 6) * gib,
		GPU: &GPU{VRAM: (vram - 1) * gib}, SlowDrive: true,
	}
}

func TestVRAMIsChargedToWindowsCommit(t *testing.T) {
	for _, c := range []struct {
		ram, vram, pageFile int64 // GiB
		// lacking is the page file's shortfall: free RAM and VRAM less the reserves, less the commit.
		lacking string
	}{
		{32, 16, 4, "12."}, {32, 12, 8, "4."}, {32, 16, 32, ""},
		{64, 24, 4, "17."}, {64, 12, 16, ""}, {64, 24, 32, ""},
	} {
		machine := windowsPC(c.ram, c.vram, c.pageFile)
		p := mustMake(t, released(), machine, contract.Settings{})
		notes := strings.Join(p.Notes, "\n")
		if strings.Contains(notes, "page file") != (c.lacking != "") ||
			c.lacking != "" && !strings.Contains(notes, "page file at least "+c.lacking) {
			t.Errorf("%+v: the notes are %q", c, notes)
		}
		if p.Context < 131072 || c.lacking == "" && p.RAM != machine.RAM {
			t.Errorf("%+v: %d bytes of RAM and a context of %d", c, p.RAM, p.Context)
		}
	}
}

func TestACommitThatCannotHoldTheGPUsShareIsExplained(t *testing.T) {
	machine := windowsPC(32, 24, 0)
	machine.Commit = 20 * gib
	if _, err := Make(released(), machine, contract.Settings{}); err == nil ||
		!strings.Contains(err.Error(), "page file") {
		t.Errorf("got %v", err)
	}
}

func TestADraftLayerMayHaveMoreExpertsThanTheModel(t *testing.T) {
	m := released()
	m.Experts = append(slices.Repeat([]int{256}, 48), 512)
	p := mustMake(t, m, noGPU, contract.Settings{})
	if p.item("experts").RAM != 256*m.bytesOf(m.everyLayer(1))+256*m.ExpertBytes[48] {
		t.Errorf("%+v", p)
	}
	if p := mustMake(t, m, targetPC, contract.Settings{}); p.Slots[48] != 512 {
		t.Errorf("%+v", p)
	}
}
