package devicetest

import (
	"errors"
	"fmt"
	"slices"

	"strata/internal/engine/device"
	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
)

// batches are a decode step, a verify window, a few sequences' windows and a prompt, none of them whole tiles.
var batches = []int{1, 3, 11, 45}

// bothKinds are a float type and a quantised one, since back ends round activations only against the second.
var bothKinds = []quant.Type{quant.F32, quant.Q8_0}

func toleranceOf(kind quant.Type) float64 {
	if kind.IsFloat() {
		return exact
	}
	return rounded
}

func (s *Suite) addRows() {
	s.add("gather", exact, func(t *trial) { t.compare(t.Gather(t.random(9, 37), []int32{8, 0, 3, 3})) })
	for _, width := range []int{21, 2560} {
		n := s.norm(width, 2)
		s.add(fmt.Sprint("norm/", width), exact, func(t *trial) { t.compare(t.Norm(t.random(5, 2*width), n)) })
	}
	n := s.norm(96, 1)
	after := s.matrix(quant.Q8_0, 10, 96)
	s.add("add", exact, func(t *trial) {
		residual, y := t.random(5, 96), t.random(5, 96)
		t.Add(residual, y)
		t.Add(residual, y)
		t.compare(t.Norm(residual, n))
		t.compare(residual)
	})
	s.add("set streams", exact, func(t *trial) {
		for _, width := range []int{21, 96} {
			residual := t.random(7, 3*width)
			t.SetStreams(t.Rows(residual, 1, 5), t.random(5, width))
			t.compare(residual)
		}
	})
	s.add("product of an updated norm", rounded, func(t *trial) {
		x := t.Norm(t.random(3, 96), n)
		t.compare(t.MatMul(x, []*device.Weight{after}))
		t.Add(x, t.random(3, 96))
		t.compare(t.MatMul(x, []*device.Weight{after}))
	})
	for _, kind := range bothKinds {
		width, streams, rank := 96, 3, 160
		if kind.IsFloat() { // less than a run wide
			width, streams, rank = 12, 4, 40
		}
		op := &device.GatedRead{
			Norm:   s.norm(width, streams),
			Down:   s.matrix(kind, rank, streams*width),
			Up:     s.matrix(kind, streams*width, rank),
			Inject: s.matrix(quant.F32, streams, streams*width),
		}
		mixture := s.newMixture(quant.F32, width, 20, 20, 3, 3)
		s.add(fmt.Sprint("streams/", kind), toleranceOf(kind), func(t *trial) {
			for _, rows := range []int{1, 6, 14} {
				t.throughStreams(t.random(rows, streams*width), op, mixture)
			}
		})
	}
}

// throughStreams runs two sublayers and a head, so that a back end can join the end of each with the start of the next.
func (t *trial) throughStreams(residual device.Buffer, op *device.GatedRead, mixture *device.Mixture) {
	mark := t.Mark()
	x, gates := t.ReadStreams(residual, op)
	t.WriteStreams(residual, t.Gather(x, make([]int32, x.Rows)), gates)
	t.Release(mark)

	failed := make([]error, x.Rows)
	x, gates = t.ReadStreams(residual, op)
	y := t.Mixture(x, mixture, failed)
	t.WriteStreams(residual, y, gates)

	x, _ = t.ReadStreams(residual, &device.GatedRead{Norm: op.Norm, Down: op.Down, Up: op.Up})
	t.compare(x)
	t.compare(y)
	t.compare(residual)
	t.must(errors.Join(failed...))
}

func (s *Suite) feedForward(t quant.Type, width, hidden, count int) device.FeedForward {
	return device.FeedForward{
		Gate: s.matrices(t, hidden, width, count),
		Up:   s.matrices(t, hidden, width, count),
		Down: s.matrices(t, width, hidden, count),
	}
}

func (s *Suite) product(name string, tolerance float64, batches []int, matrices ...*device.Weight) {
	s.add(name, tolerance, func(t *trial) {
		for _, rows := range batches {
			t.compare(t.MatMul(t.whole(rows, matrices[0].Cols), matrices))
		}
	})
}

