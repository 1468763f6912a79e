package clock

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTheClockFollowsSimulatedTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := Now()
		time.Sleep(90 * time.Microsecond)
		if got := Since(start); got != 90*time.Microsecond {
			t.Errorf("%v passed", got)
		}
	})
}
