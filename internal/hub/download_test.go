package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const (
	weightsName = "m-Q8_0.gguf"
	weights     = "0123456789abcdefghij"
)

func hubWithModel(t *testing.T) *mockHub {
	t.Helper()
	h := newMockHub(t)
	h.publish(testRepo, map[string]string{weightsName: weights})
	return h
}

// sendPart starts a correct answer from byte from, and breaks the connection before byte to.
func sendPart(from, to int, then func(*http.Request)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(weights)-from))
		if from > 0 {
			w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, len(weights)-1, len(weights)))
			w.WriteHeader(http.StatusPartialContent)
		}
		_, _ = io.WriteString(w, weights[from:to])
		_ = http.NewResponseController(w).Flush()
		if then != nil {
			then(r)
		}
	}
}

func send(status int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func hang(r *http.Request) { <-r.Context().Done() }

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	for start := time.Now(); !condition(); time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Error("waited in vain")
			return
		}
	}
}

func TestCacheLayout(t *testing.T) {
	for _, mirror := range []bool{false, true} {
		h := newMockHub(t)
		h.mirror = mirror
		commit := h.publish(testRepo, map[string]string{
			"README.md": "text", "m-Q8_0.gguf": "other",
			"IQ2_XS/m #1-IQ2_XS-00001-of-00002.gguf": "abc", "IQ2_XS/m #1-IQ2_XS-00002-of-00002.gguf": "",
		})
		m := h.wantModel("org/repo:iq2_xs", "abc")
		h.wantDownloads("IQ2_XS/m #1-IQ2_XS-00001-of-00002.gguf")
		want := h.cachePath("snapshots", commit, "IQ2_XS/m #1-IQ2_XS-00001-of-00002.gguf")
		if m.Path != want || m.Name != "org/repo:IQ2_XS" {
			t.Errorf("got %+v, want %s", m, want)
		}
		if ref := read(t, h.cachePath("refs/main")); ref != commit {
			t.Errorf("refs/main holds %q", ref)
		}
		wantFiles(t, h.cachePath("snapshots"), 2)
		// The SHA-256 of "abc", from FIPS 180.
		const abc = "../../../blobs/ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
		if target, err := os.Readlink(m.Path); target != abc && runtime.GOOS != "windows" {
			t.Errorf("the link leads to %q, %v", target, err)
		}
	}
}

func TestWithoutSymbolicLinks(t *testing.T) {
	for fresh, blobsLeft := range map[bool]int{true: 0, false: 1} {
		cache := environment{cacheDir: t.TempDir()}.cache(testRepo)
		f := file{"a/m.gguf", 4, "id"}
		cache.symlink = func(string, string) error { return os.ErrPermission }
		cache.hardLink = cache.symlink
		writeFiles(t, cache.dir, map[string]string{"blobs/id": "data"})
		must(t, cache.link("commit", f, fresh))
		if got := read(t, filepath.Join(cache.dir, "snapshots/commit/a/m.gguf")); got != "data" {
			t.Errorf("the snapshot holds %q", got)
		}
		wantFiles(t, filepath.Join(cache.dir, "blobs"), blobsLeft)
	}
}

func TestRecoversWithinOneRun(t *testing.T) {
	var byteByByte []http.HandlerFunc
	everyOffset := []string{""}
	for i := range len(weights) - 1 {
		byteByByte = append(byteByByte, sendPart(i, i+1, nil))
		everyOffset = append(everyOffset, fmt.Sprintf(" bytes=%d-", i+1))
	}
	for name, c := range map[string]struct {
		answers []http.HandlerFunc
		ranges  []string
	}{
		"dropped": {
			[]http.HandlerFunc{sendPart(0, 5, nil), sendPart(5, 12, nil)},
			[]string{"", " bytes=5-", " bytes=12-"},
		},
		"dropped after every byte": {byteByByte, everyOffset},

		"Range ignored": {[]http.HandlerFunc{sendPart(0, 5, nil), send(200, weights)}, []string{"", " bytes=5-"}},
		"busy":          {[]http.HandlerFunc{send(503, ""), send(429, "")}, []string{"", "", ""}},
	} {
		t.Run(name, func(t *testing.T) {
			h := hubWithModel(t)
			h.interceptDownloads(c.answers...)
			h.wantModel(testRepo, weights)
			var want []string
			for _, r := range c.ranges {
				want = append(want, weightsName+r)
			}
			h.wantDownloads(want...)
		})
	}
}

