package gguf_test

import (
	"os"
	"testing"
	"time"

	"strata/internal/files/gguf"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/quant"
)

func TestIdentityFollowsTheFiles(t *testing.T) {
	tensor := func(name string) *gguftest.Tensor {
		return &gguftest.Tensor{Name: name, Type: quant.F32, Shape: []int{8}, Data: make([]byte, 32)}
	}
	model := gguftest.New(t, gguf.Metadata{}, tensor("0"), tensor("1"))
	paths := model.WriteShards(2, func(t *gguftest.Tensor) int { return int(t.Name[0] - '0') })
	before := gguftest.Open(t, paths[0])
	if before.Identity() != gguftest.Open(t, paths[1]).Identity() {
		t.Error("the same files have two identities")
	}
	if err := os.Chtimes(paths[0], time.Time{}, time.Unix(1e9, 0)); err != nil {
		t.Fatal(err)
	}
	after := gguftest.Open(t, paths[0])
	if after.Identity() == before.Identity() || after.Tensor("0").Identity() == before.Tensor("0").Identity() {
		t.Error("a change went unnoticed")
	}
	if after.Tensor("1").Identity() != before.Tensor("1").Identity() {
		t.Error("a tensor's identity depends on another shard")
	}
}
