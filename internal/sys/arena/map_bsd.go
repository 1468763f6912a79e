//go:build unix && !linux

package arena

import (
	"os"

	"golang.org/x/sys/unix"
)

// openAnonymous uses a deleted file, for want of memfd.
func openAnonymous() (int, error) {
	f, err := os.CreateTemp("", "strata-arena-")
	if err != nil {
		return 0, err
	}
	defer f.Close()
	if err := os.Remove(f.Name()); err != nil {
		return 0, err
	}
	return unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
}

func preferHugePages([]byte) {}

func discard(pages []byte) { _ = unix.Madvise(pages, unix.MADV_FREE) }
