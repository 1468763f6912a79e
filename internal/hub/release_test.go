package hub

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"strata/internal/files/gguf"
	"strata/internal/files/storage"
)

const (
	small, larger, coder = "qwen3.8-flash-next:q2_0", "qwen3.8-flash-next:iq3_s", "qwen3.8-flash-next-coder"
	tableContents        = "the table, which all share"
	draftContents        = "draft"
	draftPath            = "MTP/mtp-Qwen3.8-Flash-Next-shared-Q8_0.gguf"
)

func istaShard(quant string, number int) string {
	return fmt.Sprintf("%s/Qwen3.8-Flash-Next-GSQ-RCO-%[1]s-0000%d-of-00002.gguf", quant, number)
}

// hubWithReleases has small stand-ins at the pinned commits, and other files on the main branch.
func hubWithReleases(t *testing.T) *mockHub {
	t.Helper()
	h := newMockHub(t)
	for _, repo := range []string{istaRepo, coderRepo, unslothRepo} {
		h.publish(repo, map[string]string{istaShard("Q2_0", 1): "replaced"})
	}
	h.commits[istaCommit] = map[string]string{
		istaShard("Q2_0", 1): "small", istaShard("Q2_0", 2): tableContents,
		istaShard("IQ3_S", 1): "larger", istaShard("IQ3_S", 2): tableContents,
	}
	h.commits[coderCommit] = map[string]string{istaShard("IQ1_M", 1): "coder", istaShard("IQ1_M", 2): tableContents}
	h.commits[unslothCommit] = map[string]string{draftPath: draftContents}
	return h
}

func (h *mockHub) wantHeld(name string, bytes int, complete bool) {
	h.t.Helper()
	release, _ := Find(name)
	if got := h.resolver().held(release); got != (Holding{name, int64(bytes), complete}) {
		h.t.Errorf("got %+v, want %d bytes, complete: %v", got, bytes, complete)
	}
}

func (h *mockHub) wantFreed(name string, bytes int) {
	h.t.Helper()
	if foretold := h.resolver().freeable(name); foretold != int64(bytes) {
		h.t.Errorf("removing %s is said to free %d bytes; want %d", name, foretold, bytes)
	}
	if freed, err := h.resolver().remove(name); err != nil || freed != int64(bytes) {
		h.t.Errorf("removing %s freed %d bytes, %v; want %d", name, freed, err, bytes)
	}
}

func TestCatalogueNames(t *testing.T) {
	for _, release := range catalogue {
		if found, _ := Find(strings.ToUpper(release.Name)); found.weights != release.weights {
			t.Errorf("%s finds %+v", release.Name, found.weights)
		}
	}
	others := []string{flashNext, "qwen3.6-35b-a3b", "qwen3.8-flash-next-iq3_s"}
	for _, name := range slices.AppendSeq(slices.AppendSeq(others, maps.Keys(worth)), maps.Keys(published)) {
		if _, ok := Find(name); !ok {
			t.Errorf("%s is not in the catalogue", name)
		}
	}
	newMockHub(t).wantError("qwen3.8-flash-nxt:iq3_s", "did you mean qwen3.8-flash-next:iq3_s?")
	newMockHub(t).wantError("Qwen3.6-35B-A3B:Q4_K_M", `no quantisation "q4_k_m", only ud-q4_k_xl, ud-q6_k_xl, q8_0;`)
	newMockHub(t).wantError("smollm2-135m:q4_0", "one quantisation only")
}

