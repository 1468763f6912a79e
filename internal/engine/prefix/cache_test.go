package prefix

import (
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// onBothDevices runs a test with memory that the cache uses in place, and with memory that it must copy.
func onBothDevices(t *testing.T, s setup, test func(h *harness)) {
	t.Helper()
	for name, host := range map[string]bool{"cpu": true, "gpu": false} {
		t.Run(name, func(t *testing.T) {
			s.host = host
			synctest.Test(t, func(t *testing.T) { test(start(t, s)) })
		})
	}
}

var roomy = setup{ram: ample, diskLimit: ample}

func TestASaveOutlivesTheCacheButServesNoOtherModel(t *testing.T) {
	onBothDevices(t, roomy, func(h *harness) {
		prompt := text(1, 700)
		h.expectCached("at first", prompt, 0)
		h.restart()
		h.expectCached("after a restart", slices.Concat(prompt, text(2, 10)), 700)
		h.identity++
		h.restart()
		h.expectCached("with another model", prompt, 0)
	})
}

func TestASaveThatLeavesRAMGoesToTheDisk(t *testing.T) {
	onBothDevices(t, setup{ram: 1, diskLimit: ample}, func(h *harness) {
		h.ask(text(1, 100), End)
		h.idle(time.Second)
		if stats := h.Stats(); stats.RAM != 0 || stats.Saves != 1 {
			h.t.Errorf("%+v", stats)
		}
		h.expectCached("from the disk", text(1, 100), 100)
	})
}

func TestADamagedFileIsComputedAndStoredAgain(t *testing.T) {
	onBothDevices(t, roomy, func(h *harness) {
		prompt := text(1, 700)
		h.ask(prompt, End)
		for how := range damages {
			for _, extension := range []string{"page", "state", "entry"} {
				h.stop()
				h.damage(h.files("*." + extension)[0], how)
				h.open()
				h.expectCached("with a "+how+" "+extension, prompt, 0)
				h.restart()
				h.expectCached("after the "+how+" "+extension+" was stored again", prompt, 700)
			}
		}
	})
}

func TestRefusedMemoryShedsOtherSavesAndThenDoesWithout(t *testing.T) {
	onBothDevices(t, roomy, func(h *harness) {
		stored := text(1, 700)
		h.ask(stored, End)
		h.restart()
		h.memory.limit = 2 * testPageBytes
		if m := h.find(stored); m.Length != 0 {
			h.t.Errorf("%d tokens were read into two pages", m.Length)
		}
		h.memory.limit = 5 * testPageBytes
		h.ask(text(2, 700), End)
		h.idle(time.Second)
		h.expectCached("with room for one save", stored, 700)
	})
}

func TestSavesOfEqualValueDoNotReplaceEachOtherOnTheDisk(t *testing.T) {
	// There is room for one save of one page.
	onBothDevices(t, setup{ram: ample, diskLimit: 20 << 10}, func(h *harness) {
		h.ask(text(1, 200), Opening)
		h.ask(text(2, 200), Opening)
		h.idle(time.Second)
		if entries := h.files("*.entry"); len(entries) != 1 {
			h.t.Errorf("%q", entries)
		}
	})
}

func TestSideRequestsAreEvictedBeforeAConversation(t *testing.T) {
	onBothDevices(t, setup{ram: 12 * testPageBytes}, func(h *harness) {
		history := text(0, 1500)
		h.ask(history[:1000], End)
		for length := 1100; length <= len(history); length += 100 {
			for side := range 10 {
				h.ask(text(uint64(length+side), 200), End)
				h.idle(time.Minute)
			}
			h.expectCached("after ten side requests", history[:length], length-100)
		}
	})
}

func TestTheNumberOfSavesIsBounded(t *testing.T) {
	onBothDevices(t, setup{ram: ample}, func(h *harness) {
		for seed := range uint64(maxSaves + 10) {
			h.ask(text(seed, 5), End)
		}
		if saves := h.Stats().Saves; saves != maxSaves {
			h.t.Errorf("there are %d saves", saves)
		}
	})
}

func TestASaveThatBecomesAnOpeningIsWrittenAtOnce(t *testing.T) {
	onBothDevices(t, roomy, func(h *harness) {
		for want, kind := range []Kind{End, Opening} {
			h.ask(text(1, 30), kind) // too short to be worth writing otherwise
			h.idle(time.Second)
			if entries := h.files("*.entry"); len(entries) != want {
				h.t.Errorf("as kind %d: %q", kind, entries)
			}
		}
	})
}

// setTimes dates all files alike.
func (h *harness) setTimes(when time.Time) {
	for _, path := range h.files("*") {
		if err := os.Chtimes(path, when, when); err != nil {
			h.t.Fatal(err)
		}
	}
}

func TestFilesFromTheFutureCountAsJustUsed(t *testing.T) {
	onBothDevices(t, roomy, func(h *harness) {
		long, short := text(1, 700), text(2, 100)
		h.ask(long, End)
		h.ask(short, End)
		h.idle(time.Second)
		h.diskLimit = h.Stats().Disk - 1
		h.stop()
		h.setTimes(time.Now().Add(3 * time.Hour))
		h.open()
		h.expectCached("with room for one save", long, 700)
	})
}

func TestAUseIsRememberedAcrossARestart(t *testing.T) {
	onBothDevices(t, roomy, func(h *harness) {
		unused, used := text(1, 500), text(2, 400)
		h.ask(unused, End)
		h.ask(used, End)
		h.idle(time.Second)
		h.setTimes(time.Now())
		h.idle(24 * time.Hour)
		h.ask(used, End)
		h.diskLimit = h.Stats().Disk - 1
		h.restart()
		h.expectCached("with room for one save", used, 400)
	})
}

func TestAHungListingDelaysOnlyTheFirstRequest(t *testing.T) {
	onBothDevices(t, roomy, func(h *harness) {
		stored := text(1, 700)
		h.ask(stored, End)
		h.stop()
		h.drive.set(fault{hangs: true}, fault{})
		h.open()
		began := time.Now()
		h.expectCached("at first", text(2, 300), 0)
		h.expectCached("from RAM", text(2, 300), 300)
		h.expectCached("from the disk", stored[:300], 0)
		if waited := time.Since(began); waited > longestWait {
			h.t.Errorf("three requests waited for %v", waited)
		}
		h.drive.set(fault{}, fault{})
		h.idle(time.Second)
		h.expectCached("once the drive is back", stored, 700)
	})
}

func TestASaveWhoseReadFailsOrHangsIsComputedOnce(t *testing.T) {
	for name, f := range map[string]fault{"fails": {after: 4, err: errInjected}, "hangs": {after: 4, hangs: true}} {
		t.Run(name, func(t *testing.T) {
			onBothDevices(t, roomy, func(h *harness) {
				prompt := text(1, 700)
				h.ask(prompt, Opening)
				h.restart()
				h.drive.set(f, fault{})
				h.expectCached("at first", prompt, 0)
				h.expectCached("the second time", prompt, 700)
				h.drive.set(fault{}, fault{})
				h.idle(time.Second)
				h.expectCached("once the drive is back", prompt, 700)
			})
		})
	}
}

func TestCloseWaitsForASlowDriveButNotAHungOne(t *testing.T) {
	onBothDevices(t, roomy, func(h *harness) {
		const patience = 5 * time.Second
		prompt := text(1, 2000)
		h.drive.set(fault{}, fault{delay: time.Second})
		h.ask(prompt, End)
		began := time.Now()
		h.Close(time.Hour, patience)
		if took := time.Since(began); took <= patience {
			h.t.Errorf("Close took only %v", took)
		}
		h.drive.set(fault{}, fault{})
		h.open()
		h.idle(time.Second)
		h.expectCached("after the restart", prompt, 2000)

		h.drive.set(fault{}, fault{after: 2, hangs: true})
		h.ask(text(2, 2000), End)
		began = time.Now()
		h.Close(time.Hour, patience)
		if took := time.Since(began); took != patience {
			h.t.Errorf("on a hung drive, Close took %v", took)
		}
		h.drive.set(fault{err: errInjected}, fault{err: errInjected})
		time.Sleep(time.Hour)
		h.Cache = nil
	})
}

func TestASlowReadIsWaitedFor(t *testing.T) {
	onBothDevices(t, roomy, func(h *harness) {
		prompt := text(1, 2000)
		h.ask(prompt, End)
		h.restart()
		h.drive.set(fault{delay: time.Second}, fault{})
		began := time.Now()
		if cached := h.ask(prompt, End); cached != 2000 || time.Since(began) < 2*longestWait {
			h.t.Errorf("%d tokens were cached after %v", cached, time.Since(began))
		}
	})
}

// A GPU's pages are copied by the step loop, so a read makes no progress during a step.
func TestALongStepIsNotMistakenForAHungRead(t *testing.T) {
	onBothDevices(t, roomy, func(h *harness) {
		prompt := text(1, 700)
		h.ask(prompt, End)
		h.restart()
		h.drive.set(fault{delay: time.Millisecond}, fault{})
		h.Ready(h.Find(prompt))
		time.Sleep(time.Minute)
		h.expectCached("after a step of a minute", prompt, 700)
	})
}

func TestRAMReturnsToItsBoundWhenWritesFailOrHang(t *testing.T) {
	// There is room for two saves of three pages.
	small := setup{ram: 7 * testPageBytes, diskLimit: ample}
	for name, f := range map[string]fault{"fail": {after: 4, err: errInjected}, "hang": {after: 4, hangs: true}} {
		t.Run(name, func(t *testing.T) {
			onBothDevices(t, small, func(h *harness) {
				h.drive.set(fault{}, f)
				for seed := range uint64(20) {
					h.expectCached("a new prompt", text(seed, 700), 0)
				}
				h.idle(longestWait)
				if stats := h.Stats(); stats.RAM > stats.RAMLimit {
					h.t.Errorf("%+v", stats)
				}
				h.abandon(5 * time.Second)
			})
		})
	}
}
