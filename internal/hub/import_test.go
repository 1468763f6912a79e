package hub

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"strata/internal/files/gguf"
	"strata/internal/files/quant"
	"strata/internal/files/storage"
)

var checkpointNames = []string{
	"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors",
}

func tinyCheckpoint(t *testing.T) map[string]string {
	t.Helper()
	files := map[string]string{"README.md": "text", "onnx/model.safetensors": "", "consolidated.safetensors": ""}
	for _, name := range checkpointNames {
		files[name] = read(t, filepath.Join("../../testdata/llama-tiny", name))
	}
	return files
}

func wantImport(t *testing.T, m Resolved, name string, quantised bool) {
	t.Helper()
	imported, err := gguf.Open(storage.FS{}, m.Path)
	must(t, err)
	defer imported.Close()
	if typ := imported.Tensor("blk.0.ffn_up.weight").Type; m.Name != name || (typ == quant.Q8_0) != quantised {
		t.Errorf("got %s in %v, want %s", m.Name, typ, name)
	}
}

func TestImportsOnce(t *testing.T) {
	h := newMockHub(t)
	h.publish(testRepo, tinyCheckpoint(t))
	float := h.resolve(testRepo)
	wantImport(t, float, testRepo, false)
	wantImport(t, h.resolve("org/repo:q8_0"), "org/repo:Q8_0", true)
	h.wantDownloads(checkpointNames...)
	h.wantError("org/repo:Q4_K_M", "imported as it is, or as :Q8_0")

	// The import stands alone, so the checkpoint may be deleted.
	must(t, os.RemoveAll(h.cachePath()))
	must(t, os.WriteFile(float.Path, []byte("untouched"), 0o600))
	h.wantModel(testRepo, "untouched")
	h.wantDownloads()
	h.env["HF_HUB_OFFLINE"] = "1"
	h.wantModel(testRepo, "untouched")

	delete(h.env, "HF_HUB_OFFLINE")
	h.publish(testRepo, tinyCheckpoint(t))
	wantImport(t, h.resolve(testRepo), testRepo, false)
	wantFiles(t, filepath.Dir(float.Path), 1)
}

func TestImportsAnotherToolsDownloadOffline(t *testing.T) {
	h := newMockHub(t)
	h.env["HF_HUB_OFFLINE"] = "true"
	writeFiles(t, h.cachePath("snapshots", strings.Repeat("a", 40)), tinyCheckpoint(t))
	wantImport(t, h.resolve(testRepo), testRepo, false)
}

func TestUnknownArchitectureStopsBeforeTheWeights(t *testing.T) {
	h, files := newMockHub(t), tinyCheckpoint(t)
	files["config.json"] = `{"model_type": "mamba", "architectures": ["MambaForCausalLM"]}`
	h.publish(testRepo, files)
	h.wantError(testRepo, "amba")
	h.wantDownloads("config.json")
}

func TestSmallFilesAreChecked(t *testing.T) {
	h, files := newMockHub(t), tinyCheckpoint(t)
	h.publish(testRepo, files)
	h.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		damaged := strings.HasSuffix(r.URL.Path, "/config.json")
		if damaged {
			send(200, strings.ToUpper(files["config.json"]))(w, r)
		}
		return damaged
	})
	h.wantError(testRepo, "config.json: the download does not match the hub's checksum")
}

func TestImportsAFolder(t *testing.T) {
	h, files := newMockHub(t), tinyCheckpoint(t)
	dir := writeFiles(t, filepath.Join(t.TempDir(), "tiny"), files)
	m := h.resolve(dir + ":Q8_0")
	wantImport(t, m, "tiny:Q8_0", true)
	wantFiles(t, dir, len(files))
	must(t, Remember(h.stateDir, m))
	must(t, os.WriteFile(m.Path, []byte("untouched"), 0o600))
	h.wantModel("", "untouched")

	must(t, os.Chtimes(filepath.Join(dir, "model.safetensors"), time.Time{}, time.Unix(1e9, 0)))
	wantImport(t, h.resolve(""), "tiny:Q8_0", true)
	wantFiles(t, filepath.Dir(m.Path), 1)
}

func TestFailedImportLeavesOnlyItsLock(t *testing.T) {
	h, dir := newMockHub(t), writeFiles(t, t.TempDir(), tinyCheckpoint(t))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := h.resolver().resolve(ctx, dir); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
	must(t, os.Truncate(filepath.Join(dir, "model.safetensors"), 10000))
	h.wantError(dir, "model.safetensors")
	wantFiles(t, h.stateDir, 1)
}