func TestReleasesShareTheirTableAndDraft(t *testing.T) {
	h := hubWithReleases(t)
	m := h.wantModel(small, "small")
	h.wantDownloads(istaShard("Q2_0", 1), istaShard("Q2_0", 2), draftPath)
	if m.Name != small || read(t, m.Draft) != draftContents {
		t.Errorf("got %+v", m)
	}
	h.wantHeld(small, len("small"+tableContents+draftContents), true)
	h.wantHeld(larger, 0, false)
	h.wantModel(larger, "larger")
	other := h.wantModel(coder, "coder")
	h.wantDownloads(istaShard("IQ3_S", 1), istaShard("IQ1_M", 1))
	table := func(m Resolved) string { return strings.Replace(m.Path, "00001-of", "00002-of", 1) }
	if !storage.SameFile(table(m), table(other)) {
		t.Error("the table is stored twice")
	}
	must(t, Remember(h.stateDir, other))
	h.wantModel("", "coder")
	if requests, others := h.taken(), h.resolver().others(); len(requests) > 0 || len(others) > 0 {
		t.Errorf("%d requests for a pinned model that is here, and the other models %v", len(requests), others)
	}

	h.wantFreed(small, len("small"))
	h.wantFreed(larger, len("larger"))
	if read(t, table(other)) != tableContents || read(t, other.Draft) != draftContents || Last(h.stateDir) != coder {
		t.Error("removing two models damaged a third")
	}
	h.wantFreed(coder, len("coder"+tableContents+draftContents))
	wantFiles(t, filepath.Join(h.env["HF_HOME"], "hub"), 0)
	if last := Last(h.stateDir); last != "" {
		t.Errorf("%s is still the default", last)
	}
}

func TestOnlyPullInsistsOnTheDraftLayer(t *testing.T) {
	h := hubWithReleases(t)
	delete(h.commits, unslothCommit)
	if m := h.wantModel(small, "small"); m.Draft != "" {
		t.Errorf("got the draft %s", m.Draft)
	}
	h.wantTold("runs slower without its draft layer")
	h.tune = func(r *resolver) { r.pulling = true }
	h.wantError(small, "no such revision")
}

func TestRoomIsCheckedForAWholeRelease(t *testing.T) {
	h := hubWithReleases(t)
	h.claimed[draftPath] = 1e15
	h.wantError(small, "1.00 PB is needed")
	h.wantDownloads()
}

func TestUnfinishedDownloadsAreListedAndRemoved(t *testing.T) {
	h := hubWithReleases(t)
	h.commits[istaCommit][istaShard("Q2_0", 1)] = weights
	h.wantModel(larger, "larger")
	h.interceptDownloads(sendPart(0, 5, nil), send(403, ""))
	h.wantError(small, "403")
	h.wantHeld(small, 5+len(draftContents), false)
	h.wantFreed(small, 5)
	h.wantHeld(larger, len("larger"+tableContents+draftContents), true)
}

func TestARepositorysUnfinishedDownloadIsListed(t *testing.T) {
	h := newMockHub(t)
	h.publish(testRepo, map[string]string{"m-Q4_0-00001-of-00002.gguf": "one", "m-Q4_0-00002-of-00002.gguf": weights})
	h.interceptDownloads(send(200, "one"), sendPart(0, 5, nil), send(403, ""))
	h.wantError(testRepo, "403")
	got := h.resolver().others()
	if len(got) != 1 || got[0].Name != "org/repo:Q4_0" || got[0].Complete || len(h.resolver().usable()) > 0 {
		t.Fatalf("got %v", got)
	}
	h.wantFreed(got[0].Name, len("one")+5)
}

func TestAPeekReadsEachRangeOnce(t *testing.T) {
	h, model := newMockHub(t), modelFile(t)
	h.publish(testRepo, map[string]string{"m-Q4_0.gguf": model})
	m, err := h.resolver().peek(t.Context(), testRepo)
	must(t, err)
	for range 2 {
		files, err := gguf.Open(m.FS, m.Path)
		must(t, err)
		must(t, files.CheckIsModel())
		must(t, files.Close())
	}
	h.wantDownloads(fmt.Sprintf("m-Q4_0.gguf bytes=0-%d", len(model)-1))
	wantFiles(t, h.env["HF_HOME"], 0)
}

