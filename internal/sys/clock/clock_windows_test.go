package clock

import (
	"testing"
	"time"
)

func TestCountsBecomeNanoseconds(t *testing.T) {
	const year = 365 * 24 * 3600
	for _, c := range []struct {
		counts, perSecond int64
		want              time.Duration
	}{
		{3, 10_000_000, 300 * time.Nanosecond},
		{year*10_000_000 + 5, 10_000_000, year*time.Second + 500*time.Nanosecond},
		{year*3_000_000_000 + 1_500_000_000, 3_000_000_000, year*time.Second + 500*time.Millisecond},
	} {
		if got := fromCounts(c.counts, c.perSecond).Sub(0); got != c.want {
			t.Errorf("%d counts at %d a second: %v, want %v", c.counts, c.perSecond, got, c.want)
		}
	}
}

func TestTheCounterAdvancesWithoutAllocating(t *testing.T) {
	start := counterNow()
	if allocations := testing.AllocsPerRun(1000, func() { counterNow() }); allocations != 0 {
		t.Errorf("%v allocations a reading", allocations)
	}
	if end := counterNow(); end <= start {
		t.Errorf("the counter went from %d to %d", start, end)
	}
}
