package markup

import "strings"

// markdown follows as much of CommonMark as tells code from other text. It reads a byte at a time and never looks
// back, so it takes a backtick for the start of a code span until its paragraph ends.
//
// It departs from the standard where models do, so that a sloppy example stays code:
//   - A fence within a list item or a quote goes on over lines that lack their indent or their '>', up to a blank line.
//   - A fence that was opened in the middle of a line is a code span, which its closing fence ends.
//   - Any list item may interrupt a paragraph.
type markdown struct {
	containers string // from the outermost: blockQuote, or the indent of a list item's content
	paragraph  bool   // one is open
	fence      run    // that opened the fenced block, if one is open
	span       span
	afterBlank bool // the fenced block's last line was blank
	line       line
}

const (
	blockQuote = 0
	tabStop    = 4
	codeIndent = 4
	minFence   = 3
	maxHeading = 6
	maxDigits  = 9 // of an ordered list's marker

	// These bound the size of a state, and the number of states that white space leads to.
	maxContainers = 32
	maxIndent     = 32
)

// run is a character that is repeated.
type run struct {
	char   byte
	length int
}

// span is a run of backticks that has not been closed.
type span struct {
	length    int
	wraps     bool // a line has ended since
	likeFence bool // a line's end or a language's name came next
}

// line is the state within a line.
type line struct {
	phase   phase
	begun   bool
	hasText bool // past its prefix, it is not blank, a thematic break or a heading's underline
	heading bool
	escaped bool // a backslash came last
	matched int  // containers whose prefix has been read
	run     run  // the marker, the fence or the backticks that are being read

	// These are zero in text and in code, so that states recur.
	column     int  // since the last tab stop
	indent     int  // columns since the last container's prefix
	padding    int  // columns since a list item's marker
	afterQuote bool // a '>' came last, to which one space belongs
}

type phase uint8

const (
	inPrefix  phase = iota // the containers' prefixes, and the indent
	inNumber               // digits that may begin a list item
	inMarker               // past what may be a list item's marker
	inRun                  // backticks, tildes or hashes that begin the content
	inInfo                 // the rest of a line that opens a fence
	inClosing              // white space after what may be the closing fence
	inText
	inCode
)

// afterCall is the state at the end of a call, which closes whatever was open.
func afterCall() markdown {
	return markdown{paragraph: true, line: line{phase: inText, begun: true, hasText: true}}
}

func (m *markdown) atMargin() bool { return !m.line.begun }
func (m *markdown) inSpan() bool   { return m.span.length > 0 }

// inBlock reports whether the last byte, unless it may be part of a line's prefix, is in a fenced or indented block.
func (m *markdown) inBlock() bool { return m.line.phase == inCode || m.line.phase == inInfo }

func (m *markdown) read(c byte) {
	if c == '\r' {
		return
	}
	l := &m.line
	l.begun = true
	width := 1
	if c == '\t' {
		width = tabStop - l.column
	}
	if l.phase < inInfo {
		l.column = (l.column + width) % tabStop
	}
	m.readInPhase(c, width)
	l.hasText = l.hasText || strings.IndexByte("-=*_> \t\n", c) < 0
	if c == '\n' {
		m.endLine()
	}
}

func (m *markdown) readInPhase(c byte, width int) {
	switch l := &m.line; l.phase {
	case inPrefix:
		m.readPrefix(c, width)
	case inNumber:
		m.readNumber(c)
	case inMarker:
		m.readPadding(c, width)
	case inRun:
		m.readRun(c)
	case inInfo:
		if c == '`' && l.run.char == '`' { // no fence's info has a backtick, so the run began a code span
			m.beginText()
			m.endBackticks(' ')
			m.readText(c)
		}
	case inClosing:
		if !IsSpace(c) {
			m.beginCode()
		}
	case inText:
		m.readText(c)
	case inCode:
	}
}

func (m *markdown) readPrefix(c byte, width int) {
	l := &m.line
	if l.afterQuote {
		l.afterQuote = false
		width--
	}
	unmatched := m.containers[l.matched:]
	switch {
	case c == '\n':
	case IsSpace(c):
		l.indent = min(l.indent+width, maxIndent)
		for ; unmatched != "" && unmatched[0] != blockQuote && l.indent >= int(unmatched[0]); l.matched++ {
			l.indent -= int(unmatched[0])
			unmatched = unmatched[1:]
		}
	case c == '>' && l.indent < codeIndent && unmatched != "" && unmatched[0] == blockQuote:
		l.matched++
		l.indent = 0
		l.afterQuote = true
	case m.fence.length == 0 || unmatched != "" && m.afterBlank:
		m.fence = run{}
		m.beginContent(c)
	case c == m.fence.char && l.indent < codeIndent:
		l.phase = inRun
		l.run = run{c, 1}
	default:
		m.beginCode()
	}
}

