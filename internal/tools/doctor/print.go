package doctor

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"strata/internal/hub"
	"strata/internal/text/units"
)

// WriteJSON writes the report with ~ for the home folder, which has the user's name in it.
func (r *Report) WriteJSON(out io.Writer) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if home, _ := os.UserHomeDir(); len(home) > 1 {
		quoted, _ := json.Marshal(strings.TrimRight(home, `/\`))
		pattern := `(?i)(["' ])` + regexp.QuoteMeta(string(bytes.Trim(quoted, `"`))) + `(["/\\])`
		text = regexp.MustCompile(pattern).ReplaceAll(text, []byte("$1~$2"))
	}
	_, err = out.Write(append(text, '\n'))
	return err
}

// Print writes the report for a person.
func (r *Report) Print(out io.Writer) {
	line := func(label, format string, args ...any) {
		fmt.Fprintf(out, "%-11s"+format+"\n", append([]any{label}, args...)...)
	}
	line("strata", "%s on %s", r.Version, r.System)
	line("CPU", "%s: %d cores, %d threads; %s kernels (%s)",
		r.CPU.Name, r.CPU.Cores, r.CPU.Logical, r.CPU.Kernels, strings.Join(r.CPU.Features, ", "))
	line("RAM", "%s free of %s", units.Memory(r.Memory.Free), units.Memory(r.Memory.Total))
	if len(r.GPUs) == 0 {
		line("GPU", "none")
	}
	for _, g := range r.GPUs {
		line(fmt.Sprint("GPU ", g.Index), "%s (%s): %s free of %s; %s%s",
			g.Name, g.Kind, units.Memory(g.Free), units.Memory(g.VRAM), g.Driver, g.use())
		g.printTuning(line)
		if t := g.SelfTest; t != nil && t.Error == "" {
			line("", "all %d checks passed; round trip %.0f µs; %.1f GB/s to it, %.1f from it, %.1f within it",
				t.Passed, t.RoundTripUS, t.Upload/1e9, t.Download/1e9, t.Memory/1e9)
			line("", "%.0f G int8, %.0f G float and %.0f G matrix multiply-adds a second",
				t.IntMadds/1e9, t.FloatMadds/1e9, t.MatrixMadds/1e9)
		}
	}
	for _, f := range r.Folders {
		free := ""
		if f.Free != nil {
			free = " (" + units.File(*f.Free) + " free)"
		}
		line(f.Use, "%s%s", f.Path, free)
	}
	for _, s := range r.Settings {
		line("setting", "--%s %s, from %s", s.Name, s.Value, s.Source)
	}
	if r.Model != nil {
		r.Model.print(line)
	}
	fmt.Fprintln(out)
	if len(r.Findings) == 0 {
		fmt.Fprintln(out, "Nothing here should be slow. `strata bench` measures the model's speed.")
	}
	for _, f := range r.Findings {
		fmt.Fprintf(out, "%s: %s\n", f.Level, f.Text)
		if f.Advice != "" {
			fmt.Fprintf(out, "  what to do: %s\n", f.Advice)
		}
	}
}

func (g *GPU) use() string {
	switch {
	case g.Chosen:
		return "; this one is used"
	case g.Unusable != "":
		return "; can't be used: " + g.Unusable
	}
	return ""
}

func (g *GPU) printTuning(line func(label, format string, args ...any)) {
	if g.Verdict == nil {
		if g.Chosen && g.SelfTest == nil {
			line("", "its driver will be checked and tuned at the first start, or now with --tune")
		}
		return
	}
	line("", "uses %v", g.Verdict.Tuning)
	for _, t := range g.Verdict.Trials {
		outcome := fmt.Sprintf("%+.0f%% time", 100*(t.Time-1))
		line("", "tried %s: %s", t.Change, cmp.Or(t.Error, outcome))
	}
}

func (m *Model) printEstimate(line func(label, format string, args ...any)) {
	if e := m.Estimate; e != nil {
		line("memory", "%s of RAM and VRAM together hold all of its weights", units.Memory(e.MemoryBytes))
		line("here", "%s", e.Text)
	}
	if e := m.Estimate; e != nil && e.Decode > 0 {
		line("speed", "%s", e.Speeds())
		line("", "These are estimates, without drafts. %s", strings.Join(m.basis, " "))
	}
	line("quality", "%v", m.Quality)
	for _, text := range hub.QualityLegend {
		if word, _, _ := strings.Cut(text, ":"); strings.Contains(m.Quality.String(), word) {
			line("", "%s", text)
		}
	}
}

func (m *Model) print(line func(label, format string, args ...any)) {
	where := " in " + m.Path
	if m.Path == "" {
		where = ", a download of " + units.File(m.DownloadBytes)
	}
	line("model", "%s (%s, %s of weights)%s", m.Name, m.Architecture, units.File(m.WeightBytes), where)
	if m.Tower != "" {
		line("pictures", "with the vision tower in %s", m.Tower)
	}
	m.printEstimate(line)
	if d := m.Drive; d != nil {
		line("drive", "%.0f random reads a second, %s/s in sequence; loading takes about %v",
			d.ReadsPerSecond, units.File(int64(d.BytesPerSecond)), span(m.LoadS))
		if m.TableBytes > 0 {
			line("", "a first 8,000-token prompt waits up to %v for the n-gram table", span(m.FirstPromptS))
		}
	}
	for _, text := range m.planLines {
		line("plan", "%s", strings.TrimPrefix(text, "plan "))
	}
}
