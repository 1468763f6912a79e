package arena

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

func openAnonymous() (int, error) { return unix.MemfdCreate("strata", unix.MFD_CLOEXEC) }

// preferHugePages is only advice, so a refusal is no error.
func preferHugePages(bytes []byte) { _ = unix.Madvise(bytes, unix.MADV_HUGEPAGE) }

// UseHugePages backs a part of an arena, which is about to be written, with huge pages. Shared memory rarely gets them
// by advice alone, and streaming through small pages waits on the page tables.
func UseHugePages(whole, part []byte) {
	base := int(uintptr(unsafe.Pointer(unsafe.SliceData(whole))) % hugePage)
	first := int(uintptr(unsafe.Pointer(unsafe.SliceData(part))) - uintptr(unsafe.Pointer(unsafe.SliceData(whole))))
	// A page that begins before the part was seen to with the part before.
	for at := (base+first+hugePage-1)/hugePage*hugePage - base; at < first+len(part) && at+hugePage <= len(whole); at += hugePage {
		// Collapsing needs a small page to start from.
		page := whole[at:][:hugePage]
		if unix.Madvise(page[:unix.Getpagesize()], unix.MADV_POPULATE_WRITE) == nil {
			_ = unix.Madvise(page, unix.MADV_COLLAPSE)
		}
	}
}
