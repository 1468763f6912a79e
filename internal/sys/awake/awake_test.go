package awake

import "testing"

func TestSleepIsForbiddenFromTheFirstHoldToTheLast(t *testing.T) {
	forbidden := 0
	c := counter{forbidSleep: func() func() {
		forbidden++
		return func() { forbidden-- }
	}}
	expect := func(want int, when string) {
		t.Helper()
		if forbidden != want {
			t.Fatalf("%s: sleep is forbidden %d times, want %d", when, forbidden, want)
		}
	}
	for range 2 {
		first, second := c.add(), c.add()
		expect(1, "with two holds")
		first()
		first()
		expect(1, "with one released twice")
		second()
		expect(0, "with both released")
	}
}
