package arena

import "golang.org/x/sys/unix"

func openAnonymous() (int, error) { return unix.MemfdCreate("strata", unix.MFD_CLOEXEC) }

// preferHugePages is only advice, so a refusal is no error.
func preferHugePages(bytes []byte) { _ = unix.Madvise(bytes, unix.MADV_HUGEPAGE) }

// UseHugePages backs a part of an arena, which is about to be written, with huge pages. Shared memory rarely gets them
// by advice alone, and streaming through small pages waits on the page tables.
func UseHugePages(whole, part []byte) {
	start := int(addressOf(part) - addressOf(whole))
	// A huge page that begins before the part was collapsed with the part before.
	first := start + int(-addressOf(part)%hugePage)
	for at := first; at < start+len(part) && at+hugePage <= len(whole); at += hugePage {
		// Collapsing needs a small page to start from.
		page := whole[at:][:hugePage]
		if unix.Madvise(page[:unix.Getpagesize()], unix.MADV_POPULATE_WRITE) == nil {
			_ = unix.Madvise(page, unix.MADV_COLLAPSE)
		}
	}
}

// discard needs MADV_REMOVE: with MADV_DONTNEED, shared memory would keep its pages.
func discard(pages []byte) { _ = unix.Madvise(pages, unix.MADV_REMOVE) }
