package models

import (
	"testing"
	"time"

	"strata/internal/contract"
)

func TestLoadProgress(t *testing.T) {
	const want = "loading m: 17.00 of 68.00 GB at 500 MB/s, about 1m42s left"
	if got := loadProgress("m", contract.Status{LoadedBytes: 17e9, WeightBytes: 68e9}, 34*time.Second); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
