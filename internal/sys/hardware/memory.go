// Package hardware says what the machine has to offer.
package hardware

// Memory returns the bytes of RAM that this process may use in all, and how many more it could take now without
// swapping. Both respect a container's limit and, on Windows, the commit limit. They are 0 if the system won't say.
func Memory() (total, available int64) {
	total, available = memory()
	return total, max(min(total, available), 0)
}
