package storage

import (
	"time"

	"strata/internal/sys/clock"
)

// ratePeriod is how much busy time a rate is taken over.
const ratePeriod = 500 * time.Millisecond

// Stats counts reads.
type Stats struct {
	// Reads and Bytes count the reads that have ended.
	Reads, Bytes           int64
	InFlight, PeakInFlight int
	// The rates are recent, and leave out time with nothing in flight. They fall towards zero while the drive hangs.
	ReadsPerSecond, BytesPerSecond float64
}

// Meter makes Stats. The zero value is ready. It is not safe for concurrent use.
type Meter struct {
	reads, bytes     int64
	inFlight, peak   int
	changed          clock.Time
	earlier, current period
}

type period struct {
	busy         time.Duration
	reads, bytes int64
}

// Begin counts the start of a read.
func (m *Meter) Begin() {
	m.advance()
	m.inFlight++
	m.peak = max(m.peak, m.inFlight)
}

// End counts the end of a read.
func (m *Meter) End(bytes int) {
	m.advance()
	m.inFlight--
	m.reads++
	m.bytes += int64(bytes)
	m.current.reads++
	m.current.bytes += int64(bytes)
	if m.current.busy >= ratePeriod {
		m.earlier = m.current
		m.current = period{}
	}
}

func (m *Meter) advance() {
	now := clock.Now()
	if m.inFlight > 0 {
		m.current.busy += now.Sub(m.changed)
	}
	m.changed = now
}

// Stats returns the figures as they are now.
func (m *Meter) Stats() Stats {
	m.advance()
	s := Stats{Reads: m.reads, Bytes: m.bytes, InFlight: m.inFlight, PeakInFlight: m.peak}
	if busy := (m.earlier.busy + m.current.busy).Seconds(); busy > 0 {
		s.ReadsPerSecond = float64(m.earlier.reads+m.current.reads) / busy
		s.BytesPerSecond = float64(m.earlier.bytes+m.current.bytes) / busy
	}
	return s
}
