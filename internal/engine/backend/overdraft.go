package backend

import (
	"fmt"
	"log/slog"
	"time"

	"strata/internal/text/units"
)

// overdraftInterval spaces the questions to the driver, which may each be a system call.
const overdraftInterval = 10 * time.Second

// overdraftWatch tells the user when other programs have taken VRAM that the model was using. The driver then moves
// memory to RAM without an error, and the only other sign is that answers are slow.
type overdraftWatch struct {
	overdraft func() int64
	log       *slog.Logger
	asked     time.Time
	warned    bool
}

// look is called after each pass, so an idle server asks nothing.
func (w *overdraftWatch) look() {
	if time.Since(w.asked) < overdraftInterval {
		return
	}
	w.asked = time.Now()
	bytes := w.overdraft()
	if bytes > 0 && !w.warned {
		w.log.Warn(fmt.Sprintf("other programs have taken %s of the VRAM that the model uses, which can make it much "+
			"slower; close them, or restart with a larger --vram-reserve-mib", units.Memory(bytes)))
	}
	w.warned = bytes > 0
}
