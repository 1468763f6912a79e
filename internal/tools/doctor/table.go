package doctor

import (
	"fmt"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/ple"
	"strata/internal/text/shell"
	"strata/internal/text/units"
)

const (
	// firstPrompt is the tokens that a coding agent sends before its user's first word.
	firstPrompt = 8000
	// slowPrompt is the wait for the table that is worth a finding.
	slowPrompt = 15 * time.Second
)

// tableUse is how the n-gram table would be read.
type tableUse struct {
	// rows is how many a first prompt needs, and ram the bytes that the plan has for the table.
	rows int
	ram  int64
	mode contract.TableMode
	// copyDir is the user's --ple-copy. fasterDir is a folder on a faster drive that has room for a copy, or is empty.
	copyDir, fasterDir string
}

// judgeTable estimates a first prompt's wait for the table as the engine would choose it: the quicker of single reads
// and one sweep of the file.
func (r *Report) judgeTable(d Drive, use tableUse) {
	m := r.Model
	singlyS := float64(use.rows) / d.ReadsPerSecond
	sweepS := float64(m.TableBytes) / d.BytesPerSecond
	sweepPays := sweepS < singlyS && d.ReadsPerSecond < ple.SlowRate
	m.FirstPromptS = singlyS
	if sweepPays && ple.MaySweep(use.mode) {
		m.FirstPromptS = sweepS
	}
	if m.FirstPromptS < slowPrompt.Seconds() {
		return
	}

	size := units.File(m.TableBytes)
	advice := "move the model to an SSD, or keep a copy of its " + size + " n-gram table on one with --ple-copy DIR"
	if use.fasterDir != "" {
		advice = fmt.Sprintf("keep a copy of the %s n-gram table on an SSD that has room: "+
			"strata serve --model %s --ple-copy %s", size, shell.Quote(m.argument), shell.Quote(use.fasterDir))
	}
	switch {
	case use.copyDir != "":
		advice = fmt.Sprintf("nothing, if %s is on an SSD: the table is read from there once it has been copied, "+
			"which takes about %v", use.copyDir, span(sweepS))
	case sweepPays && !ple.MaySweep(use.mode):
		advice = fmt.Sprintf("leave out --ple-io %s, which brings that down to about %v; or %s",
			use.mode, span(sweepS), advice)
	case use.ram >= m.TableBytes:
		advice = fmt.Sprintf("wait about %v after each start, while the table is read into RAM; or %s",
			span(sweepS), advice)
	}
	r.find(Slow, advice, "a first 8,000-token prompt waits up to %v for this drive, which gives %.0f random reads a "+
		"second; it is served all the same, and text that was seen before is quick",
		span(m.FirstPromptS), d.ReadsPerSecond)
}
