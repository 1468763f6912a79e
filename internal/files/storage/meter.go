package storage

import "time"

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
	reads, bytes   int64
	inFlight, peak int
	changed        time.Time
	earlier, now   period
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
	m.reads, m.now.reads = m.reads+1, m.now.reads+1
	m.bytes, m.now.bytes = m.bytes+int64(bytes), m.now.bytes+int64(bytes)
	if m.now.busy >= ratePeriod {
		m.earlier, m.now = m.now, period{}
	}
}

func (m *Meter) advance() {
	now := time.Now()
	if m.inFlight > 0 {
		m.now.busy += now.Sub(m.changed)
	}
	m.changed = now
}

// Stats returns the figures as they are now.
func (m *Meter) Stats() Stats {
	m.advance()
	s := Stats{Reads: m.reads, Bytes: m.bytes, InFlight: m.inFlight, PeakInFlight: m.peak}
	if busy := (m.earlier.busy + m.now.busy).Seconds(); busy > 0 {
		s.ReadsPerSecond = float64(m.earlier.reads+m.now.reads) / busy
		s.BytesPerSecond = float64(m.earlier.bytes+m.now.bytes) / busy
	}
	return s
}
