//go:build unix

package e2e

import (
	"strings"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// These tests hold what the page says against what has happened.

func (b tab) configure(name, value string) {
	b.t.Helper()
	b.press("Settings")
	b.paste("[name="+name+"]", value)
	b.press("Close")
}

// The fixture has about a token for each of these characters, and a context of 1,024.
func pageAdvisesOnAFullContext(b tab, s *stagedServer) {
	b.open(s.program.url)
	b.configure("maxTokens", "2")
	b.say(strings.Repeat("\x7f", 2000))
	b.sees(".answer", "Prompt is too long", "This message is too long", "left out of later messages")
	b.say("hi")
	b.sees(".answer:last-child", "Cut off at the token limit · 2 tokens")

	b.say(strings.Repeat("\x7f", 600))
	b.counts(".answer[aria-busy=false]", 3)
	last := strings.Repeat("\x7f", 500)
	b.say(last)
	b.sees(".answer:last-child", "This chat is full")
	b.press("Ask in a new chat")
	b.counts(".welcome", 1)
	b.holds(last)

	b.configure("system", strings.Repeat("\x7f", 2000))
	b.say("hi")
	b.sees(".answer", "The system message leaves too little")
}

func pageTellsTheContextsEndFromTheLimit(b tab, s *stagedServer) {
	b.say("First")
	s.delta("content", "Alpha")
	s.events <- `{"choices": [{"delta": {}, "finish_reason": "length"}], "usage": {"completion_tokens": 1}}`
	s.events <- ""
	b.sees(".answer", "Cut off at the end of the context", "This chat is full")
}

func pageFollowsAnAnswerInAnotherTab(b tab, s *stagedServer) {
	b.say("First")
	s.delta("content", "Alpha")
	b.sees(".answer", "Alpha")
	other := b.another()
	other.open(b.eval("location.href"))
	other.sees(".answer", "Alpha", "Under way in another tab")
	other.lacks("Unfinished")
	other.press("Stop")
	<-s.hangUps
	other.sees(".answer", "Stopped")
	s.exchange(other, "Second", "Beta")
	b.sees(".transcript", "Alpha", "Second", "Beta")
}

// A tab that was frozen is taken for dead, and must not write over what was said since.
func pageYieldsAChatThatHasGoneOn(b tab, s *stagedServer) {
	b.say("First")
	s.delta("content", "Alpha")
	b.sees(".answer", "Alpha")
	other := b.another()
	devTools(other, page.AddScriptToEvaluateOnNewDocument,
		page.AddScriptToEvaluateOnNewDocumentParams{Source: "BroadcastChannel = class { postMessage() {} }"})
	other.open(b.eval("location.href"))
	other.sees(".answer", "Alpha", "Unfinished")
	other.say("Second")
	<-s.hangUps
	s.finish("Beta")
	b.sees(".transcript", "Alpha", "Second", "Beta")
}

// A browser has six connections to a server, for all its tabs.
func pageLeavesAConnectionForTheStatus(b tab, s *stagedServer) {
	other := b.another()
	other.open(s.url)
	for _, t := range []tab{b, b, b, b, b, other} {
		t.click(".chats .button")
		t.counts(".welcome", 1)
		t.say("Question")
		t.counts("[aria-busy=true]", 1)
	}
	s.report(`{"status": "ok", "model": {"name": "still-here"}}`)
	other.sees(".server", "still-here", "Ready")
	other.sees(".answer", "Waiting for another chat")
	b.press("Stop")
	for range 6 {
		<-s.requests
	}
	other.sees(".answer", "Waiting for the model")
}

func pageStopsOnEscapeFromAnywhere(b tab, s *stagedServer) {
	b.say("First")
	s.delta("content", "Alpha")
	b.press("Settings")
	b.counts("dialog", 1)
	b.do(chromedp.KeyEvent(kb.Escape))
	b.counts("dialog", 0)
	s.delta("content", " and Beta")
	b.sees(".answer[aria-busy=true]", "Alpha and Beta")
	b.click(".question")
	b.do(chromedp.KeyEvent(kb.Escape))
	b.sees(".answer", "Stopped")
	<-s.hangUps
}

func pageChecksNumbersAtTheirField(b tab, s *stagedServer) {
	b.press("Settings")
	b.fill("[name=temperature]", "0,7"+kb.Tab+"40"+kb.Tab)
	for _, c := range []struct{ name, keys, inUse string }{
		{"temperature", "-1", "0.7"},
		{"temperature", "1,2,3", "0.7"},
		{"maxTokens", "1.5", "40"},
		{"maxTokens", "0", "40"},
		{"maxTokens", strings.Repeat("9", 20), "40"},
	} {
		b.eval(`(field => { field.focus(); field.select() })(document.getElementsByName(%s)[0])`, c.name)
		b.do(chromedp.KeyEvent(c.keys + kb.Tab))
		b.sees(".field:has([name="+c.name+"][aria-invalid=true]) [role=alert]", "Enter a", "In use: "+c.inUse+".")
	}
	b.press("Close")
	b.say("First")
	sent := decode[map[string]any](b.t, <-s.requests)
	if sent["temperature"] != 0.7 || sent["max_completion_tokens"] != 40.0 {
		b.t.Errorf("the page sent %v", sent)
	}
}
