package grammar

import (
	"slices"
	"strings"

	"strata/internal/text/markup"
)

// looseGap is all the white space that a markup.Cursor steps over. Where an output is the alternative to a call, markup
// must be recognised wherever the parser would.
const looseGap = `[ \t\r\n]{0,64}`

var (
	leadingBlank = builtIn(looseGap)
	lineFeeds    = builtIn(`\n{0,2}`)
	maybeSpace   = builtIn(` ?`)
	outputLead   = builtIn(` ?\n{0,2}`)
	callOpenTag  = builtIn(`\n{0,2}` + markup.CallOpen)
	callGuard    = guardAgainst(markup.CallOpen + "|" + markup.CallClose)

	jsonCallHead = builtIn(spaced(gapPattern, ``, `\{`, `"name"`, `:`, `"`))
	jsonCallNeck = builtIn(spaced(gapPattern, ``, `,`, `"(arguments|parameters)"`, `:`, ``))
	jsonCallTail = builtIn(spaced(gapPattern, ``, `\}`, markup.CallClose))
	bareCallTail = builtIn(gapPattern + `\}`)

	looseCallHead = builtIn(spaced(looseGap, `\{`, `("type"`, `:`, `"function"`, `,`, `)?"name"`, `:`, `"`))
	looseCallNeck = builtIn(spaced(looseGap, ``, `,`, `"(arguments|parameters)"`, `:`, ``))
)

func spaced(gap string, parts ...string) string { return strings.Join(parts, gap) }

// plan is a Spec made ready for matching.
type plan struct {
	Spec
	compiler *Compiler
	syntax   markup.Syntax
	tools    []lazySchema // those that may be called, in the order of names
	names    *stringRule  // nil if there are none
	output   lazySchema
}

func newPlan(compiler *Compiler, spec *Spec) *plan {
	p := &plan{Spec: *spec, compiler: compiler, output: lazySchema{text: spec.Output, form: formOutput}}
	p.SingleCall = p.SingleCall || p.Choice == ChoiceNamed

	tools := slices.DeleteFunc(slices.Clone(spec.Tools), func(t Tool) bool {
		return p.Choice == ChoiceNone || p.Choice == ChoiceNamed && t.Name != p.Name
	})
	slices.SortStableFunc(tools, func(a, b Tool) int { return strings.Compare(a.Name, b.Name) })
	tools = slices.CompactFunc(tools, func(a, b Tool) bool { return a.Name == b.Name })
	form := formJSON
	if p.Format == markup.XML {
		form = formXML
	}
	names := make([]string, len(tools))
	for i, tool := range tools {
		names[i] = tool.Name
		p.tools = append(p.tools, lazySchema{text: tool.Schema, form: form})
	}
	p.syntax = markup.Syntax{Form: p.Format, Names: names, HasCloseToken: compiler.vocabulary().closeToken >= 0}
	if len(names) > 0 {
		p.names = newWordRule(ample(), names)
	}
	return p
}

func (p *plan) mustCall() bool   { return p.Choice == ChoiceRequired || p.Choice == ChoiceNamed }
func (p *plan) allowsText() bool { return !p.mustCall() && len(p.Output) == 0 }

// start returns the stacks at the end of the prompt.
func (p *plan) start(m *machine, leadingSpace bool) []*stack {
	m.beginTransition()
	if p.Reasoning.Start == ReasoningOpen {
		m.keep(nil, p.thought())
		return m.kept
	}
	p.keepAnswer(m, false)
	if leadingSpace && !p.allowsText() {
		for i, s := range m.kept {
			m.kept[i] = m.push(s, expect(maybeSpace))
		}
	}
	if p.Reasoning.Start == ReasoningOptional {
		m.keep(nil, expect(leadingBlank), opening{plan: p})
	}
	return m.kept
}

