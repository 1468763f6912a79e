//go:build unix

package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

func pageStreamsAnAnswer(b tab, s *stagedServer) {
	b.until(`document.activeElement.matches("textarea")`)
	b.do(chromedp.KeyEvent("Sort it"))
	b.enter()
	<-s.requests
	s.events <- `{"choices": [{"delta": {}}], ` +
		`"progress": {"stage": "reading the prompt", "done": 2310, "tokens": 8069, "left_s": 160}}`
	b.sees(".answer", "Reading the prompt: 2,310 of 8,069 tokens, about 2 min 40 s left")

	s.delta("reasoning_content", "Let me think.")
	b.sees("summary", "Thinking")
	b.counts("progress", 0)
	b.until(`!document.body.innerText.includes("Let me think.")`)
	b.click("summary")
	b.sees("details", "Let me think.")

	s.delta("content", "Use **this**:\n\n| a |\n|--:|\n| 1<br>2 |\n\n3. three\n\n```python\nif a < b:")
	b.sees(".answer strong", "this")
	b.counts(`td[align=right] br, ol[start="3"]`, 2)
	b.sees(".code .hljs-keyword", "if")
	s.finish("\n    pass\n```")
	b.sees(".unseen[role=status]", "Use **this**")
	b.eval(`navigator.clipboard.writeText = async text => window.copied = text`)
	b.press("Copy the code")
	b.until(`window.copied === %s`, "if a < b:\n    pass")

	// Over plain HTTP from another machine there is no navigator.clipboard.
	b.eval(`delete Navigator.prototype.clipboard`)
	b.eval(`addEventListener("copy", e => window.copied = e.clipboardData.getData("text/plain"))`)
	b.press("Copy the answer")
	b.until(`window.copied.startsWith("Use **this**")`)
}

func pageStopsFailsAndRetries(b tab, s *stagedServer) {
	b.press("Settings")
	b.fill("[name=system]", "Be brief."+kb.Tab+"Off"+kb.Tab+"0.5"+kb.Tab+kb.Escape)
	b.say("One")
	s.delta("content", "Half an")
	b.sees(".answer", "Half an")
	b.do(chromedp.KeyEvent(kb.Escape))
	<-s.hangUps
	b.sees(".answer", "Half an", "Stopped")

	b.say("Two")
	s.events <- `{"error": {"message": "the drive failed"}}`
	b.sees(".failure", "The drive failed")
	<-s.hangUps
	b.press("Retry")
	s.delta("content", "Cut")
	s.events <- ""
	b.sees(".answer", "Cut", "connection to the server was lost")

	<-s.requests
	want := decode[any](b.t, []byte(`{"model": "strata", "stream": true, "stream_options": {"include_usage": true},
		"reasoning_effort": "none", "temperature": 0.5, "messages": [{"role": "system", "content": "Be brief."},
		{"role": "user", "content": "One"}, {"role": "assistant", "content": "Half an"},
		{"role": "user", "content": "Two"}]}`))
	for range 2 {
		if got := <-s.requests; !reflect.DeepEqual(decode[any](b.t, got), want) {
			b.t.Errorf("the page sent %s", got)
		}
	}
}

