package convert

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"strata/internal/files/gguf/gguftest"
	"strata/internal/hub/convert/converttest"
)

// The reference has the same tensors and keys as llama.cpp's converter wrote for this tower, and the limits on pixels.
const referenceTower = "../../../testdata/qwen4exp-vision/mmproj-qwen4exp-tiny-BF16.gguf"

func towerCheckpoint(t *testing.T) *checkpoint {
	t.Helper()
	c := &checkpoint{t: t, dir: t.TempDir()}
	converttest.AddTower(t, c.dir, gguftest.Load(t, referenceTower))
	return c
}

func (c *checkpoint) importedTower() *gguftest.Model {
	c.t.Helper()
	var out bytes.Buffer
	if err := ImportTower(c.t.Context(), c.dir, &out, Options{Name: "qwen4exp-tiny", Q8_0: true}); err != nil {
		c.t.Fatal(err)
	}
	c.write("mmproj.gguf", out.Bytes())
	return gguftest.Load(c.t, filepath.Join(c.dir, "mmproj.gguf"))
}

func TestATowerMatchesLlamaCpp(t *testing.T) {
	for _, modelType := range []string{"qwen4_exp", "qwen3_5", "qwen3_5_moe"} {
		c, want := towerCheckpoint(t), gguftest.Load(t, referenceTower)
		c.patch("config.json", `{"model_type": "`+modelType+`"}`)
		got := c.importedTower()
		checkTensors(t, got, want)
		checkKeys(t, got.Meta, want.Meta)
		checkKeys(t, want.Meta, got.Meta)
	}
}

// These have other dimensions, and were saved by transformers itself.
func TestTransformersTowersAreImported(t *testing.T) {
	for arch, modelType := range map[string]string{"qwen35": "qwen3_5", "qwen35moe": "qwen3_5_moe"} {
		c, source := &checkpoint{t: t, dir: t.TempDir()}, "../../../testdata/"+arch+"-vision/"
		c.write("model.safetensors", must(os.ReadFile(source+"tower.safetensors")))
		c.write("preprocessor_config.json", must(os.ReadFile(source+"preprocessor_config.json")))
		c.write("config.json", fmt.Appendf(nil, `{"model_type": %q, "vision_config": %s}`,
			modelType, must(os.ReadFile(source+"vision_config.json"))))
		got, want := c.importedTower(), gguftest.Load(t, source+"mmproj.gguf")
		checkTensors(t, got, want)
		delete(want.Meta, "general.name")
		checkKeys(t, got.Meta, want.Meta)
	}
}

func TestATowersProcessorMayBeNestedOrMissing(t *testing.T) {
	c := towerCheckpoint(t)
	c.remove("preprocessor_config.json")
	checkKeys(t, c.importedTower().Meta, map[string]any{
		"clip.vision.image_std": []float32{0.5, 0.5, 0.5}, "clip.vision.image_max_pixels": nil,
	})
	c.write("processor_config.json", []byte(`{"image_processor": {"image_std": [1, 2, 3], "max_pixels": 4096}}`))
	checkKeys(t, c.importedTower().Meta, map[string]any{
		"clip.vision.image_std": []float32{1, 2, 3}, "clip.vision.image_max_pixels": uint32(4096),
	})
}

func TestBadTowersAreRefused(t *testing.T) {
	for want, patch := range map[string]string{
		"deepstack":                   `{"deepstack_visual_indexes": [1]}`,
		`"blocks.3.norm1.weight" is`:  `{"depth": 4}`,
		"not part of the":             `{"depth": 2}`,
		"implies [207 160]":           `{"intermediate_size": 207}`,
		"is not a square":             `{"num_position_embeddings": 50}`,
		"num_heads has the absurd":    `{"num_heads": 0}`,
		`hidden_act "relu" is not su`: `{"hidden_act": "relu"}`,
	} {
		c := towerCheckpoint(t)
		c.patch("config.json", `{"vision_config": `+patch+`}`)
		checkRefusal(t, ImportTower(t.Context(), c.dir, io.Discard, Options{}), want)
	}
	if err := ImportTower(t.Context(), fixture("qwen35moe"), io.Discard, Options{}); !errors.Is(err, ErrNoTower) {
		t.Errorf("got %v for a checkpoint without a tower", err)
	}
	if DescribesTower(must(os.ReadFile(fixture("llama", "config.json")))) {
		t.Error("llama has a tower")
	}
}
