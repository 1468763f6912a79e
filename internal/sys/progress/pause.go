package progress

// Pause hides a wait that has begun while its goroutine waits for something else, so that the watchdog does not take a
// slow drive for compute that stands still. It returns what Resume needs.
func (w *Wait) Pause() (wasActive bool) { return w != nil && w.active.Swap(false) }

// Resume undoes Pause, and counts as progress.
func (w *Wait) Resume(wasActive bool) {
	if wasActive {
		w.beats.Add(1)
		w.active.Store(true)
	}
}