// beginContent reads the first byte past the prefix of a line that is in no fence.
func (m *markdown) beginContent(c byte) {
	l := &m.line
	indented := l.indent >= codeIndent
	switch {
	case indented && !m.paragraph:
		m.beginBlock()
		m.beginCode()
	case indented:
		m.beginText()
		m.readText(c)
	case c == '>':
		m.beginContainer(blockQuote)
		l.afterQuote = true
	case c == '-' || c == '+' || c == '*':
		l.phase = inMarker
		l.run.length = 1
	case isDigit(c):
		l.phase = inNumber
		l.run.length = 1
	case c == '`' || c == '~' || c == '#':
		l.phase = inRun
		l.run = run{c, 1}
	default:
		m.beginText()
		m.readText(c)
	}
}

func (m *markdown) readNumber(c byte) {
	switch l := &m.line; {
	case isDigit(c) && l.run.length < maxDigits:
		l.run.length++
	case c == '.' || c == ')':
		l.run.length++
		l.phase = inMarker
	default:
		m.beginText()
		m.readText(c)
	}
}

// readPadding reads what follows a list item's marker.
func (m *markdown) readPadding(c byte, width int) {
	l := &m.line
	switch {
	case c == ' ' || c == '\t':
		m.beginBlock()
		l.padding = min(l.padding+width, maxIndent)
	case c == '\n' && m.paragraph: // a heading's underline, or more of the paragraph
		m.beginText()
	case c == '\n':
		m.beginContainer(l.indent + l.run.length + 1)
	case l.padding == 0:
		m.beginText()
		m.readText(c)
	case l.padding > codeIndent:
		m.beginContainer(l.indent + l.run.length + 1)
		m.beginCode()
	default:
		m.beginContainer(l.indent + l.run.length + l.padding)
		m.beginContent(c)
	}
}

func (m *markdown) readRun(c byte) {
	l := &m.line
	closesSpan := l.run.char == '`' && l.run.length == m.span.length && m.span.likeFence
	switch {
	case c == l.run.char:
		l.run.length++
	case m.fence.length > 0 && l.run.length >= m.fence.length && IsSpace(c):
		l.phase = inClosing
	case m.fence.length > 0:
		m.beginCode()
	case l.run.char == '#' && l.run.length <= maxHeading && IsSpace(c):
		m.beginBlock()
		m.beginText()
		l.heading = true
	case l.run.char != '#' && l.run.length >= minFence && !closesSpan:
		l.phase = inInfo
	default:
		m.beginText()
		m.readText(c)
	}
}

func (m *markdown) readText(c byte) {
	l := &m.line
	if c == '`' && !l.escaped {
		l.run = run{c, l.run.length + 1}
		return
	}
	m.endBackticks(c)
	l.escaped = c == '\\' && !l.escaped && !m.inSpan()
}

// endBackticks opens or closes a code span, if a run of backticks came before the byte.
func (m *markdown) endBackticks(next byte) {
	switch length := m.line.run.length; {
	case length == m.span.length:
		m.span = span{}
	case !m.inSpan():
		isLetter := 'a' <= next|0x20 && next|0x20 <= 'z'
		m.span = span{length: length, likeFence: length >= minFence && (next == '\n' || isLetter)}
	}
	m.line.run = run{}
}

func (m *markdown) endLine() {
	l := m.line
	switch {
	case l.phase == inInfo:
		m.beginBlock()
		m.fence = l.run
	case l.phase == inClosing:
		m.fence = run{}
	case l.phase == inText && !l.hasText:
		m.beginBlock()
	case l.phase == inPrefix && m.fence.length == 0: // a blank line ends quotes, but not list items
		if quote := strings.IndexByte(m.containers[l.matched:], blockQuote); quote >= 0 {
			m.containers = m.containers[:l.matched+quote]
		}
	}
	if l.heading || l.phase == inPrefix {
		m.endParagraph()
	}
	m.span.wraps = m.inSpan()
	m.afterBlank = l.phase == inPrefix && m.fence.length > 0
	m.line = line{}
}

func (m *markdown) endParagraph() {
	m.paragraph = false
	m.span = span{}
}

// beginBlock ends the paragraph, and the containers whose prefix the line lacks.
func (m *markdown) beginBlock() {
	m.endParagraph()
	m.containers = m.containers[:m.line.matched]
}

func (m *markdown) beginContainer(kind int) {
	m.beginBlock()
	if len(m.containers) < maxContainers {
		m.containers += string([]byte{byte(kind)})
	}
	m.line = line{begun: true, column: m.line.column, matched: len(m.containers)}
}

// beginText begins a paragraph, or goes on with the open one whatever the line's prefix lacks.
func (m *markdown) beginText() {
	if !m.paragraph {
		m.beginBlock()
	}
	m.paragraph = true
	text := line{phase: inText, begun: true, hasText: m.line.hasText, matched: m.line.matched}
	if m.line.run.char == '`' {
		text.run = m.line.run
	}
	m.line = text
}

func (m *markdown) beginCode() { m.line = line{phase: inCode, begun: true, hasText: true} }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
