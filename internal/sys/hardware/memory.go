// Package hardware says what the machine has to offer.
package hardware

// Memory returns the bytes of physical RAM that this process may use in all, and how many more it could take now
// without swapping. Both respect a container's limit. They are 0 if the system won't say.
func Memory() (total, available int64) {
	total, available = memory()
	return total, max(min(total, available), 0)
}

// Commit returns how many more bytes can be allocated, on a system that limits that apart from RAM. Windows does: each
// allocation counts against the size of RAM plus the page files, whether it is touched or not, and so does VRAM.
//
// The figure includes the room that the page files have to grow. By default Windows starts with a small one and
// enlarges it on demand, so without that room most PCs would seem unable to use both their RAM and their VRAM.
func Commit() (available int64, limited bool) { return commit() }
