//go:build unix

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
)

// tab is a page in a headless Chromium with a profile of its own.
type tab struct {
	t   *testing.T
	ctx context.Context
}

// newTab starts a browser that can reach only 127.0.0.1. An uncaught exception in its page fails the test.
func newTab(t *testing.T) tab {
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
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	return tab{t, ctx}.another()
}

// another opens a further tab in the same browser.
func (b tab) another() tab {
	ctx, cancel := chromedp.NewContext(b.ctx)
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

func (b tab) fill(selector, keys string) {
	b.t.Helper()
	b.do(chromedp.SendKeys(chromedp.CSS(selector), keys))
}

func (b tab) say(message string) {
	b.t.Helper()
	b.fill(".composer textarea", message)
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

// counts waits for selector to match n elements.
func (b tab) counts(selector string, n int) {
	b.t.Helper()
	b.until("document.querySelectorAll(%s).length === %s", selector, n)
}
