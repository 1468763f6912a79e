package convert

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"strata/internal/files/gguf"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
	"strata/internal/files/storage"
	"strata/internal/hub/convert/converttest"
)

// draftFixture returns the keys of the tiny qwen4exp, and its draft layer.
func draftFixture(t *testing.T) (gguf.Metadata, *gguftest.Model) {
	t.Helper()
	layer := gguftest.Load(t, fixture("qwen4exp", "mtp-qwen4exp-tiny.gguf"))
	layer.Remove("token_embd.weight")
	layer.Remove("output.weight")
	return gguftest.Open(t, fixture("qwen4exp", "qwen4exp-tiny-00001-of-00002.gguf")).Meta, layer
}

func importedDraft(t *testing.T, dir string, model gguf.Metadata) *gguftest.Model {
	t.Helper()
	var out bytes.Buffer
	path := filepath.Join(t.TempDir(), "draft.gguf")
	if err := ImportUpstreamDraft(t.Context(), storage.FS{}, dir, model, &out, nil); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, out.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	return gguftest.Load(t, path)
}

func TestUpstreamDraftKeepsEveryValue(t *testing.T) {
	model, want := draftFixture(t)
	got := importedDraft(t, converttest.UpstreamDraft(t, want), model)
	checkTensors(t, got, want)
	for key, value := range want.Meta {
		if strings.HasPrefix(key, "qwen4exp.") {
			checkKeys(t, got.Meta, map[string]any{key: value})
		}
	}
}

// The real layer's rows are whole blocks, and the Coder release has fewer experts than its draft layer.
func TestUpstreamExpertsStayQ2_0(t *testing.T) {
	const width, inner, experts = 192, 128, 5
	model, want := draftFixture(t)
	model["qwen4exp.expert_feed_forward_length"] = uint32(inner)
	model["qwen4exp.expert_count"] = uint32(3)
	rng := rand.New(rand.NewPCG(1, 2))
	shapes := map[string][]int{
		"gate_inp":  {width, experts},
		"gate_exps": {width, inner, experts},
		"up_exps":   {width, inner, experts},
		"down_exps": {inner, width, experts},
	}
	for _, name := range []string{"gate_inp", "gate_exps", "up_exps", "down_exps"} {
		w := want.Tensor("blk.8.ffn_" + name + ".weight")
		w.Shape = shapes[name]
		w.Data = appendF32(nil, quanttest.Floats(rng, w.Shape[0]*(&gguf.Tensor{Shape: w.Shape}).Rows()))
	}
	got := importedDraft(t, converttest.UpstreamDraft(t, want), model)
	checkKeys(t, got.Meta, map[string]any{"qwen4exp.expert_count": uint32(experts)})
	for _, g := range got.Tensors {
		w := want.Tensor(g.Name)
		if !strings.Contains(g.Name, "_exps") {
			continue
		}
		sameValues := slices.Equal(decode(g.Type, g.Data), decode(w.Type, w.Data))
		if g.Type != quant.Q2_0 || !slices.Equal(g.Shape, w.Shape) || !sameValues {
			t.Errorf("%s is %v %v, want Q2_0 %v with upstream's values", g.Name, g.Type, g.Shape, w.Shape)
		}
	}
}

func TestBadUpstreamDraftsAreRefused(t *testing.T) {
	model, layer := draftFixture(t)
	dir := converttest.UpstreamDraft(t, layer)
	replace := func(old, with string) func([]byte) []byte {
		return func(b []byte) []byte { return bytes.Replace(b, []byte(old), []byte(with), 1) }
	}
	halve := func(b []byte) []byte { return b[:len(b)/2] }
	for want, test := range map[string]struct {
		file   string
		damage func([]byte) []byte
	}{
		"experts.bin: its 18144 bytes are not 14 Q2_0": {expertsData, halve},
		"dense.bin: the file is cut short":             {denseData, halve},
		"line 1 is not":                                {denseIndex, replace(" 96 ", " many ")},
		`line 1 has the kind "q4_0"`:                   {denseIndex, replace("q8_0", "q4_0")},
		"line 1 gives 9792 bytes for 97 rows":          {denseIndex, replace(" 96 ", " 97 ")},
		"mlp.gate.weight is missing":                   {denseIndex, replace("mlp.gate.", "mlp.router.")},
		`"extra" is not part`:                          {denseIndex, replace("\n", "\nextra f32 1 1 0 4\n")},
	} {
		path := filepath.Join(dir, test.file)
		good := must(os.ReadFile(path))
		_ = os.WriteFile(path, test.damage(good), 0o600)
		checkRefusal(t, ImportUpstreamDraft(t.Context(), storage.FS{}, dir, model, io.Discard, nil), want)
		_ = os.WriteFile(path, good, 0o600)
	}
	err := ImportUpstreamDraft(t.Context(), storage.FS{}, dir, reference(t, "qwen35").Meta, io.Discard, nil)
	checkRefusal(t, err, `the model is "qwen35"`)
}
