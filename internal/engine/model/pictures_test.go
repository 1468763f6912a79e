package model

import (
	"maps"
	"math"
	"slices"
	"testing"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/model/modeltest"
	"strata/internal/engine/tower"
	"strata/internal/engine/tower/towertest"
	"strata/internal/files/gguf"
	"strata/internal/files/picture"
	"strata/internal/files/quant"
	"strata/internal/files/storage"
	"strata/internal/text/sample"
)

// see returns a new sequence that has a case's pictures, and their embeddings.
func see(t *testing.T, r *Runner, towerPath string, c modeltest.Case) (s *Sequence, embeddings [][]float32) {
	t.Helper()
	header := must(tower.Open(storage.FS{}, towerPath, r.model.Width))
	defer header.Close()
	var pictures device.Pictures
	for _, p := range c.Pictures {
		encoder := towertest.Encoder(t, r.device.(*cpu.Device), towerPath, r.model.Width, p.Tokens())
		pixels := must(picture.Pixels(p.File, p.Across*header.TokenSide(), p.Down*header.TokenSide()))
		embeddings = append(embeddings, must(encoder.Encode(t.Context(), pixels, p.Across, p.Down)))
		pictures = pictures.Append(p.At, p.Across, p.Down)
	}
	s = must(r.NewSequence())
	t.Cleanup(s.Free)
	s.SetPictures(pictures)
	return s, embeddings
}

// With an F32 cache the tolerance is close enough to show a swap of height and width.
func TestPicturesMatchTransformersInAnyChunksAndSlices(t *testing.T) {
	for _, architecture := range modeltest.SeeingArchitectures {
		vision := modeltest.LoadVision(t, architecture)
		r := setup{usual.variant, 1, quant.F32}.start(t, modeltest.Load(t, architecture).Path)
		for i, name := range slices.Sorted(maps.Keys(vision.Cases)) {
			c := vision.Cases[name]
			s, embeddings := see(t, r, vision.TowerPath, c)
			r.SetSlicing(Slicing{MixerRows: []int{17, 0, 0, 16}[i]})
			var logits []float32
			tokens := slices.Concat(c.Tokens, c.Greedy[:len(c.Greedy)-1])
			for chunk := range slices.Chunk(tokens, []int{1000, 3, 1000, 37}[i]) {
				part := Part{Sequence: s, Tokens: chunk, Outputs: len(chunk), Embeddings: embeddings}
				logits = append(logits, forward(t, r, part)...)
			}
			for step, ids := range c.Top5IDs {
				row := logits[(len(c.Tokens)-1+step)*r.model.Vocab:][:r.model.Vocab]
				for rank, id := range ids {
					got, _ := sample.Logprobs(row, id, 0)
					if want := c.Top5Logprobs[step][rank]; !(math.Abs(float64(got-want)) <= modeltest.ToleranceF32) {
						t.Fatalf("%s, %s, step %d: token %d has %v, want %v", architecture, name, step, id, got, want)
					}
				}
			}
		}
	}
}

func TestTheDraftLayerRunsAheadAtItsSequencesCoordinates(t *testing.T) {
	fixture, vision := modeltest.Load(t, "qwen4exp"), modeltest.LoadVision(t, "qwen4exp")
	r, c := usual.start(t, fixture.Path, fixture.DraftPath), vision.Cases["one_image"]
	s, embeddings := see(t, r, vision.TowerPath, c)
	forward(t, r, Part{Sequence: s, Tokens: c.Tokens, Embeddings: embeddings})
	next := []DraftToken{{Sequence: s, Token: c.Greedy[0]}}
	with := slices.Clone(must(r.DraftLogits(next)))
	s.SetPictures(nil)
	if slices.Equal(with, must(r.DraftLogits(next))) {
		t.Error("the draft layer takes no notice of pictures")
	}
}

func TestRopeSectionsComeFromEitherWritersKey(t *testing.T) {
	for key, want := range map[string][3]int{
		"rope.dimension_sections": {3, 2, 1}, "rope.mrope_section": {3, 2, 1}, "mrope_sections": {3, 2, 1},
		"unknown": {11, 11, 10},
	} {
		b := builder{keys: keys{meta: gguf.Metadata{"qwen35." + key: []int32{3, 2, 1, 0}}, prefix: "qwen35."}}
		if got := b.ropeSections(); got != want {
			t.Errorf("%s: got %v", key, got)
		}
	}
}
