//go:build unix

package e2e

import (
	"fmt"
	"os"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// reportBusy has the server report a GPU and a slow drive at work, with totals that grow from poll to poll.
func (s *stagedServer) reportBusy() {
	status := string(must(os.ReadFile("testdata/busy-status.json")))
	var polls atomic.Int64
	s.status.Store(new(func() string {
		n := polls.Add(1)
		return fmt.Sprintf(`{"tokens": {"generated": %d}, "experts": {"vram_hits": %d, "vram_misses": %d},
			"table": {"reads": %d, "bytes": 30064771072, "bytes_in_ram": 2147483648}, %s`,
			40*n, 300*n, 100*n, 430*n, status[1:])
	}))
}

func pageMonitor(b tab, s *stagedServer) {
	s.reportBusy()
	b.click(`a[href="#monitor"]`)
	b.sees(".prompt", "25%", "About 2 min 40 s left")
	b.sees(".hits .figure", "75%")
	b.sees(".decode", "60% of drafts accepted")
	b.sees(".reads", "2.0 GiB of the 28.0 GiB n-gram table")
	// Rates depend on the browser's clock, but their ratio does not.
	b.until(`(rate => Math.abs(rate(".reads") / rate(".decode") - 430 / 40) < 0.2)(
		card => document.querySelector(card + " strong").innerText.replace(",", ""))`)
	b.sees(".work", "2,000 of 8,000 tokens", "From the drive: 40,000 of 128,000 rows", "Waiting in the queue",
		"Copying the n-gram table: 1,000 of 5,000 rows")
	b.sees(".plan", "VRAM\n11.0 GiB", "RAM\n34.0 GiB", "Drive\n28.0 GiB", "Experts\t6.0 GiB\t32.0 GiB\t–")
	b.sees(`[aria-label="Recent requests"] tbody tr:first-child`, "Error 400")
	b.sees(`[aria-label="Recent requests"] tbody tr:last-child`, "Done\t9,120\t8,192\t310\t1.50 s\t619\t41.2")
	b.until(`[...document.querySelectorAll("canvas")].filter(c => {
		const pixels = c.getContext("2d").getImageData(0, 0, c.width, c.height).data;
		return pixels.some((red, i) => (i & 3) === 0 && pixels[i + 3] > 200 && Math.abs(red - pixels[i + 2]) > 50);
	}).length === 4`)

	s.report(`{"status": "loading", "model": {"loaded_bytes": 1073741824, "weight_bytes": 4294967296}}`)
	b.sees(".notice", "The model is loading", "1.0 GiB of 4.0 GiB")
	s.report(`{"status": "loading", "engine": {"restarts": 1}, "plan": null}`)
	b.sees(".notice", "The engine is restarting")
	s.report(`{"status": "draining"}`)
	b.sees(".notice", "finishing its requests")
	s.report(`<html>Bad Gateway</html>`)
	b.sees(".notice", "not answering")
	s.reportBusy()
	b.counts(".notice", 0)
}

func pageListsRefusals(b tab, s *stagedServer) {
	b.open(s.program.url + "#monitor")
	b.eval(`fetch("v1/chat/completions", {method: "POST", body: %s})`,
		`{"messages": [{"role": "<b>me</b>", "content": "Hi"}]}`)
	b.sees(`[aria-label="Recent requests"] tbody tr`, "/v1/chat/completions", "Error 400", "<b>me</b>")
}

func pageKeepsAllWithinReachOnAPhone(b tab, s *stagedServer) {
	s.reportBusy()
	s.exchange(b, "First", "Alpha")
	b.do(chromedp.EmulateViewport(360, 640, chromedp.EmulateMobile))
	b.t.Run("Undo", func(t *testing.T) {
		b := tab{t, b.ctx}
		b.press("Chats")
		b.click("dialog li button")
		b.counts("dialog li", 0)
		b.click(".notice button")
		b.counts("dialog li", 1)
	})
	b.open(s.url + "?#monitor")
	b.sees(`[aria-label="Recent requests"]`, "41.2")
	b.until(`[...document.querySelectorAll(%s)].every(cell => cell.getBoundingClientRect().right <= 360)`,
		`[aria-label="Recent requests"] td`)
}

func pageOnAPhoneAndInTheDark(b tab, s *stagedServer) {
	s.reportBusy()
	s.exchange(b, "Wide", fmt.Sprintf("%0200d\n\n```\n%0200[1]d\n```\n\n|%0200[1]d|\n|-|", 0))
	b.do(chromedp.EmulateViewport(320, 640, chromedp.EmulateMobile))
	const fits = `[...document.querySelectorAll("html, .bar, .transcript, .monitor")].every(e => e.scrollWidth <= 320)`
	b.until(fits)
	b.click(`a[href="#monitor"]`)
	b.counts(".plan", 1)
	b.until(fits)
	b.press("Chats")
	b.click("dialog li a")
	b.counts("dialog", 0)
	b.sees(".question", "Wide")

	const light = `getComputedStyle(document.body).backgroundColor === "rgb(255, 255, 255)"`
	b.until(light)
	dark := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: "dark"}}
	devTools(b, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: dark})
	b.until("!(" + light + ")")
	b.press("Settings")
	b.fill("[name=theme]", "Light"+kb.Escape)
	b.do(chromedp.Reload())
	b.until(light)
}
