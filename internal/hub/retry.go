package hub

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The pause after a failure doubles from firstPause to longestPause, which bounds how late an outage's end is noticed.
const firstPause, longestPause = time.Second, 30 * time.Second

// The most that a request waits without progress, in all.
const (
	// outageWait outlasts the restart of a router.
	outageWait = 10 * time.Minute
	// limitWait is for waits that the hub asks for. Its limits last five minutes, but others at the same address may
	// use up several in a row.
	limitWait = time.Hour
	// briefWait is for a hurried client, and for a hub that has not answered yet: there may be no network at all.
	briefWait = 3 * time.Second
)

// transientError is a failure that is worth another attempt.
type transientError struct {
	error
	// wait is the pause that the server asked for.
	wait time.Duration
}

func (e transientError) Unwrap() error { return e.error }

// backoff is the waiting that one request has done since it last advanced.
type backoff struct {
	pause           time.Duration
	outage, limited time.Duration
}

// next returns the pause before another attempt, and whether that attempt is to be made.
func (b *backoff) next(asked time.Duration, brief bool) (time.Duration, bool) {
	b.pause = min(max(2*b.pause, firstPause), longestPause)
	if asked > b.pause {
		b.limited += asked
	} else {
		b.outage += b.pause
	}
	within := b.outage <= outageWait && b.limited <= limitWait
	return max(asked, b.pause), within && (!brief || b.outage+b.limited <= briefWait)
}

// retry calls try until it succeeds, fails for good, or has been waited for too long without advancing.
func (c *client) retry(ctx context.Context, try func() (advanced bool, err error)) error {
	var waited backoff
	for {
		advanced, err := try()
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		transient, ok := errors.AsType[transientError](err)
		if !ok {
			return err
		}
		if advanced {
			waited = backoff{}
		}
		pause, again := waited.next(transient.wait, c.hurried || !c.answered.Load())
		if !again && transient.wait > 0 {
			return fmt.Errorf("%w, and asks for a wait of %v", err, transient.wait)
		}
		if !again {
			return err
		}
		c.report.shared(fmt.Sprintf("%v; trying again in %v", err, pause))
		if err := c.sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// The parameters of a quota in the RateLimit header, such as `"resolvers";r=0;t=120`: the requests that remain, and
// the seconds until there are more.
var (
	quotaSpent = regexp.MustCompile(`;\s*r\s*=\s*0\b`)
	quotaReset = regexp.MustCompile(`;\s*t\s*=\s*(\d+)`)
)

// askedWait is the longest wait that a refusal's headers ask for.
func askedWait(header http.Header) time.Duration {
	seconds := func(text string) time.Duration {
		n, _ := strconv.ParseInt(text, 10, 32)
		return time.Duration(n) * time.Second
	}
	after := header.Get("Retry-After")
	wait := seconds(after)
	if until, err := http.ParseTime(after); err == nil {
		// The server's own date is used, since this machine's clock may be wrong.
		if now, err := http.ParseTime(header.Get("Date")); err == nil {
			wait = min(until.Sub(now), math.MaxInt32*time.Second)
		}
	}
	for quota := range strings.SplitSeq(strings.Join(header.Values("RateLimit"), ","), ",") {
		if reset := quotaReset.FindStringSubmatch(quota); reset != nil && quotaSpent.MatchString(quota) {
			wait = max(wait, seconds(reset[1])+time.Second) // the figure may have been rounded down
		}
	}
	return max(wait, 0)
}
