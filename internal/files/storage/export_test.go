package storage

// OpenHandles lists the ways to read for which the file has a handle open.
func (f *File) OpenHandles() (open []Access) {
	for access := range accesses {
		slot := &f.handles.slots[access]
		slot.mutex.Lock()
		if slot.open {
			open = append(open, access)
		}
		slot.mutex.Unlock()
	}
	return open
}

// ErrRefused is one of the errors with which this system refuses uncached reads.
var ErrRefused = refusals[0]
