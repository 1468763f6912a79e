package hardware

import (
	"io/fs"
	"os"
	"slices"
	"testing"
	"testing/fstest"
)

func TestMountsAreMatchedToTheirDisks(t *testing.T) {
	file := func(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text + "\n")} }
	link := func(target string) *fstest.MapFile {
		return &fstest.MapFile{Data: []byte(target), Mode: fs.ModeSymlink}
	}
	root := t.TempDir()
	err := os.CopyFS(root, fstest.MapFS{
		"proc/self/mountinfo": file(`1 0 259:2 / / rw shared:1 - ext4 /dev/root rw
2 1 8:1 / /mnt/My\040Games rw - ext4 /dev/sda1 rw
3 1 0:35 /@home /home rw shared:2 master:3 - btrfs /dev/mapper/crypt rw
4 1 8:16 / /media/stick rw - exfat /dev/sdb rw
5 1 7:0 / /snap/x ro - squashfs /dev/loop0 ro
6 1 0:40 / /net rw - nfs4 server:/export rw
7 1 0:41 / /gone rw - btrfs /dev/absent rw
nonsense`),
		"sys/dev/block/259:2":                         link("../../devices/pci/nvme0n1/nvme0n1p2"),
		"sys/devices/pci/nvme0n1/nvme0n1p2/partition": file("2"),
		"sys/devices/pci/nvme0n1/queue/rotational":    file("0"),
		"sys/dev/block/8:1":                           link("../../devices/pci/sda/sda1"),
		"sys/devices/pci/sda/sda1/partition":          file("1"),
		"sys/devices/pci/sda/queue/rotational":        file("1"),
		"dev/mapper/crypt":                            link("../dm-0"),
		"dev/dm-0":                                    file(""),
		"sys/class/block/dm-0":                        link("../../devices/virtual/dm-0"),
		"sys/devices/virtual/dm-0/queue/rotational":   file("0"),
		"sys/dev/block/8:16":                          link("../../devices/pci/usb2/sdb"),
		"sys/devices/pci/usb2/sdb/queue/rotational":   file("0"),
		"sys/dev/block/7:0":                           link("../../devices/virtual/loop0"),
		"sys/devices/virtual/loop0/queue/rotational":  file("0"),
	})
	if err != nil {
		t.Fatal(err)
	}
	want := Drives{
		{Root: "/", Disk: "nvme0n1", SolidState: true},
		{Root: "/mnt/My Games", Disk: "sda"},
		{Root: "/home", Disk: "dm-0", SolidState: true},
		{Root: "/media/stick"},
		{Root: "/snap/x"},
		{Root: "/net"},
		{Root: "/gone"},
	}
	if got := mountedUnder(root); !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}
