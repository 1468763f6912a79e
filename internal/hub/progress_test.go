package hub

import (
	"errors"
	"testing"
	"time"
)

func TestMeter(t *testing.T) {
	m, start := meter{total: 68e9}, time.Unix(1e9, 0)
	at := func(second int64) time.Time { return start.Add(time.Duration(second) * time.Second) }
	want := func(second int64, text string) {
		t.Helper()
		if got := m.status(at(second)); got != text {
			t.Errorf("at %d s: got %q, want %q", second, got, text)
		}
	}
	m.set(7e9, start) // resumed, which says nothing of the speed
	want(0, "7.00 GB of 68.0 GB")
	m.set(8e9, at(10))
	want(10, "8.00 GB of 68.0 GB, 100 MB/s, 10m0s left")
	for second := range int64(101) {
		m.set(8e9+second*10e6, at(10+second))
	}
	want(110, "9.00 GB of 68.0 GB, 10.0 MB/s, 1h38m20s left")
	m.set(999_999, at(111)) // started again
	want(115, "1.00 MB of 68.0 GB")
}

func TestProgressLines(t *testing.T) {
	h := newMockHub(t)
	task := newReporter(h).start("fetching", 0, 2000)
	task.lastLine = time.Time{}
	task.set(1500)
	task.end(nil)
	if got := h.output.String(); got != "fetching (2.00 kB)\nfetching: 1.50 kB of 2.00 kB\n" {
		t.Errorf("%q", got)
	}
}

func TestProgressBar(t *testing.T) {
	for _, result := range []error{nil, errors.New("failed")} {
		h := newMockHub(t)
		report := &reporter{out: h, terminal: true}
		task := report.start("fetching", 0, 2000)
		task.set(1500)
		eventually(t, func() bool { return h.told("1.50 kB of 2.00 kB") })
		report.note("during")
		task.end(result)
		report.note("after")
		h.wantTold("during\n")
		h.wantTold("after\n")
	}
}
