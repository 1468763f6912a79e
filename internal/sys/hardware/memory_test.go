package hardware

import (
	"path/filepath"
	"testing"
)

func TestThisMachineAnswers(t *testing.T) {
	if total, available := Memory(); total < 64<<20 || available <= 0 || available > total {
		t.Errorf("%d of %d bytes of RAM", available, total)
	}
	if free, known := FreeSpace(t.TempDir()); !known || free <= 0 {
		t.Errorf("%d bytes of disk, known: %v", free, known)
	}
	if _, known := FreeSpace(filepath.Join(t.TempDir(), "absent")); known {
		t.Error("an absent folder has free space")
	}
}