// keepAnswer keeps the stacks that read the answer after the reasoning. If mustSpeak, a text answer may not be blank.
func (p *plan) keepAnswer(m *machine, mustSpeak bool) {
	switch {
	case p.allowsText():
		free := prose{plan: p, scanner: p.syntax.Answer("")}
		if p.Reasoning.Start != ReasoningOpen {
			free.scanner = p.syntax.Answer(p.Begun)
		}
		if mustSpeak {
			free.blank = markup.MaxGap + 1
		}
		m.keep(nil, free)
	case !p.mustCall():
		m.keep(nil, expect(outputLead), output{p}, expect(maybeLineFeed))
	}
	switch {
	case p.names == nil || p.allowsText():
	case p.Format == markup.Bare && p.mustCall():
		m.keep(nil, expect(lineFeeds), expect(jsonCallHead), p.name(quotingName), call{plan: p, bare: true})
	case p.Format == markup.Bare:
		m.keep(nil, expect(outputLead), expect(looseCallHead), p.name(quotingName), call{plan: p, bare: true})
	default:
		m.keep(nil, append([]frame{expect(callOpenTag)}, p.taggedCall(p.afterCall())...)...)
	}
}

func (p *plan) name(q quoting) text { return text{cursor: p.names.start(), quoting: q, isName: true} }

// taggedCall returns the frames that follow a call's opening tag, and then the given one.
func (p *plan) taggedCall(then frame) []frame {
	if p.Format == markup.XML {
		return []frame{expect(functionOpen), p.name(quotingTag), call{plan: p}, then}
	}
	return []frame{expect(jsonCallHead), p.name(quotingName), call{plan: p}, then}
}

// output is the frame before the JSON that is the whole of an answer.
type output struct{ plan *plan }

func (f output) read(m *machine, c byte, below *stack) {
	v := value{node: f.plan.output.get(f.plan.compiler).node}
	if len(f.plan.Tools) > 0 {
		v.guard = callGuard()
	}
	v.read(m, c, below)
}

// call is the chooser below a tool's name: once the name is known, it goes on to that tool's arguments.
type call struct {
	plan *plan
	bare bool
}

func (call) read(*machine, byte, *stack) {}
func (call) offers(span) bool            { return true }

func (f call) chosen(m *machine, index int, below *stack) {
	p := f.plan
	rest := arguments{p, index, f.bare}
	switch {
	case f.bare && p.mustCall():
		m.keep(nil, expect(jsonCallNeck), rest, expect(bareCallTail), expect(maybeLineFeed))
	case f.bare:
		m.keep(nil, expect(looseCallNeck), rest, expect(bareCallTail), expect(maybeLineFeed))
	case p.Format == markup.XML:
		m.keep(below, expect(maybeLineFeed), rest, expect(xmlCallTail))
	default:
		m.keep(below, expect(jsonCallNeck), rest, expect(jsonCallTail))
	}
}

// afterCall returns the frame that follows a call, in an answer that has no text.
func (p *plan) afterCall() frame {
	if p.SingleCall {
		return expect(maybeLineFeed)
	}
	return moreCalls{p}
}

// arguments is the frame before the arguments of a call. The tool's schema is compiled only when it is reached.
type arguments struct {
	plan *plan
	tool int
	bare bool
}

func (f arguments) read(m *machine, c byte, below *stack) {
	switch schema := &f.plan.tools[f.tool]; {
	case schema.form == formXML && c == '<':
		for _, rule := range schema.get(f.plan.compiler).xml {
			parameters{newTally(rule.object), rule}.read(m, c, below)
		}
	case schema.form == formJSON && c == '{':
		read := func() { value{node: schema.get(f.plan.compiler).node}.read(m, c, below) }
		if f.bare {
			m.commit(read) // from here on the parser takes it for a call, and no longer for the output
		} else {
			read()
		}
	}
}

// moreCalls is the frame after a call, where only another call may follow.
type moreCalls struct{ plan *plan }

func (moreCalls) ends() bool { return true }

func (f moreCalls) read(m *machine, c byte, _ *stack) {
	if c == '\n' {
		m.keep(nil) // the answer may end with it
	}
	if c == '\n' || c == '<' {
		expect(callOpenTag).readBefore(m, c, nil, f.plan.taggedCall(f)...)
	}
}