func TestRecoversFromSilence(t *testing.T) {
	noHeader := func(_ http.ResponseWriter, r *http.Request) { hang(r) }
	for _, silent := range []http.HandlerFunc{sendPart(0, 5, hang), noHeader} {
		h := hubWithModel(t)
		h.tune = func(r *resolver) { r.client.env.stall = 500 * time.Millisecond }
		h.interceptDownloads(silent)
		h.wantModel(testRepo, weights)
		h.wantTold("nothing arrived for 500ms")
	}
}

func TestGivesUpAndResumesLater(t *testing.T) {
	h := hubWithModel(t)
	h.interceptDownloads(slices.Repeat([]http.HandlerFunc{sendPart(0, 5, nil)}, 100)...)
	h.wantError(testRepo, "m-Q8_0.gguf: the connection was lost: unexpected EOF; the same command resumes")
	wantFiles(t, h.cachePath("snapshots"), 0)
	h.taken()
	h.intercept(nil)
	h.wantModel(testRepo, weights)
	h.wantDownloads(weightsName + " bytes=5-")
}

func TestCancellingKeepsWhatArrived(t *testing.T) {
	h := hubWithModel(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	h.interceptDownloads(sendPart(0, 5, func(r *http.Request) {
		eventually(t, func() bool { return sizeOf(h.cachePath("blobs", sha256Of(weights)+".incomplete")) == 5 })
		cancel()
		hang(r)
	}))
	if _, err := h.resolver().resolve(ctx, testRepo); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	h.wantModel(testRepo, weights)
	h.wantDownloads(weightsName, weightsName+" bytes=5-")
}

func TestLeftoversOfAnEarlierDownload(t *testing.T) {
	for leftover, downloads := range map[string][]string{
		weights:          nil,
		"wrong":          {weightsName + " bytes=5-", weightsName},
		weights + "more": {weightsName},
	} {
		h := hubWithModel(t)
		writeFiles(t, h.cachePath("blobs"), map[string]string{sha256Of(weights) + ".incomplete": leftover})
		h.wantModel(testRepo, weights)
		h.wantDownloads(downloads...)
	}
}

func TestCutOffCopyIsFetchedAgain(t *testing.T) {
	h := hubWithModel(t)
	must(t, os.Truncate(h.resolve(testRepo).Path, 3))
	h.wantModel(testRepo, weights)
}

func TestBadDownloadsLeaveNothing(t *testing.T) {
	for want, answer := range map[string]http.HandlerFunc{
		"does not match the hub's checksum":     send(200, strings.ToUpper(weights)),
		"sends 13 bytes for a file of 20":       send(200, "<html></html>"),
		`sends the range "bytes 5-19/20"`:       sendPart(5, 20, nil),
		"gated: accept its terms":               send(401, "", "X-Error-Code", "GatedRepo"),
		"403 Forbidden: not on our list, sorry": send(403, "not on our list,\nsorry\n"),
	} {
		h := hubWithModel(t)
		h.interceptDownloads(answer)
		h.wantError(testRepo, want)
		wantFiles(t, h.cachePath(), 0)
	}
}

func TestSecondDownloaderWaitsForTheFirst(t *testing.T) {
	h := hubWithModel(t)
	h.interceptDownloads(func(w http.ResponseWriter, r *http.Request) {
		eventually(t, func() bool { return h.told("waiting for another process") })
		send(200, weights)(w, r)
	})
	var both sync.WaitGroup
	for range 2 {
		both.Go(func() { h.wantModel(testRepo, weights) })
	}
	both.Wait()
	h.wantDownloads(weightsName)
}

func TestTokenGoesToTheHubAlone(t *testing.T) {
	for variable, want := range map[string]string{"": "Bearer stored", "given": "Bearer given"} {
		h := hubWithModel(t)
		writeFiles(t, h.env["HF_HOME"], map[string]string{"token": "stored\n"})
		h.env["HF_TOKEN"] = variable
		h.wantModel(testRepo, weights)
		var got []string
		for _, r := range h.taken() {
			got = append(got, r.Header.Get("Authorization"))
		}
		if !slices.Equal(got, []string{want, want, ""}) { // the listing, the file, its redirect
			t.Errorf("sent %q", got)
		}
	}
}

func TestFullDisk(t *testing.T) {
	h := hubWithModel(t)
	h.claimed[weightsName] = 1e15
	h.wantError(testRepo, "1.00 PB is needed")
	h.wantDownloads()

	full := syscall.ENOSPC
	if runtime.GOOS == "windows" {
		full = 112 // ERROR_DISK_FULL
	}
	err := explainFullDisk(&os.PathError{Op: "write", Path: "blob", Err: full}, "cache", "HF_HUB_CACHE")
	if !strings.Contains(err.Error(), "the disk that holds cache is full") {
		t.Error(err)
	}
}