func (s *Suite) addProducts() {
	var mixed []*device.Weight
	for i, t := range []quant.Type{quant.Q8_0, quant.F32, quant.Q8_0, quant.Q8_0, quant.F32, quant.Q8_0, quant.Q8_0} {
		mixed = append(mixed, s.matrix(t, 1+11*i, 64))
	}
	s.product("product/many matrices", halves, []int{2, 150}, mixed...)
	s.product("product/odd columns", exact, []int{1, 20}, s.matrix(quant.F32, 7, 37))
	s.product("product/long rows", exact, []int{1, 3}, s.matrix(quant.F32, 5, 4128), s.matrix(quant.Q8_0, 5, 4128))
	// A back end may have kernels of their own for large matrices.
	s.product("product/large", exact, []int{1, 3}, s.matrix(quant.BF16, 140, 2048))
	for _, vocab := range []int{70, 130 * device.VocabularyParts} {
		output := s.weight(device.Matrix, quant.F32, vocab, 8, 1, 1)
		s.add(fmt.Sprint("likeliest/", vocab), halves, func(t *trial) {
			for _, rows := range []int{1, 5} {
				pairs, err := t.Read(t.Likeliest(t.random(rows, output.Cols), output, ^device.Shortlist(0)))
				t.must(err)
				for pair := range slices.Chunk(slices.Clone(pairs), 2) {
					t.rows = append(t.rows, row{values: pair[:1]}, row{pair[1:], float64(pair[1])})
				}
			}
		})
	}
	for _, kind := range bothKinds {
		op := s.feedForward(kind, 64, 96, 1)
		s.add(fmt.Sprint("feed forward/", kind), toleranceOf(kind), func(t *trial) {
			t.compare(t.FeedForward(t.random(3, 64), &op))
		})
		projection := s.matrix(kind, 32, 64)
		s.add(fmt.Sprint("fuse/", kind), toleranceOf(kind), func(t *trial) {
			t.compare(t.Fuse(t.random(2, 32), t.random(2, 96), projection))
		})
	}
}

func (s *Suite) mixture(name string, tolerance float64, batches []int, op *device.Mixture) {
	check := s.add(name, tolerance, func(t *trial) {
		for _, rows := range batches {
			borrowed := t.Borrow(rows)
			if borrowed {
				t.Stream(op, nil)
			}
			mark := t.Mark()
			failed := make([]error, rows)
			t.compare(t.Mixture(t.whole(rows, op.Router.Cols), op, failed))
			t.must(errors.Join(failed...))
			t.Release(mark)
			if borrowed {
				t.Return()
			}
		}
	})
	check.chooses = true
}

func (s *Suite) newMixture(t quant.Type, width, hidden, sharedHidden, experts, used int) *device.Mixture {
	return s.AddMixture(&device.Mixture{
		Router: s.matrix(quant.F32, experts, width), SharedGate: s.matrix(quant.F32, 1, width), Used: used,
		Experts: s.feedForward(t, width, hidden, experts), Shared: s.feedForward(t, width, sharedHidden, 1),
	})
}

func (s *Suite) addMixtures() {
	s.mixture("mixture/few experts", exact, batches, s.newMixture(quant.F32, 24, 20, 28, 7, 3))
	s.mixture("mixture/many experts", exact, batches, s.newMixture(quant.F32, 16, 12, 12, 300, 10))
	s.mixture("mixture/large", rounded, []int{1, 9}, s.newMixture(quant.Q8_0, 512, 288, 32, 3, 2))
	s.mixture("mixture/many rows", rounded, []int{150}, s.newMixture(quant.Q8_0, 64, 64, 64, 5, 2))

	// Experts have one of two scores, and so tie whatever the order of a sum.
	tied := s.newMixture(quant.F32, 16, 12, 12, 40, 3)
	router := make([]byte, 0, tied.Router.StoredBytes())
	two := slices.Collect(slices.Chunk(quanttest.Weights(s.rng, quant.F32, 2*16, 0.25), 4*16))
	for range 40 {
		router = append(router, two[s.rng.IntN(2)]...)
	}
	tied.Router = s.keep(*tied.Router, router)
	s.mixture("mixture/ties", exact, batches[:3], tied)
}

func (s *Suite) addType(kind quant.Type) {
	cols := max(3*kind.BlockValues(), 100/kind.BlockValues()*kind.BlockValues())
	// The second table's scales are subnormal.
	tables := []*device.Weight{s.matrix(kind, 20, cols), s.weight(device.Matrix, kind, 20, cols, 1, 5e-5)}
	s.add(fmt.Sprint(kind, "/embed"), exact, func(t *trial) {
		for _, table := range tables {
			t.compare(t.Embed(table, []int32{19, 0, 7, 7, 16}, 2))
		}
	})
	matrices := []*device.Weight{s.matrix(kind, 70, cols), tables[0]}
	s.product(fmt.Sprint(kind, "/product of few rows"), exact, batches[:3], matrices...)
	s.product(fmt.Sprint(kind, "/product of many rows"), halves, batches[3:], matrices...)
	width := max(64, kind.BlockValues())
	s.mixture(fmt.Sprint(kind, "/mixture"), rounded, []int{1, 9, 14}, s.newMixture(kind, width, width, width, 3, 2))
}
