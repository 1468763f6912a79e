package model

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"strata/internal/engine/model/modeltest"
	"strata/internal/files/quant"
)

var depthModel = flag.String("model", "", "the model for BenchmarkDepth, in place of the tiny one")

// deepened returns a sequence as long as depth, whose cache is copies of s's pages. A step costs the same whatever the
// cache holds, and computing so many positions would take many minutes.
func deepened(s *Sequence, depth int) *Sequence {
	r, snapshot := s.runner, must(s.Checkpoint()).Snapshot
	defer snapshot.Free()
	pages := make([]*Page, Pages(depth))
	for i := range pages {
		pages[i] = must(r.NewPage())
		defer pages[i].Release()
		r.device.CopyPage(pages[i].Memory, s.Pages()[i%len(s.Pages())].Memory)
	}
	return must(r.Resume(snapshot, depth, slices.Repeat(s.Tokens(), depth/len(s.Tokens())), pages))
}

// BenchmarkDepth takes decode steps at several depths in turn, and reports the median speed at each.
func BenchmarkDepth(b *testing.B) {
	path, depths := *depthModel, []int{4096, 131072, 262144}
	if path == "" {
		path = modeltest.Load(b, "qwen4exp").Path
	}
	rng, r := rand.New(rand.NewPCG(1, 2)), setup{usual.variant, 2, quant.Q8_0}.start(b, path)
	source := must(r.NewSequence())
	defer source.Free()
	forward(b, r, Part{Sequence: source, Tokens: randomTokens(rng, r, 512)})
	var sequences []*Sequence
	for _, depth := range depths {
		sequences = append(sequences, deepened(source, depth))
		defer sequences[len(sequences)-1].Free()
	}
	times := make([][]time.Duration, len(depths))
	for b.Loop() {
		for i, s := range sequences {
			part := prepare(b, r, Part{Sequence: s, Tokens: randomTokens(rng, r, 1), Outputs: 1})
			began := time.Now()
			must(r.Forward(b.Context(), []Part{part}))
			times[i] = append(times[i], time.Since(began))
		}
	}
	for i, depth := range depths {
		slices.Sort(times[i])
		b.ReportMetric(1/times[i][len(times[i])/2].Seconds(), fmt.Sprintf("tokens/s@%d", depth))
	}
}
