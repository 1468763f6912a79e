package e2e

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"
)

func TestBenchTimesAVisionTower(t *testing.T) {
	tower := filepath.Join(filepath.Dir(fixture), "..", "qwen4exp-vision", "mmproj-qwen4exp-tiny-BF16.gguf")
	out, err := strata(t, "bench", fixture, "--mmproj", tower, "--picture", "6", "--samples", "2", "--json").Output()
	var reports []struct {
		Madds    int
		Samples  []float64
		Resident int64 `json:"resident_bytes"`
	}
	if err != nil || json.Unmarshal(out, &reports) != nil || len(reports) != 1 {
		t.Fatalf("%v: %s", err, out)
	}
	// 24 patches of 768 numbers go through 3 layers of width 160 and 208, and 6 tokens through the merger.
	const madds = 24*160*(768+3*(4*160+2*208+2*24)) + 6*640*(640+96)
	if r := reports[0]; r.Madds != madds || len(r.Samples) != 2 || r.Resident <= 0 {
		t.Errorf("got %+v, want %d multiply-adds", r, madds)
	}

	out, err = strata(t, "bench", fixture, "--mmproj", "none", "--picture", "6").CombinedOutput()
	if err == nil || !strings.Contains(string(out), "--picture needs a vision tower") {
		t.Errorf("without a tower: %v: %s", err, out)
	}
}
