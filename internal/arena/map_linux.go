package arena

import "golang.org/x/sys/unix"

func openAnonymous() (int, error) { return unix.MemfdCreate("strata", unix.MFD_CLOEXEC) }

// preferHugePages is only advice, so a refusal is no error.
func preferHugePages(bytes []byte) { _ = unix.Madvise(bytes, unix.MADV_HUGEPAGE) }
