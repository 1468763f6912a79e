// Package progress names and counts the work that can block. The log, /status, the watchdog and the stall report all
// read this one source. Only a finished unit of work is progress; the passing of time is not.
package progress

import (
	"sync"
	"sync/atomic"
)

// Kind says which limit a wait answers to.
type Kind string

// The kinds of waits.
const (
	// Compute must finish a unit within the watchdog's period. No other wait can vouch for it.
	Compute Kind = "compute"
	// Drive answers only to the limit on one read, however long the whole takes.
	Drive Kind = "drive"
)

// Board lists a process's waits. The zero value is empty.
type Board struct {
	mutex sync.Mutex
	waits []*Wait
}

// Wait is one kind of work, which may begin and end many times. Its methods never block, and a nil Wait counts nothing.
type Wait struct {
	kind               Kind
	stage, unit        string
	active             atomic.Bool
	done, total, beats atomic.Int64
}

// State is a wait at one moment.
type State struct {
	Kind        Kind
	Stage, Unit string
	Done, Total int64
	// Beats changes whenever anything is finished, and never goes back.
	Beats int64
}

// Add lists a new wait, for as long as the board lasts. On a nil board it returns nil.
func (b *Board) Add(kind Kind, stage, unit string) *Wait {
	if b == nil {
		return nil
	}
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.waits = append(b.waits, &Wait{kind: kind, stage: stage, unit: unit})
	return b.waits[len(b.waits)-1]
}

// Active returns the waits that have begun and not ended.
func (b *Board) Active() (states []State) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for _, w := range b.waits {
		if w.active.Load() {
			states = append(states, State{w.kind, w.stage, w.unit, w.done.Load(), w.total.Load(), w.beats.Load()})
		}
	}
	return states
}

// Begin starts a wait for total units.
func (w *Wait) Begin(total int64) {
	if w != nil {
		w.done.Store(0)
		w.total.Store(total)
		w.active.Store(true)
	}
}

// Expect changes the total by n units.
func (w *Wait) Expect(n int64) {
	if w != nil {
		w.total.Add(n)
	}
}

// Advance records n finished units. With 0, it records that a part of one is finished.
func (w *Wait) Advance(n int64) {
	if w != nil {
		w.done.Add(n)
		w.beats.Add(1)
	}
}

// End finishes the wait.
func (w *Wait) End() {
	if w != nil {
		w.beats.Add(1)
		w.active.Store(false)
	}
}
