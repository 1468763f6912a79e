package hub

import (
	"context"
	"errors"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// failFor answers the requests that match with fault, until the clients' clock shows d.
func (h *mockHub) failFor(d time.Duration, matches func(*http.Request) bool, fault http.HandlerFunc) {
	h.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		failing := matches(r) && h.elapsed() < d
		if failing {
			fault(w, r)
		}
		return failing
	})
}

func anyRequest(*http.Request) bool { return true }

func isDownload(r *http.Request) bool { return strings.Contains(r.URL.Path, "/resolve/") }

func drop(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func TestWaitsAsLongAsTheHubAsks(t *testing.T) {
	for _, c := range []struct {
		header  []string
		seconds int
	}{
		{[]string{"RateLimit", `"resolvers";r=0;t=120`, "RateLimit-Policy", `"fixed window";"api";q=500;w=300`}, 121},
		{[]string{"RateLimit", `"pages";r=7;t=290, "api"; t=200; r=0`, "Retry-After", "5"}, 201},
		{[]string{"RateLimit", `"api";r=10;t=200`}, 1},
		{[]string{"Retry-After", "900"}, 900},
		{[]string{"Retry-After", "Wed, 21 Oct 2015 07:28:00 GMT", "Date", "Wed, 21 Oct 2015 07:25:00 GMT"}, 180},
		{[]string{"Retry-After", "-5", "RateLimit", "soon"}, 1},
	} {
		for _, matches := range []func(*http.Request) bool{anyRequest, isDownload} {
			h, want := hubWithModel(t), time.Duration(c.seconds)*time.Second
			h.failFor(want, matches, send(http.StatusTooManyRequests, "", c.header...))
			h.wantModel(testRepo, weights)
			h.wantTold("429 Too Many Requests; trying again in " + want.String())
			if !slices.Equal(h.pauses, []time.Duration{want}) {
				t.Errorf("%q: paused for %v, want %v", c.header, h.pauses, want)
			}
		}
	}
}

func TestEveryConnectionWaitsForTheLimit(t *testing.T) {
	h, data := hubWithLargeModel(t)
	var refused sync.Map
	h.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		_, again := refused.LoadOrStore(r.Header.Get("Range"), true)
		if !again {
			send(http.StatusTooManyRequests, "", "RateLimit", `"resolvers";r=0;t=299`)(w, r)
		}
		return !again
	})
	h.wantModel(testRepo, data)
	if len(h.pauses) < connections || slices.Min(h.pauses) != 5*time.Minute {
		t.Errorf("paused for %v", h.pauses)
	}
}

func TestOutlastsAnOutage(t *testing.T) {
	const outage = 8 * time.Minute
	for _, c := range []struct {
		matches func(*http.Request) bool
		fault   http.HandlerFunc
	}{{isDownload, drop}, {anyRequest, send(http.StatusServiceUnavailable, "")}} {
		h := hubWithModel(t)
		h.failFor(outage, c.matches, c.fault)
		h.wantModel(testRepo, weights)
		h.wantTold("; trying again in 30s")
		if late := h.elapsed() - outage; late > 30*time.Second {
			t.Errorf("went on %v after the outage", late)
		}
	}
}

func TestWaitingHasAnEnd(t *testing.T) {
	for _, c := range []struct {
		matches     func(*http.Request) bool
		fault       http.HandlerFunc
		least, most time.Duration
		want        string
	}{
		{anyRequest, drop, 0, 3 * time.Second, "cannot reach"},
		{isDownload, drop, 9 * time.Minute, 10 * time.Minute, "the same command resumes"},
		{isDownload, send(429, "", "Retry-After", "300"), time.Hour, time.Hour, "asks for a wait of 5m0s"},
		{anyRequest, send(429, "", "Retry-After", "86400"), 0, 0, "asks for a wait of 24h"},
	} {
		h := hubWithModel(t)
		h.failFor(48*time.Hour, c.matches, c.fault)
		h.wantError(testRepo, c.want)
		if got := h.elapsed(); got < c.least || got > c.most {
			t.Errorf("%q came after %v", c.want, got)
		}
	}
}

func TestAWaitCanBeCancelled(t *testing.T) {
	h := hubWithModel(t)
	h.interceptDownloads(send(http.StatusTooManyRequests, "", "Retry-After", "3000"))
	ctx, cancel := context.WithCancel(t.Context())
	h.tune = func(r *resolver) {
		r.client.sleep = func(ctx context.Context, d time.Duration) error {
			go cancel()
			return sleep(ctx, d)
		}
	}
	if _, err := h.resolver().resolve(ctx, testRepo); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

func TestOnlyPullWaitsWhenAModelIsHere(t *testing.T) {
	for _, pulling := range []bool{false, true} {
		for _, name := range []string{testRepo, small} {
			h := hubWithReleases(t)
			h.publish(testRepo, map[string]string{weightsName: "old"})
			if m := h.resolve(name); m.Draft != "" {
				must(t, os.RemoveAll(h.resolver().env.cache(unslothRepo).dir))
			}
			h.publish(testRepo, map[string]string{weightsName: "new"})
			h.tune = func(r *resolver) { r.pulling = pulling }
			h.failFor(time.Minute, isDownload, send(429, "", "RateLimit", `"resolvers";r=0;t=120`))
			m := h.resolve(name)
			if fetched := m.Draft != "" || read(t, m.Path) == "new"; fetched != pulling || h.elapsed() > 0 != pulling {
				t.Errorf("%s, pulling %v: got %+v after %v", name, pulling, m, h.elapsed())
			}
		}
	}
}
