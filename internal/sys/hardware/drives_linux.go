package hardware

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
)

var (
	// unescapeMount undoes the escapes in the paths of /proc/self/mountinfo.
	unescapeMount = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	// notADisk matches the sysfs folders of block devices that are in RAM, in a file, on a network or on USB.
	notADisk = regexp.MustCompile(`/(loop|ram|zram|nbd|rbd)\d+$|/usb\d+/`)
)

func mounted() Drives { return mountedUnder("/") }

// mountedUnder reads proc, sys and dev in the folder root.
func mountedUnder(root string) (drives Drives) {
	mounts, _ := os.ReadFile(filepath.Join(root, "proc/self/mountinfo"))
	for line := range strings.Lines(string(mounts)) {
		// A line is: ID PARENT MAJOR:MINOR ROOT MOUNT_POINT OPTIONS [TAG...] - TYPE SOURCE OPTIONS
		before, after, _ := strings.Cut(line, " - ")
		mount, filesystem := strings.Fields(before), strings.Fields(after)
		if len(mount) < 6 || len(filesystem) < 2 {
			continue
		}
		d := Drive{Root: unescapeMount.Replace(mount[4])}
		disk := diskFolder(root, mount[2], unescapeMount.Replace(filesystem[1]))
		if disk != "" && !notADisk.MatchString(disk) && attribute(disk, "removable") != "1" {
			d.Disk = filepath.Base(disk)
			d.SolidState = attribute(disk, "queue/rotational") == "0"
		}
		drives = append(drives, d)
	}
	return drives
}

// diskFolder returns the sysfs folder of the whole disk behind a mount, or "" if it has none.
func diskFolder(root, number, source string) string {
	folder, err := filepath.EvalSymlinks(filepath.Join(root, "sys/dev/block", number))
	if err != nil && strings.HasPrefix(source, "/dev/") {
		// Btrfs and FUSE give a number that is no device's.
		device, _ := filepath.EvalSymlinks(filepath.Join(root, source))
		folder, err = filepath.EvalSymlinks(filepath.Join(root, "sys/class/block", filepath.Base(device)))
		if device == "" {
			return ""
		}
	}
	switch {
	case err != nil:
		return ""
	case attribute(folder, "partition") != "":
		return filepath.Dir(folder)
	}
	return folder
}

func attribute(folder, name string) string {
	value, _ := os.ReadFile(filepath.Join(folder, name))
	return strings.TrimSpace(string(value))
}

// canHoldLargeFiles reports whether this user can make a folder in this one, and files of over 4 GiB there.
func canHoldLargeFiles(folder string) bool {
	var s unix.Statfs_t
	// The "/." makes both calls fail for a file, which can be a mount point too.
	folder += "/."
	return unix.Access(folder, unix.W_OK|unix.X_OK) == nil &&
		unix.Statfs(folder, &s) == nil && s.Type != unix.MSDOS_SUPER_MAGIC
}
