package grammar

import (
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// quoting is the way in which a string is written.
type quoting uint8

const (
	quotingJSON quoting = iota // with escapes, up to a quote
	quotingRaw                 // an XML parameter's value, up to its closing tag
	quotingTag                 // a name in an XML tag, up to the bracket
	quotingName                // a tool's name in JSON: up to a quote, but read without escapes
)

// guard keeps out of a string the markup at which the answer's parser would stop reading it.
type guard struct {
	text *automaton // accepts the bytes that are safe
	runs []int32
}

func guardAgainst(pattern string) func() *guard {
	return sync.OnceValue(func() *guard {
		text := complement(ample(), compilePattern(ample(), pattern))
		return &guard{text, text.plainRuns()}
	})
}

func (g *guard) admits(state int32, text string) bool {
	_, ok := g.text.after(state, text)
	return ok
}

// chooser is a frame that lies below a name, and goes on according to which it was.
type chooser interface {
	offers(names span) bool
	// chosen is called as the name ends. Its index is otherName if it is not from the list.
	chosen(m *machine, index int, below *stack)
}

const otherName = -1

// text reads the characters of a string, and what closes it.
type text struct {
	cursor
	guard      *guard
	guardState int32
	quoting    quoting
	isName     bool // a chooser lies below
	newline    bool // a raw value's last character was a line feed

	// An unfinished character is in partial while it matters which character it will be. Once that no longer matters,
	// the cursor moves past it, and skip counts its remaining bytes.
	partial string
	skip    uint8
	skipHex bool // those bytes are the digits of an escape, not UTF-8
}

func (f text) run() (length int32, exact bool) {
	if f.partial != "" || f.skip > 0 || f.rule.words != nil {
		return 0, false
	}
	length, exact = f.cursor.run()
	if f.guard != nil && f.guard.runs[f.guardState] < length {
		return f.guard.runs[f.guardState], false
	}
	return length, exact
}

func (f text) read(m *machine, c byte, below *stack) {
	between := f.partial == "" && f.skip == 0
	if between && f.complete() {
		f.readEnd(m, c, below)
	}
	if between && f.quoting == quotingJSON && (c == '"' || c < ' ') {
		return
	}
	if f.guard != nil {
		var safe bool
		f.guardState, safe = f.guard.text.next(f.guardState, rune(c))
		if !safe {
			return
		}
	}
	f.newline = f.quoting == quotingRaw && c == '\n'
	var ok bool
	switch {
	case f.skip > 0:
		f.skip--
		ok = f.skipHex && isHex(c) || !f.skipHex && !utf8.RuneStart(c)
		f.skipHex = f.skipHex && f.skip > 0
	case between && c < utf8.RuneSelf && (c != '\\' || f.quoting != quotingJSON):
		ok = f.take(rune(c), rune(c), below)
	default:
		f.partial += string([]byte{c})
		if f.partial[0] == '\\' {
			ok = f.readEscape(below)
		} else {
			ok = f.readUTF8(below)
		}
	}
	if ok {
		m.keep(below, f)
	}
}

func (f text) readEnd(m *machine, c byte, below *stack) {
	switch {
	case f.quoting == quotingRaw:
		// A line feed before the tag is markup, so a value that ends in one needs another. Nor may the tag begin where
		// the guard says that an earlier one has ended the value.
		if c == '\n' && f.guard.admits(f.guardState, "\n<") || c == '<' && !f.newline {
			expect(parameterClose).read(m, c, below)
		}
	case f.quoting == quotingTag && c != '>', f.quoting != quotingTag && c != '"':
	case !f.isName:
		m.keep(below)
	case f.rule.words == nil:
		below.top.(chooser).chosen(m, otherName, below.below)
	default:
		if index := f.rule.words[f.state].first; below.top.(chooser).offers(span{index, index + 1}) {
			below.top.(chooser).chosen(m, index, below.below)
		}
	}
}

func (f *text) leadsOn(state int32, below *stack) bool {
	return f.advance(state).viable() && (f.rule.words == nil || below.top.(chooser).offers(f.rule.words[state]))
}

// admits reports whether some character from lo to hi may come next.
func (f *text) admits(lo, hi rune, below *stack) bool {
	for _, e := range f.rule.text.from(f.state, lo) {
		if e.lo > hi || lo > hi {
			break
		}
		if f.leadsOn(e.to, below) {
			return true
		}
	}
	return false
}

// take moves past a character from lo to hi, if they all may come next and it makes no difference which.
func (f *text) take(lo, hi rune, below *stack) bool {
	edges := f.rule.text.from(f.state, lo)
	if len(edges) == 0 || edges[0].lo > lo || edges[0].hi < hi || !f.leadsOn(edges[0].to, below) {
		return false
	}
	f.cursor = f.advance(edges[0].to)
	f.partial = ""
	return true
}

// encodable has the characters that UTF-8 writes in two, three and four bytes.
var encodable = [...][2]rune{2: {0x80, 0x7ff}, 3: {0x800, 0xffff}, 4: {0x10000, unicode.MaxRune}}

func (f *text) readUTF8(below *stack) bool {
	lead := f.partial[0]
	size := 2
	if lead >= 0xf0 {
		size = 4
	} else if lead >= 0xe0 {
		size = 3
	}
	if lead < 0xc2 || lead > 0xf4 || len(f.partial) > 1 && utf8.RuneStart(f.partial[len(f.partial)-1]) {
		return false
	}
	value := rune(lead) & (0x7f >> size)
	for i := 1; i < len(f.partial); i++ {
		value = value<<6 | rune(f.partial[i]&0x3f)
	}
	left := size - len(f.partial)
	first, last := value<<(6*left), (value+1)<<(6*left)-1
	lo, hi := max(first, encodable[size][0]), min(last, encodable[size][1])
	if lead == 0xed {
		hi = min(hi, highSurrogates-1)
	}
	if lo == first && hi == last && f.take(lo, hi, below) {
		f.skip = uint8(left)
		return true
	}
	return left > 0 && f.admits(lo, hi, below)
}

const (
	highSurrogates = 0xd800
	lowSurrogates  = 0xdc00
	pastSurrogates = 0xe000
)

// escapable has the characters that \u may stand for. No writer escapes letters and digits, and a model that is
// refused the name it wanted should not be left to spell another in hexadecimal.
var escapable = [][2]rune{
	{0, '/'}, {':', '@'}, {'[', '^'}, {'`', '`'}, {'{', highSurrogates - 1}, {pastSurrogates, 0xffff},
}

func (f *text) readEscape(below *stack) bool {
	const unit = len(`\u0000`)
	if len(f.partial) == 2 {
		if i := strings.IndexByte(`"\/bfnrt`, f.partial[1]); i >= 0 {
			r := rune("\"\\/\b\f\n\r\t"[i])
			return f.take(r, r, below)
		}
	}
	lo, hi, ok := codeUnits(f.partial[:min(len(f.partial), unit)])
	if !ok {
		return false
	}
	if len(f.partial) > unit { // the second half of a pair
		first, last, ok := codeUnits(f.partial[unit:])
		first, last = max(first, lowSurrogates), min(last, pastSurrogates-1)
		if !ok || first > last {
			return false
		}
		lo, hi = utf16.DecodeRune(lo, first), utf16.DecodeRune(lo, last)
		if len(f.partial) == 2*unit {
			return f.take(lo, hi, below)
		}
		return len(f.partial) < 2*unit && f.admits(lo, hi, below)
	}
	left := uint8(unit - len(f.partial))
	for _, r := range escapable {
		if r[0] <= lo && hi <= r[1] && f.take(lo, hi, below) {
			f.skip = left
			f.skipHex = left > 0
			return true
		}
		if left > 0 && f.admits(max(lo, r[0]), min(hi, r[1]), below) {
			return true
		}
	}
	lo, hi = max(lo, highSurrogates), min(hi, lowSurrogates-1)
	return lo <= hi && f.admits(utf16.DecodeRune(lo, lowSurrogates), utf16.DecodeRune(hi, pastSurrogates-1), below)
}

// codeUnits returns the range of values that the beginning of a \u escape may come to.
func codeUnits(escape string) (lo, hi rune, ok bool) {
	if len(escape) <= 2 {
		return 0, 0xffff, escape == `\u`[:len(escape)]
	}
	value, err := strconv.ParseUint(escape[2:], 16, 16)
	shift := 4 * (len(`\u0000`) - len(escape))
	return rune(value << shift), rune((value+1)<<shift - 1), err == nil
}

func isHex(c byte) bool { return '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'f' }
