package hardware

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/windows/registry"
)

// driveReserve is the free space that a page file is not expected to take from its drive.
const driveReserve = 2 << 30

func commit() (available int64, limited bool) {
	status, ok := readMemoryStatus()
	if !ok {
		return 0, false
	}
	available = status.availableCommit
	for _, setting := range pageFileSettings() {
		path, maximum := parsePageFile(setting, os.Getenv("SystemDrive"))
		// A page file that is set up but absent is not in use before the next boot.
		info, err := os.Stat(path)
		if err != nil {
			continue
		}
		if free, total, known := driveSpace(filepath.Dir(path)); known {
			file := pageFile{size: info.Size(), maximum: maximum, driveFree: free, driveTotal: total}
			available += file.growth(status.totalPhysical)
		}
	}
	return available, true
}

func pageFileSettings() []string {
	const path = `SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management`
	key, err := registry.OpenKey(registry.LOCAL_MACHINE, path, registry.QUERY_VALUE)
	if err != nil {
		return nil
	}
	defer key.Close()
	settings, _, _ := key.GetStringsValue("PagingFiles")
	return settings
}

// parsePageFile reads a setting of the form `C:\pagefile.sys INITIAL MAXIMUM`, with sizes in MiB. If Windows manages
// the size, they are 0 or absent. If it chooses the drive too, the drive's letter is a question mark.
func parsePageFile(setting, systemDrive string) (path string, maximum int64) {
	path, sizes, _ := strings.Cut(setting, " ")
	if fields := strings.Fields(sizes); len(fields) == 2 {
		maximum, _ = strconv.ParseInt(fields[1], 10, 64)
	}
	return strings.Replace(path, "?:", systemDrive, 1), maximum << 20
}

type pageFile struct {
	size                  int64
	maximum               int64 // 0 if Windows manages the size
	driveFree, driveTotal int64
}

// growth is how much larger the file can become. Microsoft gives the maximum of a system-managed one as three times
// the RAM or 4 GB, whichever is larger, but at most an eighth of its drive.
func (f pageFile) growth(ram int64) int64 {
	maximum := f.maximum
	if maximum == 0 {
		maximum = min(max(3*ram, 4<<30), f.driveTotal/8)
	}
	return max(min(maximum-f.size, f.driveFree-driveReserve), 0)
}
