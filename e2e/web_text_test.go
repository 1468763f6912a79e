//go:build unix

package e2e

import (
	"os"
	"strings"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// These tests look for text that is lost or changed.

func pageKeepsAnAnswerThroughRetries(b tab, s *stagedServer) {
	s.exchange(b, "First", "Alpha")
	s.down.Store(true)
	b.press("Retry")
	b.sees(".failure", "connection to the server was lost")
	b.do(chromedp.Reload())
	b.sees(".answer", "Alpha")

	s.down.Store(false)
	b.press("Retry")
	b.sees(".answer[aria-busy=true]", "Alpha", "Waiting for the model")
	s.delta("reasoning_content", "Hm")
	b.sees("summary", "Thinking")
	b.lacks("Alpha")
	b.press("Stop")
	b.press("Edit the question")
	b.holds("First")
	b.do(chromedp.Reload())
	b.click("details:nth-of-type(1) summary")
	b.sees("details", "Alpha") // its text moves the next one down
	b.click("details:nth-of-type(2) summary")
	b.sees("details", "Alpha", "Hm")
}

func pageKeepsUnsentText(b tab, s *stagedServer) {
	s.exchange(b, "First", "Alpha")
	b.paste(box, "For this chat\n\t")
	b.click(".chats .button")
	b.holds("")
	b.paste(box, "For a new one")
	b.do(chromedp.Reload())
	b.holds("For a new one")
	b.click(".chats li a")
	b.holds("For this chat\n\t")

	b.press("Delete “First”")
	b.holds("For a new one")
	b.press("Undo")
	b.holds("For this chat\n\t")
	b.enter()
	s.finish("Beta")
	b.sees(".answer", "Beta")
	b.do(chromedp.Reload())
	b.holds("")
}

func pageKeepsAQuestionThatIsEdited(b tab, s *stagedServer) {
	s.down.Store(true)
	b.say("First \n")
	b.press("Edit the question")
	b.counts(".chats li", 0)
	b.open(s.url + "?")
	b.holds("First \n")
}

func pageSendsOnceForADoubleClick(b tab, s *stagedServer) {
	b.paste(box, "First")
	b.doubleClick(`[aria-label=Send]`)
	s.delta("content", "Alpha")
	b.sees(".answer[aria-busy=true]", "Alpha")
	b.paste(box, "Second")
	b.doubleClick(`[aria-label=Stop]`)
	b.sees(".answer", "Stopped")
	b.holds("Second")
	b.doubleClick(`[aria-label=Settings]`)
	b.counts("dialog[open]", 1)
	b.doubleClick(`.tabs a`) // the backdrop is over it
	b.counts("dialog", 0)
}

func pageDeletesOnceForADoubleClick(b tab, s *stagedServer) {
	for _, question := range []string{"First", "Second", "Third"} {
		s.exchange(b, question, "Alpha")
		b.click(".chats .button")
		b.counts(".welcome", 1)
	}
	b.doubleClick(".chats li button")
	b.counts(".chats li", 2)
	b.press("Delete “First”")
	b.sees(".notice", "Deleted “First”, and 1 before it")
	b.doubleClick(".notice button")
	b.sees(".notice", "Deleted “Third”.")
	b.press("Undo")
	b.counts(".chats li", 3)
}

const spyOnCopies = `navigator.clipboard.writeText = async text => window.copied = text`

func pageCopiesCodeExactly(b tab, s *stagedServer) {
	const makefile = "all:\n\tcc\t-o a  \n\n\t\ttrue"
	cases := []struct{ markdown, code string }{
		{"1. Write:\n   ```make\n   all:\n   \tcc\t-o a  \n\n   \t\ttrue\n   ```", makefile},
		{"1. Write:\n   ```make\n   all:\n\tcc\t-o a  \n\n\t\ttrue\n   ```", makefile},
		{"- a\n\t- b\n\t\t```\n\t\tall:\n\t\t\tcc\t-o a  \n\n\t\t\t\ttrue\n\t\t```", makefile},
		{"> ```\n> all:\n> \tcc\t-o a  \n>\n> \t\ttrue\n> ```", makefile},
		{"    all:\n    \tcc\t-o a  \n\n    \t\ttrue", makefile},
		{"````bat\r\n\r\necho &amp; <br> ```\r\n\u00a0rem\r\n\r\n````", "\r\necho &amp; <br> ```\r\n\u00a0rem\r\n"},
	}
	b.eval(spyOnCopies)
	for _, c := range cases {
		s.exchange(b, "Code", c.markdown)
		b.eval(`window.copied = ""`)
		b.click(".answer:last-child .code button")
		b.until(`window.copied === %s`, c.code)
	}

	s.exchange(b, "Prose", "- [x] See setup.py at http://a.example/%41\n\n| a |\n|---|\n| `b | c` |")
	b.sees(".answer:last-child", "☑ See setup.py at http://a.example/%41", "b | c")
	b.counts(".answer:last-child a", 1)
}

func pageCopiesCodeWhileItStreams(b tab, s *stagedServer) {
	b.eval(spyOnCopies)
	b.say("Code")
	s.delta("content", "```python\nx = one")
	b.sees(".code", "one")
	mouse := b.pointAt(".code button")
	mouse("mousePressed", 1)
	more := strings.Repeat("\npass", 100)
	s.delta("content", more)
	b.sees(".code", "pass")
	mouse("mouseReleased", 1)
	b.until(`window.copied === %s`, "x = one"+more)

	b.eval(`(text => getSelection().setBaseAndExtent(text, 0, text, 5))(document.querySelector("pre code").firstChild)`)
	s.delta("content", "\nlast")
	b.sees(".code", "last")
	b.until(`String(getSelection()) === "x = o"`)
}

func pageOpensWhatTheReleaseStored(b tab, s *stagedServer) {
	stored := decode[map[string]string](b.t, must(os.ReadFile("testdata/page-storage-v1.json")))
	b.eval(`Object.assign(localStorage, %s)`, stored)
	b.do(chromedp.Reload())
	b.counts(".chats li", 2)
	b.counts(".notice", 0)
	b.press("Settings")
	b.until(`[...document.querySelectorAll("dialog [name]")].map(e => e.value).join() === "Be brief.,low,0.5,40,dark"`)
	b.do(chromedp.KeyEvent(kb.Escape))
	b.click(".chats li:last-child a")
	b.click("summary")
	b.sees(".transcript", "First", "Let me think.", "Alpha", "7 tokens", "Second", "Half an", "Stopped")
	b.click(".chats li:first-child a")
	b.sees(".transcript", "A long paste", "Prompt is too long")
	b.until(`Object.entries(%s).every(([key, text]) => localStorage[key] === text)`, stored)

	// The paste that made every later message fail is no longer sent.
	b.say("Hi")
	if body := string(<-s.requests); strings.Contains(body, "A long paste") || !strings.Contains(body, "Be brief.") {
		b.t.Errorf("the page sent %s", body)
	}
}
