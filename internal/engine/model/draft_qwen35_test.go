package model

import (
	"slices"
	"testing"

	"strata/internal/engine/model/modeltest"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/quant"
	"strata/internal/hub"
	"strata/internal/hub/convert/converttest"
)

// referenceDrafts is how many of a draft case's last tokens the model itself has not read.
const referenceDrafts = 3

// logitsOfDraftCase returns the draft layer's logits for the rows of c that have a reference.
func logitsOfDraftCase(t *testing.T, r *Runner, c modeltest.Case) (logits []float32) {
	t.Helper()
	s := must(r.NewSequence())
	defer s.Free()
	for row := c.FirstRow; row < len(c.Tokens); row++ {
		read := min(row, len(c.Tokens)-referenceDrafts)
		if unread := c.Tokens[len(s.Tokens()):read]; len(unread) > 0 {
			forward(t, r, Part{Sequence: s, Tokens: unread})
		}
		if err := s.Reserve(referenceDrafts); err != nil {
			t.Fatal(err)
		}
		tokens := []DraftToken{{Sequence: s, Token: c.Tokens[row], Ahead: row - read}}
		logits = append(logits, must(r.DraftLogits(tokens))...)
	}
	return logits
}

func TestQwen35DraftLogitsMatchTheReference(t *testing.T) {
	exact := usual
	exact.cache = quant.F32
	for _, architecture := range []string{"qwen35", "qwen35moe"} {
		f := modeltest.Load(t, architecture)
		r := exact.start(t, f.Path, f.Path)
		for _, name := range []string{"short", "long"} {
			c := f.MTP.Whole[name]
			if d := largestDifference(logitsOfDraftCase(t, r, c), f.Values(c.Logits)); !(d <= modeltest.ToleranceF32) {
				t.Errorf("%s, %s: the draft logits differ by %g", architecture, name, d)
			}
		}
	}
}

func TestUpstreamsFolderDraftsAsAGGUFFileOfItsWeights(t *testing.T) {
	f := modeltest.Load(t, "qwen4exp")
	rounded := gguftest.Load(t, f.DraftPath)
	folder := converttest.UpstreamDraft(t, rounded)
	converted := must(hub.ResolveDraft(t.Context(), folder, gguftest.Open(t, f.Path),
		hub.Options{StateDir: t.TempDir()}))
	c := f.MTP.Whole["long"]
	got := logitsOfDraftCase(t, usual.start(t, f.Path, converted), c)
	want := logitsOfDraftCase(t, usual.start(t, f.Path, rounded.Write()), c)
	if len(got) == 0 || !slices.Equal(got, want) {
		t.Errorf("%d draft logits differ by up to %g", len(got), largestDifference(got, want))
	}
}
