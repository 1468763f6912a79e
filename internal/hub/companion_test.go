package hub

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"strata/internal/contract"
	"strata/internal/engine/model/modeltest"
	"strata/internal/files/gguf"
	"strata/internal/files/gguf/gguftest"
)

// header makes a GGUF file with some keys, and a tensor of each name.
func header(t *testing.T, meta gguf.Metadata, names ...string) string {
	t.Helper()
	m := gguftest.New(t, meta)
	for _, name := range names {
		m.Tensors = append(m.Tensors, &gguftest.Tensor{Name: name, Shape: []int{8}, Data: make([]byte, 32)})
	}
	return string(m.Bytes())
}

func architecture(name string) gguf.Metadata { return gguf.Metadata{"general.architecture": name} }

// modelFile is larger than any companion, which so would be preferred if it were taken for a model.
func modelFile(t *testing.T) string {
	t.Helper()
	return header(t, architecture("qwen35"), "token_embd.weight", "blk.0.attn_norm.weight", "blk.1.nextn.enorm.weight")
}

// companions has a file of each kind, by what a message calls it.
func companions(t *testing.T) map[string]string {
	t.Helper()
	// EAGLE-3 maps its vocabulary with a tensor of type I64, which is number 27.
	const asF32, asI64 = "d2t\x01\x00\x00\x00\x08\x00\x00\x00\x00\x00\x00\x00\x00", "\x1b"
	eagle := bytes.Replace([]byte(header(t, architecture("eagle3"), "d2t", "blk.0.attn_q.weight")),
		[]byte(asF32), []byte(asF32[:len(asF32)-1]+asI64), 1)
	adapter := gguf.Metadata{"general.architecture": "qwen35", "general.type": "adapter"}
	return map[string]string{
		"a drafter":             header(t, architecture("dflash"), "blk.0.attn_q.weight"),
		"stored as":             string(eagle),
		"a model's draft layer": header(t, architecture("qwen35"), "token_embd.weight", "blk.1.nextn.enorm.weight"),
		"projector":             header(t, architecture("clip"), "v.blk.0.attn_q.weight"),
		"an adapter":            header(t, adapter, "blk.0.attn_q.weight.lora_a"),
		"an importance matrix":  header(t, gguf.Metadata{"general.type": "imatrix"}, "blk.0.attn_q.weight.counts"),
		"none of a model's":     header(t, architecture("qwen4exp"), "per_layer_token_embd.weight"),
		"":                      header(t, architecture("next-drafter"), "blk.0.attn_q.weight"),
	}
}

func TestEveryArchitectureIsKnownToRun(t *testing.T) {
	if !slices.Equal(architectures, modeltest.Architectures) {
		t.Errorf("got %v, want %v", architectures, modeltest.Architectures)
	}
}

func TestAModelIsToldFromItsCompanionsByItsHeader(t *testing.T) {
	model := modelFile(t)
	for kind, companion := range companions(t) {
		namings := [][2]string{
			{"X-Q8_0.gguf", "A-Q8_0.gguf"}, {"X-Q8_0.gguf", "dflash-X-Q8_0.gguf"}, {"X-Q8_0.gguf", "A-Q4_K_M.gguf"},
			{"mtp-X-Q8_0.gguf", "X-Q8_0.gguf"},
		}
		if kind != "a drafter" && kind != "" {
			namings = namings[:1] // all known kinds are treated alike
		}
		for _, names := range namings {
			files := map[string]string{names[0]: model, names[1]: companion}
			h, dir := newMockHub(t), writeFiles(t, t.TempDir(), files)
			h.publish(testRepo, files)
			for _, quant := range []string{"", ":q8_0"} {
				h.wantModel(dir+quant, model)
				h.wantModel(testRepo+quant, model)
				wantFiles(t, h.cachePath("snapshots"), 1)
				h.wantFreed(testRepo, len(model))
			}
			if t.Failed() {
				t.Fatalf("with %q as %s", kind, names[1])
			}
		}
	}
}

func TestACompanionIsRefusedAsAModel(t *testing.T) {
	for want, companion := range companions(t) {
		if want == "" {
			continue // the engine refuses an architecture
		}
		m := Resolved{Path: filepath.Join(writeFiles(t, t.TempDir(), map[string]string{"m": companion}), "m")}
		if _, _, err := m.Apply(t.Context(), contract.Settings{}, Options{}); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestACompanionIsFetchedAndRemovedByItsFileName(t *testing.T) {
	h, model, drafter := newMockHub(t), modelFile(t), companions(t)["a drafter"]
	h.publish(testRepo, map[string]string{"X-Q8_0.gguf": model, "dflash-X-Q8_0.gguf": drafter})
	h.wantModel("org/repo:dflash-X-Q8_0", drafter)
	h.wantModel(testRepo, model)
	if got, want := h.resolver().others(), (Holding{"org/repo:Q8_0", int64(len(model)), true}); len(got) != 1 ||
		got[0] != want {
		t.Errorf("got %v, want %v", got, want)
	}
	h.wantFreed(testRepo, len(model))
	h.wantFreed("org/repo:dflash-X-Q8_0", len(drafter))
}

func TestAModelsLayersMayBeInALaterShard(t *testing.T) {
	first := header(t, architecture("qwen4exp"))
	files := map[string]string{
		"X-00001-of-00002.gguf": first, "X-00002-of-00002.gguf": header(t, nil, "blk.0.attn_q.weight"),
		"A.gguf": companions(t)["projector"],
	}
	h := newMockHub(t)
	h.publish(testRepo, files)
	h.wantModel(testRepo, first)
	h.wantModel(writeFiles(t, t.TempDir(), files), first)
}

func TestADraftLayerIsFoundAmongOtherFiles(t *testing.T) {
	all := companions(t)
	dir := writeFiles(t, t.TempDir(), map[string]string{
		"a.gguf": modelFile(t), "b.gguf": all["a model's draft layer"], "mtp-c.gguf": all["a drafter"],
	})
	got, err := ResolveDraft(t.Context(), dir, gguftest.Open(t, filepath.Join(dir, "a.gguf")), Options{})
	if got != filepath.Join(dir, "b.gguf") || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
}
