package prefix

import (
	"fmt"
	"testing"
	"time"
)

func TestServersOnOneFolderKeepToOneBound(t *testing.T) {
	// The pages are most of the files, so that one server alone fills the bound nearly.
	const bound, length = 64 << 10, 700
	for _, identity := range []byte{0, 1} {
		t.Run(fmt.Sprint("model ", identity), func(t *testing.T) {
			onBothDevices(t, setup{ram: ample, diskLimit: bound}, func(first *harness) {
				second := &harness{setup: first.setup, t: first.t, path: first.path}
				second.drive.changed = make(chan struct{})
				second.identity = identity
				second.open()
				defer second.stop()
				servers := []*harness{first, second}
				for seed := range uint64(40) {
					h := servers[seed/3%2]
					h.ask(text(seed, length), Opening)
					h.idle(time.Minute)
					if got := h.fileBytes(); got > bound {
						h.t.Fatalf("after %d saves the folder has %d bytes", seed+1, got)
					}
				}
				second.restart()
				second.expectCached("the latest save", text(39, length), length)
			})
		})
	}
}
