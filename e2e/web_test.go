//go:build unix

package e2e

import (
	"os/exec"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// TestPage runs all the page's tests in one browser.
func TestPage(t *testing.T) {
	// Each test has its own patience, and the program must outlast them all.
	bounded := strata(t, "serve", "--model", fixture, "--max-context", "1024")
	cmd := exec.CommandContext(t.Context(), bounded.Path, bounded.Args[1:]...)
	cmd.Env = bounded.Env
	program, ok := tryServe(t, cmd)
	if !ok {
		t.Fatal("the server did not start")
	}
	browser := newBrowser(t)
	for name, test := range map[string]func(tab, *stagedServer){
		"StreamsAnAnswer":                 pageStreamsAnAnswer,
		"StopsFailsAndRetries":            pageStopsFailsAndRetries,
		"KeepsModelOutputAsText":          pageKeepsModelOutputAsText,
		"KeepsHistory":                    pageKeepsHistory,
		"ReportsDamagedAndFullStorage":    pageReportsDamagedAndFullStorage,
		"Monitor":                         pageMonitor,
		"ListsRefusals":                   pageListsRefusals,
		"KeepsAllWithinReachOnAPhone":     pageKeepsAllWithinReachOnAPhone,
		"OnAPhoneAndInTheDark":            pageOnAPhoneAndInTheDark,
		"ChatsWithATrainedModel":          pageChatsWithATrainedModel,
		"OutlivesTheServer":               pageOutlivesTheServer,
		"KeepsAnAnswerThroughRetries":     pageKeepsAnAnswerThroughRetries,
		"KeepsUnsentText":                 pageKeepsUnsentText,
		"KeepsAQuestionThatIsEdited":      pageKeepsAQuestionThatIsEdited,
		"SendsOnceForADoubleClick":        pageSendsOnceForADoubleClick,
		"DeletesOnceForADoubleClick":      pageDeletesOnceForADoubleClick,
		"CopiesCodeExactly":               pageCopiesCodeExactly,
		"CopiesCodeWhileItStreams":        pageCopiesCodeWhileItStreams,
		"OpensWhatTheReleaseStored":       pageOpensWhatTheReleaseStored,
		"AdvisesOnAFullContext":           pageAdvisesOnAFullContext,
		"TellsTheContextsEndFromTheLimit": pageTellsTheContextsEndFromTheLimit,
		"FollowsAnAnswerInAnotherTab":     pageFollowsAnAnswerInAnotherTab,
		"YieldsAChatThatHasGoneOn":        pageYieldsAChatThatHasGoneOn,
		"LeavesAConnectionForTheStatus":   pageLeavesAConnectionForTheStatus,
		"StopsOnEscapeFromAnywhere":       pageStopsOnEscapeFromAnywhere,
		"ChecksNumbersAtTheirField":       pageChecksNumbersAtTheirField,
		"UnloadsAndSwitches":              pageUnloadsAndSwitches,
		"ShowsALoadsProgress":             pageShowsALoadsProgress,
		"TakesPicturesThreeWays":          pageTakesPicturesThreeWays,
		"KeepsPictures":                   pageKeepsPictures,
		"TurnsAwayOtherFiles":             pageTurnsAwayOtherFiles,
		"ShrinksALargePicture":            pageShrinksALargePicture,
		"KeepsPicturesThatStorageRefuses": pageKeepsPicturesThatStorageRefuses,
		"ShowsAPictureToTheModel":         pageShowsAPictureToTheModel,
		"MovesOnFromTooManyPictures":      pageMovesOnFromTooManyPictures,
	} {
		t.Run(name, func(t *testing.T) {
			b := newTab(browser, t)
			test(b, stagePage(b, program))
		})
	}
}

func pageChatsWithATrainedModel(b tab, _ *stagedServer) {
	s := serveTrained(b.t)
	b.open(s.url)
	b.fill("[name=key]", "wrong"+kb.Enter)
	b.sees("[role=alert]", "did not accept")
	b.eval(`document.querySelector("[name=key]").select()`)
	b.do(chromedp.KeyEvent(apiKey + kb.Enter))
	b.sees(".server", "SmolLM2", "Ready")

	b.press("Settings")
	b.fill("[name=temperature]", "0"+kb.Tab+"40"+kb.Tab+kb.Escape)
	b.say("What is the capital of France?")
	b.sees(".answer", "Paris", "tokens")

	b.do(chromedp.Reload())
	b.sees(".answer", "Paris")
	b.click(`a[href="#monitor"]`)
	b.sees(".facts", "cpu")
	b.sees(`[aria-label="Memory plan"]`, "MiB")
	b.sees(`[aria-label="Recent requests"]`, "Done")
	b.counts("canvas", 4)
	b.until(`performance.getEntriesByType("resource").every(r => r.name.startsWith(location.origin))`)
	b.until(`!JSON.stringify(localStorage).includes(%s)`, apiKey)
}

func pageOutlivesTheServer(b tab, _ *stagedServer) {
	s := serve(b.t, "--model", fixture)
	b.open(s.url)
	b.press("Settings")
	b.fill("[name=maxTokens]", "5"+kb.Tab+kb.Escape)
	b.say("Hello")
	b.sees(".answer", "Reasoning", "Cut off at the token limit · 5 tokens")

	if err := s.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		b.t.Fatal(err)
	}
	s.wait()
	b.sees("[role=alert]", "The server is not answering")
	b.say("Still there?")
	b.sees(".failure", "connection to the server was lost")
	b.counts(".question", 2)
	b.press("Edit the question")
	b.counts(".question", 1)
	b.until(`document.activeElement.value === "Still there?"`)
}