// Unsloth replaced these files, under the same names.
func TestEditionsOfAReleaseAreKeptApart(t *testing.T) {
	const older, newer = flashNext + ":ud-q4_k_xl", flashNext + ":ud-q4_k_xl-v3.1"
	h := hubWithReleases(t)
	h.commits[unslothV31Commit] = map[string]string{}
	for i := 1; i <= 4; i++ {
		name := fmt.Sprintf("UD-Q4_K_XL/Qwen3.8-Flash-Next-UD-Q4_K_XL-%05d-of-00004.gguf", i)
		h.commits[unslothCommit][name] = fmt.Sprint("old", i)
		h.commits[unslothV31Commit][name] = weights
		if i != 2 {
			h.commits[unslothV31Commit][name] = fmt.Sprint("new", i)
		}
	}
	h.wantModel(older, "old1")
	h.interceptDownloads(send(200, "new1"), sendPart(0, 5, nil), send(403, ""))
	h.wantError(newer, "403")
	h.wantHeld(older, 4*len("old1")+len(draftContents), true)
	h.wantFreed(older, 4*len("old1"))
	h.wantHeld(newer, len("new1")+5+len(draftContents), false)
	h.wantModel(newer, "new1")
	if worth[newer] <= worth[older] {
		t.Errorf("%s is recommended", older)
	}
}

func TestRemovingOtherModels(t *testing.T) {
	h := newMockHub(t)
	h.publish(testRepo, map[string]string{"m-Q8_0.gguf": "eight", "m-Q4_0.gguf": "four"})
	own := h.resolve("org/repo:q8_0").Path
	h.resolve("org/repo:q4_0")
	want := []Holding{{"org/repo:Q4_0", 4, true}, {"org/repo:Q8_0", 5, true}}
	if got := h.resolver().others(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for name, want := range map[string]string{
		testRepo:        "several of its models",
		"org/repo:q6_k": "no quantisation",
		"org/other":     "not on this PC",
		small:           "not on this PC",
		own:             "never files of your own",
		"smolm2-135m":   "did you mean smollm2-135m",
	} {
		if _, err := h.resolver().remove(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
	h.wantFreed("org/repo:q4_0", 4)
	h.wantFreed(testRepo, 5)
	if _, err := os.Stat(h.cachePath()); err == nil {
		t.Error("an empty repository was left in the cache")
	}
}

// hubWithLargeModel has a file of about ten pieces.
func hubWithLargeModel(t *testing.T) (*mockHub, string) {
	t.Helper()
	data := make([]byte, 10*minPiece+12345)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	h := newMockHub(t)
	h.publish(testRepo, map[string]string{weightsName: string(data)})
	return h, string(data)
}

// cutWriter breaks the connection after so many bytes.
type cutWriter struct {
	http.ResponseWriter
	left int
}

func (w *cutWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	w.left -= n
	if n < len(p) {
		return n, http.ErrAbortHandler
	}
	return n, err
}

func TestPiecesComeAtOnceAndSurviveFaults(t *testing.T) {
	h, data := hubWithLargeModel(t)
	var requests atomic.Int64
	h.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if !h.onCDN(r) {
			return false
		}
		n := requests.Add(1)
		eventually(t, func() bool { return requests.Load() >= connections })
		switch {
		case n%5 == 0 && n < 30:
			w.WriteHeader(http.StatusTooManyRequests)
		case n%2 == 0:
			http.ServeContent(&cutWriter{w, 300_000}, r, "", time.Time{}, strings.NewReader(data))
		default:
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(data))
		}
		return true
	})
	h.wantModel(testRepo, data)
}

func TestPiecesFromAServerWithoutRanges(t *testing.T) {
	h, data := hubWithLargeModel(t)
	h.interceptDownloads(slices.Repeat([]http.HandlerFunc{send(200, data)}, 2*connections)...)
	h.wantModel(testRepo, data)
}

func TestAFailedPieceLeavesAPrefix(t *testing.T) {
	h, data := hubWithLargeModel(t)
	h.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		refused := strings.HasPrefix(r.Header.Get("Range"), fmt.Sprintf("bytes=%d-", 3*minPiece))
		if refused {
			w.WriteHeader(http.StatusForbidden)
		}
		return refused
	})
	h.wantError(testRepo, "403")
	if kept := read(t, h.cachePath("blobs", sha256Of(data)+".incomplete")); kept != data[:3*minPiece] {
		t.Errorf("kept %d bytes, want the first three pieces", len(kept))
	}
	h.intercept(nil)
	h.wantModel(testRepo, data)
}
