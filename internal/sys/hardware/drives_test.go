package hardware

import (
	"os"
	"path/filepath"
	"testing"
)

func TestTheFasterFolderIsChosen(t *testing.T) {
	const size = 30e9
	top, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	at := func(path string) string { return filepath.Join(top, path) }
	ssd := func(root, disk string, free int64) Drive {
		return Drive{Root: at(root), Disk: disk, SolidState: true, Free: free, Writable: at(root)}
	}
	disk := Drive{Root: at("models"), Disk: "a", Free: 900e9, Writable: at("models")}
	readOnly, otherDisk := ssd("x", "b", 900e9), ssd("x", "b", 900e9)
	readOnly.Writable = ""
	otherDisk.SolidState = false

	for name, c := range map[string]struct {
		drives Drives
		want   string
	}{
		"the system's SSD":             {Drives{ssd("", "b", 50e9), disk}, "."},
		"the one with the most room":   {Drives{ssd("x", "b", 50e9), ssd("y", "c", 80e9), disk}, "y"},
		"a name that begins alike":     {Drives{ssd("mod", "b", 50e9), {Root: top}}, "mod"},
		"from a network drive":         {Drives{ssd("", "b", 50e9), {Root: at("models")}}, "."},
		"not one that it would fill":   {Drives{ssd("x", "b", size+1e9), disk}, ""},
		"not one that is read-only":    {Drives{readOnly, disk}, ""},
		"not another spinning disk":    {Drives{otherDisk, disk}, ""},
		"not the slow SSD's own parts": {Drives{ssd("models", "a", 900e9), ssd("x", "a", 900e9)}, ""},
		"none":                         {},
	} {
		got, ok := c.drives.FasterFolder(at("models/table.gguf"), size)
		if ok != (c.want != "") || ok && got != filepath.Join(at(c.want), "strata-table") {
			t.Errorf("%s: got %q, %v", name, got, ok)
		}
	}
}

func TestThisMachinesDrivesAreListed(t *testing.T) {
	drives, folder := ListDrives(), t.TempDir()
	if len(drives) == 0 {
		t.Skip("this system's drives are not listed")
	}
	if drives.holding(folder) == nil {
		t.Errorf("%s is on none of %+v", folder, drives)
	}
	if !canHoldLargeFiles(folder) || canHoldLargeFiles(filepath.Join(folder, "absent")) {
		t.Error("writable folders are not told from others")
	}
	if entries, _ := os.ReadDir(folder); len(entries) > 0 {
		t.Errorf("%v was written", entries)
	}
}
