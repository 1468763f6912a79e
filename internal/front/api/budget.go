package api

import (
	"context"
	"sync"
)

// Two things bound the memory of requests. The budget bounds their bodies, from the first byte to the time when a
// request has been turned into tokens. That takes several times the body, so few requests do it at once: each
// needs a place in a lane.
const (
	// budgetBytes holds one body of the largest size, or three of MaxBodyBytes, and room for small ones.
	budgetBytes = maxBodyWithPictures + MaxBodyBytes/4
	// ordinaryBytes hold about 250,000 tokens of text. Larger requests have a lane of their own, so that they hold up
	// no ordinary one and never take more than a core.
	ordinaryBytes = 1 << 20
	ordinaryLanes = 2
	largeLanes    = 1
)

// budget is the memory for bodies.
//
// A body is charged as it arrives, so a client that stalls holds no more than it has sent. It gets its next piece only
// if all its rest would fit. So the body that got the latest piece can always finish, and the bodies can't block one
// another halfway.
type budget struct {
	mu    sync.Mutex
	used  int
	freed chan struct{} // closed by the next release

	ordinary, large lane
}

// lane has a value for each request that is in it.
type lane chan struct{}

func newBudget() *budget {
	return &budget{freed: make(chan struct{}), ordinary: make(lane, ordinaryLanes), large: make(lane, largeLanes)}
}

// claim is what one request has of the budget. Only the request's own goroutine uses it.
type claim struct {
	budget *budget
	bytes  int
	lane   lane // nil unless it is in one
}

// grow waits until it can add a piece to a body that will have at most a total of bytes.
func (c *claim) grow(ctx context.Context, piece, total int) error {
	b := c.budget
	headroom := min(total, MaxBodyBytes) / 4 // which only smaller bodies can use
	for {
		b.mu.Lock()
		fits, freed := b.used+total-c.bytes+headroom <= budgetBytes, b.freed
		if fits {
			b.used += piece
			c.bytes += piece
		}
		b.mu.Unlock()
		if fits {
			return nil
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// shrink gives back all but so many bytes.
func (c *claim) shrink(bytes int) {
	if bytes >= c.bytes {
		return
	}
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= c.bytes - bytes
	c.bytes = bytes
	close(b.freed)
	b.freed = make(chan struct{})
}

// enterLane waits for the request's turn to be worked on.
func (c *claim) enterLane(ctx context.Context) error {
	l := c.budget.ordinary
	if c.bytes > ordinaryBytes {
		l = c.budget.large
	}
	select {
	case l <- struct{}{}:
		c.lane = l
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// leaveLane must come before the request waits for anything else.
func (c *claim) leaveLane() {
	if c.lane != nil {
		<-c.lane
		c.lane = nil
	}
}