// The sanitiser and the content policy are each tested without the other.
func pageKeepsModelOutputAsText(b tab, s *stagedServer) {
	outside := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		b.t.Errorf("the page fetched %s", r.URL)
	}))
	defer outside.Close()

	b.eval(`new Promise(failed => Object.assign(new Image(), {onerror: failed, src: %s}))`, outside.URL+"/policy.png")
	b.eval(`fetch(%s).catch(() => {})`, outside.URL+"/policy")
	b.until(`(() => { try { document.body.innerHTML = "<b>" } catch { return true } })()`)

	devTools(b, page.SetBypassCSP, page.SetBypassCSPParams{Enabled: true})
	b.do(chromedp.Reload())
	hostile := strings.ReplaceAll(string(must(os.ReadFile("testdata/hostile.md"))), "OUTSIDE", outside.URL)
	b.say("<img src=x onerror=window.ran=1>")
	s.delta("reasoning_content", hostile)
	b.click("summary")
	s.finish(hostile)
	b.counts("[aria-busy=false]", 1)
	b.sees(".answer > .markdown", "<script>window.ran = 1</script>", "Image: inline", "The end.")
	b.sees(".reasoning", "The end.")
	b.counts(".question *, .markdown :is(img, script, style, link, meta, base, iframe, form, input, video, math, "+
		"svg:not(.icon), [style], [id])", 0)
	b.until(`[...document.querySelectorAll(".markdown *")]
		.every(e => e.getAttributeNames().every(name => !name.startsWith("on")))`)
	b.until(`[...document.querySelectorAll(".markdown [href]")]
		.every(a => a.href.startsWith(%s) && a.rel.includes("noreferrer"))`, outside.URL)
	b.click(".markdown a:not([href])")
	b.until(`window.ran === undefined`)

	s.exchange(b, "Deeper", strings.Repeat(">", 20000)+" the bottom")
	b.sees(".answer", "the bottom")
}

// backup presses Download, and returns the file.
func (b tab) backup() string {
	b.t.Helper()
	dir := b.t.TempDir()
	params := browser.SetDownloadBehaviorParams{
		Behavior: "allow", DownloadPath: dir, BrowserContextID: chromedp.FromContext(b.ctx).BrowserContextID,
	}
	must(chromedp.CallBrowser(b.ctx, browser.SetDownloadBehavior, params))
	b.do(chromedp.Click(`//button[starts-with(normalize-space(), "Download")]`))
	for ; b.ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		if data, _ := os.ReadFile(filepath.Join(dir, "strata-chats.json")); len(data) > 0 {
			return string(data)
		}
	}
	b.t.Fatal("nothing was downloaded")
	return ""
}

func pageKeepsHistory(b tab, s *stagedServer) {
	s.exchange(b, "First", "Alpha")
	b.click(".chats .button")
	b.counts(".welcome", 1)
	b.say("Second")
	s.delta("content", "Beta")
	b.sees(".answer", "Beta")
	b.do(chromedp.Reload())
	<-s.hangUps
	b.sees(".answer", "Beta", "Stopped when the page was closed or reloaded")
	b.counts(".failure", 0)

	other := b.another()
	other.open(s.url)
	other.press("Delete “First”")
	b.counts(".chats li", 1)
	other.press("Undo")
	other.click(".chats li:last-child a")
	other.sees(".answer", "Alpha")
	b.counts(".chats li", 2)
}

func pageReportsDamagedAndFullStorage(b tab, s *stagedServer) {
	s.exchange(b, "Sound", "Alpha")
	damaged := map[string]string{
		"strata.chat.cut":   `{"version": 1, "data": {"messages": [{"content": "Gamma`,
		"strata.chat.shape": `{"version": 1, "data": {"updated": 1, "messages": ["Delta"]}}`,
		"strata.chat.newer": `{"version": 2, "data": {"updated": 1, ` +
			`"messages": [{"role": "user", "content": "Epsilon"}]}}`,
	}
	b.eval(`Object.assign(localStorage, %s)`, damaged)
	b.do(chromedp.Reload())
	b.sees("[role=alert]", "3 saved records are damaged")
	b.counts(".chats li", 1)

	b.eval(`(() => {
		for (let size = 1 << 23; size; size >>= 1) try { localStorage[size] = "x".repeat(size) } catch {}
	})()`)
	s.exchange(b, "Too much", "Zeta")
	b.sees("[role=alert]", "not saved")
	backup := b.backup()
	for _, text := range []string{"Alpha", "Gamma", "Delta", "Epsilon", "Zeta"} {
		if !strings.Contains(backup, text) {
			b.t.Errorf("the backup lacks %s: %s", text, backup)
		}
	}

	b.eval(`delete localStorage[1 << 22]`)
	s.exchange(b, "Room again", "Eta")
	b.counts("[role=alert]", 1)
	b.do(chromedp.Reload())
	b.sees(".transcript", "Alpha", "Zeta", "Eta")
	b.until(`Object.entries(%s).every(([key, text]) => localStorage[key] === text)`, damaged)
}
