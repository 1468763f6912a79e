package hardware

import (
	"os"
	"path/filepath"
	"strings"
)

const (
	// tableFolder is the name suggested for a folder that holds a copy of the n-gram table.
	tableFolder = "strata-table"
	// keptFree is the room that a suggestion leaves on its drive.
	keptFree = 5e9
)

// Drive is a mounted file system.
type Drive struct {
	// Root is where it is mounted.
	Root string
	// Disk is the same for two partitions of one disk. It is empty unless the drive is fixed and local.
	Disk string
	// SolidState is what the system says. Nothing is measured.
	SolidState bool
	Free       int64
	// Writable is a folder on it in which this user can make another, for large files, or is empty.
	Writable string
}

// Drives are all that are mounted. Of two at the same place, the later hides the earlier.
type Drives []Drive

// ListDrives asks the system, and writes nothing. It may wait for a drive that is asleep or hung.
func ListDrives() Drives {
	drives := mounted()
	cache, _ := os.UserCacheDir()
	home, _ := os.UserHomeDir()
	for i := range drives {
		d := &drives[i]
		if !d.SolidState {
			continue
		}
		d.Free, _ = FreeSpace(d.Root)
		for _, folder := range []string{cache, home, d.Root, filepath.Join(d.Root, filepath.Base(home))} {
			if folder != "" && drives.holding(folder) == d && canHoldLargeFiles(folder) {
				d.Writable = folder
				break
			}
		}
	}
	return drives
}

// FasterFolder suggests a folder for size bytes, on a solid-state disk other than the one that has the file slow.
// Of several it takes the one with the most room. The folder need not exist yet.
func (drives Drives) FasterFolder(slow string, size int64) (folder string, ok bool) {
	var best *Drive
	own := drives.holding(slow)
	for i, d := range drives {
		suits := d.SolidState && d.Writable != "" && d.Free >= size+keptFree && (own == nil || d.Disk != own.Disk)
		if suits && (best == nil || d.Free > best.Free) {
			best = &drives[i]
		}
	}
	if best == nil {
		return "", false
	}
	return filepath.Join(best.Writable, tableFolder), true
}

// holding returns the drive that a path is on, or nil.
func (drives Drives) holding(path string) *Drive {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	var deepest *Drive
	for i, d := range drives {
		relative, err := filepath.Rel(d.Root, path)
		within := err == nil && !strings.HasPrefix(filepath.ToSlash(relative)+"/", "../")
		if within && (deepest == nil || len(d.Root) >= len(deepest.Root)) {
			deepest = &drives[i]
		}
	}
	return deepest
}
