package plan

import (
	"reflect"
	"strings"
	"testing"

	"strata/internal/contract"
)

func TestATowerBorrowsItsMemoryAndChangesNothingElse(t *testing.T) {
	tower := Tower{Device: 1e9, Host: 2e8}
	for name, c := range map[string]struct {
		machine         Machine
		vram            int64
		fromSaves, note bool
	}{
		"a large card":   {targetPC, tower.Device, false, false},
		"a small card":   {smallCard, tower.Device, true, false},
		"a tiny card":    {Machine{RAM: 58 * gib, TotalRAM: 64 * gib, GPU: &GPU{VRAM: 6 * gib}}, 0, false, false},
		"no GPU":         {noGPU, 0, false, false},
		"little RAM":     {Machine{RAM: 28 * gib, TotalRAM: 32 * gib}, 0, true, false},
		"hardly any RAM": {Machine{RAM: 6 * gib, TotalRAM: 8 * gib}, 0, true, true},
	} {
		m := released()
		want := mustMake(t, m, c.machine, contract.Settings{})
		m.Tower = tower
		got := mustMake(t, m, c.machine, contract.Settings{})
		loan := got.LoanFromSaves(got.Tower.RAM)
		if got.Tower.VRAM != c.vram || got.Tower.VRAM+got.Tower.RAM != tower.Device+tower.Host ||
			loan > 0 != c.fromSaves || len(got.Notes) > len(want.Notes) != c.note {
			t.Errorf("%s: the tower has %+v, with %d from saves; the notes are %q", name, got.Tower, loan, got.Notes)
		}
		if !c.note && got.Total().RAM+got.Tower.RAM-loan > got.RAM {
			t.Errorf("%s: the tower's %d bytes of RAM are not there", name, got.Tower.RAM)
		}
		if lines := strings.Join(got.Lines(), "\n"); !strings.Contains(lines, "the vision tower borrows") {
			t.Errorf("%s: got %s", name, lines)
		}
		got.Tower, got.Notes = want.Tower, want.Notes
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}
