package ple

// This file decides when a sweep is quicker than single reads, from speeds measured on the reads that prompts make.

import (
	"math"
	"slices"
	"time"
)

const (
	// A sweep begins only if it is startGain times quicker, since its rows come in no useful order and none can be
	// computed early; and only if single reads would take leastSeconds. It goes on while it is quicker at all.
	startGain, leastSeconds = 1.1, 0.5
	// A prompt whose single reads take less than shortShare of the sweep's time makes them beside it. That delays the
	// sweep a little, and spares the short prompt a whole round. Longer ones share the sweep.
	shortShare = 0.1
)

// costs are the seconds of the drive's time that one read takes.
type costs struct {
	single, piece float64
	// underWay is set if the streams that are in the sweep were put there on measured costs.
	underWay bool
}

func (c costs) singleSeconds(streams ...*Stream) float64 {
	rows := 0
	for _, s := range streams {
		rows += s.awaited
	}
	return float64(rows) * c.single
}

// sweepSeconds counts each piece once, however many of the streams need it. There must be a stream.
func (c costs) sweepSeconds(streams ...*Stream) float64 {
	pieces := 0
	for index := range streams[0].perPiece {
		for _, s := range streams {
			if s.perPiece[index] > 0 {
				pieces++
				break
			}
		}
	}
	return float64(pieces) * c.piece
}

func (c costs) sweepPays(streams ...*Stream) bool {
	singly := c.singleSeconds(streams...)
	if c.underWay {
		return singly > 0 && singly > c.sweepSeconds(streams...)
	}
	return singly > leastSeconds && singly > startGain*c.sweepSeconds(streams...)
}

// choose returns the streams that the sweep should serve.
func (c costs) choose(streams []*Stream) []*Stream {
	prompts := slices.DeleteFunc(slices.Clone(streams), func(s *Stream) bool { return s.urgent || s.awaited == 0 })
	if len(prompts) == 0 {
		return nil
	}
	short := shortShare * c.sweepSeconds(prompts...)
	prompts = slices.DeleteFunc(prompts, func(s *Stream) bool {
		return c.singleSeconds(s) < short && (!c.underWay || !s.inSweep)
	})
	if c.sweepPays(prompts...) {
		return prompts
	}
	// A newcomer whose rows are thinly spread must not end the sweep for a prompt that still gains by it.
	return slices.DeleteFunc(prompts, func(s *Stream) bool { return !c.sweepPays(s) })
}

// A window of singleMeter lasts at least windowTime, and until windowReads have ended.
const windowTime, windowReads = 200 * time.Millisecond, 16

// singleMeter measures the rate of single reads while prompts keep the drive busy with them. It takes the better of two
// windows in a row, so that one pause, such as a disk's spinning up, does not make the drive seem slower than it is.
type singleMeter struct {
	// rate is in reads a second. It is kept while a sweep has the drive.
	rate float64

	windows    int // that have ended since the last interruption
	latestRate float64
	began      time.Time
	readsThen  int64
}

// observe is given the count of all reads so far.
func (m *singleMeter) observe(reads int64) {
	if !m.began.IsZero() {
		elapsed := time.Since(m.began)
		if elapsed < windowTime || reads-m.readsThen < windowReads {
			return
		}
		rate := float64(reads-m.readsThen) / elapsed.Seconds()
		m.rate = max(rate, m.latestRate)
		m.latestRate = rate
		m.windows++
	}
	m.began = time.Now()
	m.readsThen = reads
}

func (m *singleMeter) interrupt() { *m = singleMeter{rate: m.rate} }

// current reports whether the rate is that of the reads now being made.
func (m *singleMeter) current() bool { return m.windows >= 2 }

const (
	// A sweep's speed is known after knownPieces, or after knownSeconds.
	knownPieces, knownSeconds = 4, 0.25
	// Its first pieces are often slow, since their memory is new and the cores are busy. So it is given up only after
	// a trial of trialShare of the time that single reads would take, or of mostTrialSeconds.
	trialShare, mostTrialSeconds = 0.03, 5
	// The mean is over about the last meanPieces, so that a short pause does not end a sweep.
	meanPieces = 1024
	// A sweep that proved slow may have met a bad moment, as is common just after a start. It is tried again after
	// retrialTime plus the time of retrialPieces. Each further wait is retrialGrowth times longer, for mostGrowths,
	// so that the trials cost little on a drive that really is slow in sequence.
	retrialTime, retrialPieces = time.Second, 8
	retrialGrowth, mostGrowths = 4, 3
)

// pieceMeter measures how long a sweep takes for a piece.
type pieceMeter struct {
	pieces, seconds float64
	addedAt         time.Time
	// retrials counts those since the sweep last paid, or no prompt was waiting.
	retrials int
}

func (m *pieceMeter) add(pieces, seconds float64) {
	if m.pieces > meanPieces {
		m.pieces /= 2
		m.seconds /= 2
	}
	m.pieces += pieces
	m.seconds += seconds
	m.addedAt = time.Now()
}

func (m *pieceMeter) known() bool          { return m.pieces >= knownPieces || m.seconds >= knownSeconds }
func (m *pieceMeter) secondsEach() float64 { return m.seconds / m.pieces }

// conclusive reports whether the sweep has run for long enough to be given up for singleSeconds of single reads.
func (m *pieceMeter) conclusive(singleSeconds float64) bool {
	return m.known() && m.seconds >= min(trialShare*singleSeconds, mostTrialSeconds)
}

// expire forgets a speed that is due for another trial.
func (m *pieceMeter) expire() {
	if m.pieces == 0 {
		return
	}
	wait := (retrialTime.Seconds() + retrialPieces*m.secondsEach()) * math.Pow(retrialGrowth, float64(m.retrials))
	if time.Since(m.addedAt).Seconds() > wait {
		*m = pieceMeter{retrials: min(m.retrials+1, mostGrowths)}
	}
}
