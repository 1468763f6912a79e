package hardware

import (
	"path/filepath"
	"runtime"
	"testing"
)

func TestThisMachineAnswers(t *testing.T) {
	if total, available := Memory(); total < 64<<20 || available <= 0 || available > total {
		t.Errorf("%d of %d bytes of RAM", available, total)
	}
	if available, limited := Commit(); limited != (runtime.GOOS == "windows") || limited != (available > 0) {
		t.Errorf("%d bytes of commit, limited: %v", available, limited)
	}
	if free, known := FreeSpace(t.TempDir()); !known || free <= 0 {
		t.Errorf("%d bytes of disk, known: %v", free, known)
	}
	if _, known := FreeSpace(filepath.Join(t.TempDir(), "absent")); known {
		t.Error("an absent folder has free space")
	}
}
