package cli

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/charmbracelet/x/ansi"
)

// loggedPeriod is the least time between two lines of progress that go to a file.
const loggedPeriod = 3 * time.Second

// progressLine rewrites one line of a terminal. Anywhere else it adds a line now and then.
type progressLine struct {
	out     io.Writer
	inPlace bool
	shown   time.Time // zero while nothing is
}

func newProgressLine(out *os.File) *progressLine {
	return &progressLine{out: out, inPlace: enableEscapes(out)}
}

func (p *progressLine) show(text string) {
	switch {
	case p.inPlace:
		fmt.Fprint(p.out, "\r"+text+ansi.EraseLineRight)
	case time.Since(p.shown) >= loggedPeriod:
		fmt.Fprintln(p.out, text)
	default:
		return
	}
	p.shown = time.Now()
}

func (p *progressLine) clear() {
	if p.inPlace && !p.shown.IsZero() {
		fmt.Fprint(p.out, "\r"+ansi.EraseLineRight)
	}
	p.shown = time.Time{}
}
