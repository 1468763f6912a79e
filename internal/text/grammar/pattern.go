package grammar

import (
	"encoding/binary"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// A pattern past these sizes is not enforced. They bound the work that comes before the budget can count it.
const (
	maxPatternBytes = 2048
	maxProgramSize  = 10_000
)

const (
	datePattern = `(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)` +
		`|(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)`
	clockPattern = `([01]\d|2[0-3]):[0-5]\d`
	timePattern  = clockPattern + `:[0-5]\d(\.\d{1,9})?(Z|[+-]` + clockPattern + `)`
	octetPattern = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
)

// formats are the values of "format" that are enforced.
var formats = map[string]func() *automaton{
	"date":      builtIn(datePattern),
	"time":      builtIn(timePattern),
	"date-time": builtIn(datePattern + `T` + timePattern),
	"uuid":      builtIn(`[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`),
	"ipv4":      builtIn(octetPattern + `(\.` + octetPattern + `){3}`),
}

// builtIn returns the automaton of the texts that match one of the package's own patterns from end to end.
func builtIn(pattern string) func() *automaton {
	return sync.OnceValue(func() *automaton { return compilePattern(ample(), `^(?:`+pattern+`)$`) })
}

// ecmaEscape finds the one common escape that Go spells differently, and the escaped backslashes that may hide it.
var ecmaEscape = regexp.MustCompile(`\\\\|\\u[[:xdigit:]]{4}`)

// compilePattern returns the automaton of the texts in which a pattern is found, or nil if it cannot be enforced.
func compilePattern(b *budget, pattern string) *automaton {
	if len(pattern) > maxPatternBytes || !b.spend(parsingCost(pattern)) {
		return nil
	}
	pattern = ecmaEscape.ReplaceAllStringFunc(pattern, func(escape string) string {
		if escape[1] != 'u' {
			return escape
		}
		return `\x{` + escape[2:] + `}`
	})
	tree, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil || programSize(tree) > maxProgramSize {
		return nil
	}
	program, err := syntax.Compile(tree.Simplify())
	if err != nil || !b.spend(10*len(program.Inst)) {
		return nil
	}
	const anchors = syntax.EmptyBeginText | syntax.EmptyEndText // the only assertions that are supported
	for _, inst := range program.Inst {
		if inst.Op == syntax.InstEmptyWidth && syntax.EmptyOp(inst.Arg)&^anchors != 0 {
			return nil
		}
	}
	d := determinizer{program: program, budget: b, visited: make([]int, len(program.Inst))}
	return explore(b, subset{atStart: true}, d.visit)
}

var (
	foldsCase  = regexp.MustCompile(`\(\?[a-zA-Z]*i`)
	wideRanges = regexp.MustCompile(`-(\\[xu]|[^\x00-\x7f])`)
)

// parsingCost estimates the work of syntax.Parse, which can't be interrupted and so is paid for beforehand. A class
// such as \pL is hundreds of ranges, and case is folded one character at a time.
func parsingCost(pattern string) int {
	cost := 100*len(pattern) + 20_000*strings.Count(strings.ToLower(pattern), `\p`)
	if foldsCase.MatchString(pattern) {
		cost += 200_000 * len(wideRanges.FindAllStringIndex(pattern, -1))
	}
	return cost
}

func programSize(tree *syntax.Regexp) int {
	size := 1
	if tree.Op == syntax.OpLiteral {
		size = len(tree.Rune)
	}
	for _, sub := range tree.Sub {
		size += programSize(sub)
	}
	return min(size*max(tree.Min, tree.Max, 1), maxProgramSize+1)
}

// subset is where a pattern's program may be after some text.
type subset struct {
	counters       string // the program counters, sorted, two bytes each
	atStart, found bool
}

// determinizer turns a pattern's program into an automaton by the subset construction.
type determinizer struct {
	program *syntax.Prog
	budget  *budget
	visited []int // for each instruction, the last pass that came by
	pass    int
}

func (d *determinizer) visit(s subset, link func(lo, hi rune, to subset)) bool {
	var context syntax.EmptyOp
	if s.atStart {
		context = syntax.EmptyBeginText
	}
	readers, found := d.closure(s, context)
	if s.found || found {
		link(0, unicode.MaxRune, subset{found: true})
		return true
	}
	cuts := cutsOf(readers)
	if !d.budget.spend(len(cuts) * len(readers)) {
		return false
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)
	slices.SortFunc(readers, func(x, y *syntax.Inst) int { return int(x.Out) - int(y.Out) })
	var counters []byte
	for i, lo := range cuts[:len(cuts)-1] {
		counters = counters[:0]
		var last uint32 // instruction 0 always fails, so none leads there
		for _, inst := range readers {
			if inst.Out != last && inst.MatchRune(lo) {
				last = inst.Out
				counters = binary.LittleEndian.AppendUint16(counters, uint16(inst.Out))
			}
		}
		link(lo, cuts[i+1]-1, subset{counters: string(counters)})
	}
	_, found = d.closure(s, context|syntax.EmptyEndText)
	return found
}

// closure returns the instructions that may read the next character, and whether the pattern has been found.
func (d *determinizer) closure(s subset, context syntax.EmptyOp) (readers []*syntax.Inst, found bool) {
	d.pass++
	pending := []uint32{uint32(d.program.Start)} // a match may begin anywhere
	for i := 0; i < len(s.counters); i += 2 {
		pending = append(pending, uint32(s.counters[i])|uint32(s.counters[i+1])<<8)
	}
	for len(pending) > 0 {
		counter := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if d.visited[counter] == d.pass {
			continue
		}
		d.visited[counter] = d.pass
		d.budget.spend(2)
		switch inst := &d.program.Inst[counter]; inst.Op {
		case syntax.InstAlt, syntax.InstAltMatch:
			pending = append(pending, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			pending = append(pending, inst.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&^context == 0 {
				pending = append(pending, inst.Out)
			}
		case syntax.InstMatch:
			found = true
		case syntax.InstFail:
		default:
			readers = append(readers, inst)
		}
	}
	return readers, found
}

// cutsOf returns the characters at which some instruction changes its verdict, and both ends of the alphabet.
func cutsOf(readers []*syntax.Inst) []rune {
	cuts := []rune{0, unicode.MaxRune + 1}
	for _, inst := range readers {
		if len(inst.Rune) == 1 { // a letter may stand for its other cases
			r := inst.Rune[0]
			cuts = append(cuts, r, r+1)
			for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
				cuts = append(cuts, other, other+1)
			}
			continue
		}
		for i := 0; i < len(inst.Rune) && len(cuts) < maxProgramSize*100; i += 2 {
			cuts = append(cuts, inst.Rune[i], inst.Rune[i+1]+1)
		}
	}
	return cuts
}
