package hub

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"strata/internal/engine/model/modeltest"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/hub/convert/converttest"
)

func TestResolveDraft(t *testing.T) {
	f, h := modeltest.Load(t, "qwen4exp"), newMockHub(t)
	model, rt := gguftest.Open(t, f.Path), converttest.UpstreamDraft(t, gguftest.Load(t, f.DraftPath))
	resolve := func(path string) (string, error) {
		h.output.Reset()
		return ResolveDraft(t.Context(), path, model, Options{StateDir: h.stateDir, Progress: h})
	}
	first, err := resolve(rt)
	must(t, err)
	h.wantTold("importing " + rt)

	alone := writeFiles(t, t.TempDir(), map[string]string{"mtp.gguf": "", "README": ""})
	for path, want := range map[string]string{
		rt:               first,
		filepath.Dir(rt): first,
		f.DraftPath:      f.DraftPath,
		alone:            filepath.Join(alone, "mtp.gguf"),
	} {
		if got, err := resolve(path); got != want || err != nil || h.told("importing") {
			t.Errorf("%s gave %s, %v after %q; want %s at once", path, got, err, &h.output, want)
		}
	}

	must(t, os.Chtimes(filepath.Join(rt, "dense.bin"), time.Time{}, time.Unix(1e9, 0)))
	if second, err := resolve(rt); err != nil || second == first || isFile(first) {
		t.Errorf("a changed folder gave %s, %v; want a new file in place of %s", second, err, first)
	}

	must(t, os.Remove(filepath.Join(rt, "experts.bin")))
	for path, want := range map[string]string{
		rt:          "experts.bin is missing",
		t.TempDir(): "holds 0 GGUF files",
		rt + "x":    "no such file or folder",
	} {
		if _, err := resolve(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}
