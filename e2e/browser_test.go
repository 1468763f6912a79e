//go:build unix

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
)

// tab is a page in a headless Chromium.
type tab struct {
	t   *testing.T
	ctx context.Context
}

// newBrowser starts a browser that can reach only 127.0.0.1.
func newBrowser(t *testing.T) context.Context {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		unavailable(t, "%v", err)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1200, 800), chromedp.StartTimeout(patience),
		chromedp.NoInheritEnv, chromedp.Env("HOME="+workDir, "PATH="+os.Getenv("PATH")),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // Chromium does not start as root with one
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)
	ctx, cancel := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	tab{t, ctx}.do()
	return ctx
}

// newTab opens a tab that shares neither storage nor connections with the browser's others.
func newTab(browser context.Context, t *testing.T) tab {
	t.Helper()
	ctx, cancel := context.WithTimeout(browser, patience)
	t.Cleanup(cancel)
	return tab{t, ctx}.another(chromedp.WithNewBrowserContext())
}

// another opens a further tab of the same user's. An uncaught exception in its page fails the test.
func (b tab) another(options ...chromedp.ContextOption) tab {
	ctx, cancel := chromedp.NewContext(b.ctx, options...)
	console, drained := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(drained)
		for message, err := range console {
			if err != nil {
				return
			}
			if message.IsException() {
				b.t.Errorf("the page threw %s", message)
			}
		}
	}()
	b.t.Cleanup(func() {
		cancel()
		<-drained
	})
	return tab{b.t, ctx}
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func devTools[P, R any](b tab, command cdp.Command[P, R], params P) {
	b.t.Helper()
	if _, err := chromedp.Call(b.ctx, command, params); err != nil {
		b.t.Fatal(err)
	}
}

func (b tab) open(url string) {
	b.t.Helper()
	b.do(chromedp.Navigate(url))
}

func (b tab) click(selector string) {
	b.t.Helper()
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

// press clicks the button with this text or label.
func (b tab) press(name string) {
	b.t.Helper()
	b.do(chromedp.Click(fmt.Sprintf(`//button[normalize-space()=%q or @aria-label=%[1]q]`, name)))
}

// pointAt returns a function that works the mouse's button where an element now is. count numbers a double click's two.
func (b tab) pointAt(selector string) func(kind input.DispatchMouseEventType, count int64) {
	b.t.Helper()
	b.until(`document.querySelector(%s)`, selector)
	middle := b.eval(`(r => JSON.stringify([r.x + r.width / 2, r.y + r.height / 2]))(
		document.querySelector(%s).getBoundingClientRect())`, selector)
	place := decode[[2]float64](b.t, []byte(middle))
	return func(kind input.DispatchMouseEventType, count int64) {
		devTools(b, input.DispatchMouseEvent,
			input.DispatchMouseEventParams{Type: kind, X: place[0], Y: place[1], Button: "left", ClickCount: count})
	}
}

// doubleClick clicks twice at one place, and lets the page change in between.
func (b tab) doubleClick(selector string) {
	b.t.Helper()
	mouse := b.pointAt(selector)
	for count := range int64(2) {
		mouse("mousePressed", count+1)
		mouse("mouseReleased", count+1)
		b.eval(`new Promise(requestAnimationFrame)`)
	}
}

// paste puts text in the place of a field's.
func (b tab) paste(selector, text string) {
	b.t.Helper()
	b.until(`document.querySelector(%s)`, selector)
	b.eval(`(field => { field.focus(); field.select() })(document.querySelector(%s))`, selector)
	devTools(b, input.InsertText, input.InsertTextParams{Text: text})
}

func (b tab) fill(selector, keys string) {
	b.t.Helper()
	b.do(chromedp.SendKeys(chromedp.CSS(selector), keys))
}

// box is where messages are typed.
const box = ".composer textarea"

// holds waits for the box to hold exactly text.
func (b tab) holds(text string) {
	b.t.Helper()
	b.until(`document.querySelector(%s)?.value === %s`, box, text)
}

func (b tab) say(message string) {
	b.t.Helper()
	b.paste(box, message)
	b.enter()
}

// enter presses Enter as a keyboard does. kb.Enter types its line break even if the page has cancelled the key.
func (b tab) enter() {
	b.t.Helper()
	devTools(b, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "Enter", Text: "\r"})
}

// eval returns the value of a JavaScript expression as text. Its arguments are put in as JSON, for each %s.
func (b tab) eval(expression string, args ...any) string {
	b.t.Helper()
	quoted := make([]any, len(args))
	for i, arg := range args {
		quoted[i] = must(json.Marshal(arg))
	}
	script := "(async () => String(await (" + fmt.Sprintf(expression, quoted...) + ")))()"
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise))
	if err != nil {
		b.t.Fatalf("%s: %v", script, err)
	}
	return value
}

// until waits for a JavaScript expression to be true.
func (b tab) until(expression string, args ...any) {
	b.t.Helper()
	deadline := time.Now().Add(patience / 5)
	for b.eval("!!("+expression+")", args...) != "true" {
		if time.Now().After(deadline) {
			b.t.Fatalf("%s never held for %q; the page reads:\n%s", expression, args, b.eval("document.body.innerText"))
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// sees waits for each text to be shown in an element that selector matches.
func (b tab) sees(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.until("[...document.querySelectorAll(%s)].some(e => e.innerText.includes(%s))", selector, text)
	}
}

// lacks checks that the page does not show a text.
func (b tab) lacks(text string) {
	b.t.Helper()
	if page := b.eval("document.body.innerText"); strings.Contains(page, text) {
		b.t.Errorf("the page shows %q:\n%s", text, page)
	}
}

// counts waits for selector to match n elements.
func (b tab) counts(selector string, n int) {
	b.t.Helper()
	b.until("document.querySelectorAll(%s).length === %s", selector, n)
}
