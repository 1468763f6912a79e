package arena

import (
	"fmt"
	"sync"

	"golang.org/x/sys/windows"
)

// lockOverhead returns what is added to the working set beyond the locked bytes. A process can lock its minimum working
// set less a small overhead, and the page tables take a 512th.
func lockOverhead(size int) int { return size/256 + 16<<20 }

// locked has the size of each locked arena, by its address. Its mutex also covers changes to the working set's limits.
var locked = struct {
	sync.Mutex
	sizes map[uintptr]int
}{sizes: map[uintptr]int{}}

func lock(bytes []byte) error {
	locked.Lock()
	defer locked.Unlock()
	address, size := addressOf(bytes), len(bytes)
	if _, again := locked.sizes[address]; again {
		return windows.VirtualLock(address, uintptr(size))
	}
	room := size + lockOverhead(size)
	if err := growWorkingSet(room); err != nil {
		return fmt.Errorf("raising the minimum working set: %w", err)
	}
	if err := windows.VirtualLock(address, uintptr(size)); err != nil {
		_ = growWorkingSet(-room)
		return err
	}
	locked.sizes[address] = size
	return nil
}

// endLock lowers the working set's limits again, after unmapping an arena has unlocked its pages.
func endLock(bytes []byte) {
	locked.Lock()
	defer locked.Unlock()
	address := addressOf(bytes)
	if size, ok := locked.sizes[address]; ok {
		delete(locked.sizes, address)
		_ = growWorkingSet(-size - lockOverhead(size))
	}
}

// growWorkingSet moves both limits of the working set. That takes a privilege which all users have by default. The
// limits stay soft, so the process may still use more than the maximum.
var growWorkingSet = func(bytes int) error {
	var minimum, maximum uintptr
	var flags uint32
	process := windows.CurrentProcess()
	windows.GetProcessWorkingSetSizeEx(process, &minimum, &maximum, &flags)
	return windows.SetProcessWorkingSetSizeEx(process, minimum+uintptr(bytes), maximum+uintptr(bytes), flags)
}

func discard(pages []byte) {
	address, size := addressOf(pages), uintptr(len(pages))
	if inLockedArena(address) {
		// VirtualUnlock fails unless all of its range is locked, and some of this one may have been discarded before.
		_ = windows.VirtualLock(address, size)
		_ = windows.VirtualUnlock(address, size)
	}
	// MEM_RESET keeps the pages from being written to the page file. Unlocking pages that are not locked then takes
	// them out of the working set, and only that makes their RAM count as available.
	_, _ = windows.VirtualAlloc(address, size, windows.MEM_RESET, windows.PAGE_READWRITE)
	_ = windows.VirtualUnlock(address, size)
}

func inLockedArena(address uintptr) bool {
	locked.Lock()
	defer locked.Unlock()
	for start, size := range locked.sizes {
		if start <= address && address < start+uintptr(size) {
			return true
		}
	}
	return false
}
