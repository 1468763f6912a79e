package backend

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"strata/internal/engine/device/vulkan"
)

const mib, gib = 1 << 20, 1 << 30

// card is 12 GiB of VRAM, of which the model has 3 GiB and a cache of 8 GiB, beside a game.
type card struct {
	watch *vramWatch
	log   strings.Builder
	// The game wants so many bytes. On Linux it gets only what is free, and the headroom is never negative.
	game  int64
	linux bool
	// prompt is set while a pass has borrowed, and refills counts the calls of Finish that empty slots still need.
	prompt         bool
	cache, refills int64
	changes        int
}

const fullCache, cardLoan, cardBank = 8 * gib, 2 * gib, 256 * mib

func newCard() *card {
	c := &card{cache: fullCache}
	c.watch = &vramWatch{
		cache: c, reserve: mostMargin, log: slog.New(slog.NewTextHandler(&c.log, nil)),
		resized: func(vulkan.CacheSize) { c.changes++ },
		headroom: func() (int64, bool) {
			if c.linux {
				return max(c.free(), 0), true
			}
			return c.free(), true
		},
	}
	return c
}

func (c *card) free() int64     { return 9*gib - c.cache - c.game }
func (c *card) Refilling() bool { return c.refills > 0 }

func (c *card) Finish() error {
	c.refills--
	return nil
}

func (c *card) CacheSize() vulkan.CacheSize {
	size := vulkan.CacheSize{Bytes: c.cache, Full: fullCache, FullLoan: cardLoan}
	if c.cache >= cardLoan {
		size.Loan = cardLoan
	}
	return size
}

func (c *card) ResizeCache(bytes int64) (bool, error) {
	wanted := min(bytes, fullCache) / cardBank * cardBank
	if c.prompt {
		c.cache = min(c.cache, max(wanted, cardLoan))
		return c.cache == wanted, nil
	}
	c.refills += max(wanted-c.cache, 0) / cardBank
	c.cache = wanted
	return true, nil
}

// idle sleeps and wakes as an engine with no requests does.
func (c *card) idle(t *testing.T, length time.Duration) {
	t.Helper()
	b := &Backend{vram: c.watch}
	for end := time.Now().Add(length); time.Now().Before(end); {
		time.Sleep(b.NextTend())
		if err := b.Tend(true); err != nil {
			t.Fatal(err)
		}
	}
}

func TestTheCacheGivesWayToAGameAndComesBack(t *testing.T) {
	for _, linux := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			c := newCard()
			c.linux = linux
			c.game = 500 * mib // which the reserve is there for
			c.idle(t, time.Minute)
			if c.changes > 0 {
				t.Errorf("a small program changed the cache to %d MiB", c.cache/mib)
			}

			c.game = 4 * gib
			c.idle(t, 2*time.Second)
			if c.free() < mostMargin/2 {
				t.Errorf("on Linux %v: %d MiB is free after two seconds", linux, c.free()/mib)
			}
			c.idle(t, time.Minute)
			steady := c.changes
			c.idle(t, time.Hour)
			if free := c.free(); free < mostMargin/2 || free > 2*mostMargin || c.changes > steady {
				t.Errorf("beside a steady game, %d MiB is free after %d more changes", free/mib, c.changes-steady)
			}

			c.game = 0
			c.idle(t, leastPatience/2)
			if c.changes > steady {
				t.Error("the cache has grown at once")
			}
			c.idle(t, leastPatience)
			text := c.log.String()
			if c.cache != fullCache || c.Refilling() || strings.Count(text, "\n") != c.changes ||
				!strings.Contains(text, "has shrunk from 8.00 GiB") || !strings.Contains(text, "to 8.00 GiB") {
				t.Errorf("%d MiB after the game, with the log\n%s", c.cache/mib, text)
			}
		})
	}
}

func TestAProgramThatComesAndGoesDoesNotKeepTheCacheMoving(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCard()
		for round := range 60 {
			if round == 10 {
				c.changes = 0
			}
			c.game = 4 * gib
			c.idle(t, 5*time.Second)
			c.game = 0
			c.idle(t, 25*time.Second)
		}
		if c.changes > 0 {
			t.Errorf("%d changes after the first five minutes:\n%s", c.changes, &c.log)
		}
		c.idle(t, mostPatience)
		if c.cache != fullCache {
			t.Errorf("%d MiB at the end", c.cache/mib)
		}
	})
}

func TestAPromptKeepsItsLoanUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCard()
		c.prompt = true
		c.game = 10 * gib
		c.idle(t, time.Second)
		during := c.cache
		c.prompt = false
		if err := c.watch.tend(false); err != nil || during != cardLoan || c.cache != 0 {
			t.Errorf("%d MiB during the prompt, and %d after it: %v", during/mib, c.cache/mib, err)
		}
		c.idle(t, time.Minute)
		if text := c.log.String(); strings.Count(text, "taken 1.00 GiB of the VRAM that the model can't do") != 1 {
			t.Errorf("got %s", text)
		}
	})
}

func TestARefusalShrinksTheCacheOnlyIfVRAMIsShort(t *testing.T) {
	c := newCard()
	if c.watch.makeRoom(100 * mib) {
		t.Error("it shrank with a gigabyte free")
	}
	c.game = 20 * gib
	if !c.watch.makeRoom(100*mib) || c.cache != cardLoan || c.watch.makeRoom(100*mib) {
		t.Errorf("%d MiB are left", c.cache/mib)
	}
}

func TestADriverWithoutABudgetIsNotWatched(t *testing.T) {
	c := newCard()
	c.watch.headroom = func() (int64, bool) { return 0, false }
	b := &Backend{vram: c.watch}
	if err := b.Tend(true); err != nil || c.watch.makeRoom(mib) || c.changes > 0 || b.NextTend() < time.Hour {
		t.Errorf("%d changes, and the next look is in %v: %v", c.changes, b.NextTend(), err)
	}
}

func TestATowerBorrowsWhatIsNotFreeAndRepaysIt(t *testing.T) {
	for _, known := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			c := newCard()
			c.watch.unplanned = c.free() - mostMargin
			c.watch.headroom = func() (int64, bool) { return c.free(), known }
			if _, err := c.watch.lend(7 * gib); err == nil || c.changes > 0 {
				t.Errorf("a tower that would take the loan left %d MiB: %v", c.cache/mib, err)
			}
			for _, tower := range []struct{ bytes, lent int64 }{{300 * mib, 0}, {gib, 3 * cardBank}} {
				repay, err := c.watch.lend(tower.bytes)
				if err != nil {
					t.Fatal(err)
				}
				c.game = tower.bytes
				if known {
					c.idle(t, time.Minute)
				}
				during := c.cache
				c.game = 0
				repay()
				if err := c.watch.tend(true); err != nil || during != fullCache-tower.lent || c.cache != fullCache {
					t.Errorf("%+v left %d MiB, and then %d: %v", tower, during/mib, c.cache/mib, err)
				}
			}
		})
	}
}
