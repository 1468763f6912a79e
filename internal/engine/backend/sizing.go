package backend

import "time"

const (
	// A program that is taking VRAM will take more, and on Linux the budget doesn't show how much it was refused. So
	// the cache gives up one part in cushionShare of its full size beyond what is lacking.
	cushionShare = 8
	// Less than one part in growthShare is not worth growing by, unless it is all that is missing.
	growthShare = 16
	// A driver's figures may take settleTime to show that memory has been freed.
	settleTime = 500 * time.Millisecond
	// The room must stay free for leastPatience, since a game frees its memory between levels. If it is taken again
	// within regretTime of growing, the next wait is twice as long, up to mostPatience.
	leastPatience, mostPatience, regretTime = 10 * time.Second, 160 * time.Second, time.Minute
	// After forgetTime without a shortage, the wait is the least again.
	forgetTime = 10 * time.Minute
)

// sizing decides how large the expert cache should be, from the VRAM that the driver says is free. The cache shrinks at
// once when less than half of the margin is free. It grows only into room beyond three quarters of the margin that has
// stayed free for a while.
type sizing struct {
	margin, full int64

	// size is the cache's at the last look.
	size         int64
	shrank, grew time.Time
	patience     time.Duration
	// Since roomSince there has always been leastRoom to grow into. It is zero while there is none.
	roomSince time.Time
	leastRoom int64
}

func newSizing(margin, full int64) sizing {
	return sizing{margin: margin, full: full, size: full, patience: leastPatience}
}

// short reports whether so much free VRAM calls for a smaller cache.
func (s *sizing) short(free int64) bool { return free < s.margin/2 }

// relieved is the size that ends a shortage.
func (s *sizing) relieved(free, size int64) int64 {
	return max(size-(s.margin-free)-s.full/cushionShare, 0)
}

// next is the size that the cache should have, given the one that it has.
func (s *sizing) next(now time.Time, free, size int64) int64 {
	if size > s.size {
		s.grew = now
	}
	s.size = size
	if s.short(free) {
		return s.shrink(now, free)
	}
	room, missing := free-s.margin*3/4, s.full-size
	if missing == 0 || room < min(missing, s.full/growthShare) {
		s.roomSince = time.Time{}
		return size
	}
	if s.roomSince.IsZero() {
		s.roomSince = now
		s.leastRoom = room
	}
	s.leastRoom = min(s.leastRoom, room)
	if now.Sub(s.roomSince) < s.patience {
		return size
	}
	s.roomSince = time.Time{}
	return size + min(s.leastRoom, missing)
}

func (s *sizing) shrink(now time.Time, free int64) int64 {
	s.roomSince = time.Time{}
	if now.Sub(s.shrank) < settleTime {
		return s.size
	}
	switch {
	case now.Sub(s.grew) < regretTime:
		s.patience = min(2*s.patience, mostPatience)
		s.grew = time.Time{}
	case now.Sub(s.shrank) > forgetTime:
		s.patience = leastPatience
	}
	s.shrank = now
	return s.relieved(free, s.size)
}
