package devicetest

import (
	"fmt"
	"math"

	"strata/internal/engine/device"
	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
)

// offset keeps an operation's part away from the start of its memory.
const offset = 192

// move is a sequence's part of a step: its rows, how many of them are tentative, and how many of those are kept.
type move struct{ rows, tentative, kept int }

// script takes two sequences through prompts, decode steps and drafts, of which all, some and none are kept.
func script(prompt int) [][2]move {
	return [][2]move{
		{{prompt, 0, 0}, {2, 1, 0}},
		{{1, 0, 0}},
		{{8, 7, 3}, {30, 2, 2}},
		{{4, 3, 3}, {1, 0, 0}},
		{{}, {8, 7, 0}},
		{{1, 0, 0}, {1, 0, 0}},
		{{13, 0, 0}, {3, 2, 1}},
		{{1, 0, 0}, {2, 0, 0}},
	}
}

// sequence is the next span of a sequence, and the sizes of its memory.
type sequence struct {
	device.Span
	stateBytes, pageBytes int
}

// renew gives the sequence new memory with the contents of its old, if it had any, and room for end positions. The
// state and the first page go through Save and Restore, and the other pages through CopyPage.
func (q *sequence) renew(t *trial, end int) {
	old := *q
	defer old.free()
	var err error
	q.State, err = t.NewState(q.stateBytes)
	if t.must(err) && old.State != nil {
		t.saveAndRestore(q.State, old.State, q.stateBytes)
	}
	q.Pages = nil
	for i := 0; i*device.PagePositions < end && t.err == nil; i++ {
		page, err := t.NewPage(q.pageBytes)
		if !t.must(err) {
			return
		}
		q.Pages = append(q.Pages, page)
		switch {
		case i >= len(old.Pages):
		case i == 0:
			t.saveAndRestore(page, old.Pages[i], q.pageBytes)
		default:
			t.CopyPage(page, old.Pages[i])
		}
	}
}

func (t *trial) saveAndRestore(dst, src device.Memory, bytes int) {
	saved := make([]byte, bytes)
	if t.must(src.Save(saved)) {
		t.must(dst.Restore(saved))
	}
}

func (q *sequence) free() {
	for _, m := range append(q.Pages, q.State) {
		if m != nil {
			m.Free()
		}
	}
}

// play runs the script. Halfway, the sequences move to other memory.
func (t *trial) play(prompt, stateBytes, pageBytes int, step func(rows int, spans []device.Span) device.Buffer) {
	// Only the first sequence has the prompt. Apart from that, neither gets more than so many rows.
	const longestRest = 50
	var sequences [2]sequence
	// Steps begin and end inside these pictures, and the indexer's blocks straddle their edges.
	sequences[0].Pictures = device.Pictures{}.Append(1, 3, 2).Append(prompt-5, 2, 7)
	sequences[1].Pictures = device.Pictures{}.Append(23, 5, 3)
	for n, moves := range script(prompt) {
		var spans []device.Span
		rows := 0
		for i, m := range moves {
			q := &sequences[i]
			if n%4 == 0 {
				q.stateBytes = offset + stateBytes
				q.pageBytes = offset + pageBytes
				q.renew(t, prompt*(1-i)+longestRest)
			}
			if m.rows > 0 {
				q.First = rows
				q.Rows = m.rows
				q.Tentative = m.tentative
				spans = append(spans, q.Span)
				rows += m.rows
				q.Position += m.rows - m.tentative + m.kept
				q.Replay = m.kept
			}
		}
		if t.err != nil {
			break
		}
		borrowed := t.Borrow(rows)
		mark := t.Mark()
		t.compare(step(rows, spans))
		t.Release(mark)
		if borrowed {
			t.Return()
		}
	}
	sequences[0].free()
	sequences[1].free()
}

func (s *Suite) addRecurrent() {
	for _, op := range []*device.DeltaNet{
		{KeyHeads: 2, ValueHeads: 6, Width: 24, SiluGate: true},
		{KeyHeads: 1, ValueHeads: 2, Width: 128},
	} {
		op.Conv = s.weight(device.Taps, quant.F16, op.Channels(), 4, 1, 0.5)
		op.Norm = s.norm(op.Width, 1)
		op.StateOffset = offset
		stored := quanttest.Weights(s.rng, quant.F32, op.ValueHeads, 0.3)
		for i := 3; i < len(stored); i += 4 {
			stored[i] |= 0x80 // the scales are negative
		}
		op.DecayBias = s.weight(device.Vector, quant.F32, 1, op.ValueHeads, 1, 3)
		op.DecayScale = s.keep(*op.DecayBias, stored)
		s.add(fmt.Sprint("deltanet/", op.Width), exact, func(t *trial) {
			t.play(21, op.StateBytes(), 0, func(rows int, spans []device.Span) device.Buffer {
				return t.DeltaNet(t.random(rows, op.Channels()+op.ValueHeads*(op.Width+2)), op, spans)
			})
		})
	}

	const width, streams = 140, 2
	ngram := &device.NGram{
		Key: s.matrix(quant.F32, streams*width, 24), Value: s.matrix(quant.F32, width, 24),
		KeyNorm: s.norm(width, streams), QueryNorm: s.norm(width, streams), ConvNorm: s.norm(width, streams),
		Conv: s.weight(device.Taps, quant.F32, streams*width, 4, 1, 0.5), Dilation: 3, StateOffset: offset,
	}
	// The gate takes the square root of a dot product, which magnifies the error of one near 0.
	s.add("n-gram", halves, func(t *trial) {
		t.play(21, ngram.StateBytes(), 0, func(rows int, spans []device.Span) device.Buffer {
			residual := t.random(rows, streams*width)
			t.NGram(residual, t.random(rows, 24), ngram, spans)
			return residual
		})
	})

	delay := &device.Delay{Width: 37, StateOffset: offset}
	s.add("delay", exact, func(t *trial) {
		t.play(21, delay.StateBytes(), 0, func(rows int, spans []device.Span) device.Buffer {
			return t.Delay(t.random(rows, delay.Width), delay, spans)
		})
	})
}

func rope(pairs int, adjacent bool) *device.Rope {
	r := &device.Rope{Sections: [3]int{pairs - pairs/4 - 1, pairs / 4, 1}, Adjacent: adjacent, Magnitude: 1.1}
	for i := range pairs {
		r.Frequencies = append(r.Frequencies, float32(math.Pow(1e4, -float64(i)/float64(pairs))))
	}
	return r
}

func (s *Suite) addAttention() {
	sparse := func(cache quant.Type, heads, width int, index device.Indexer) device.Attention {
		index.QueryNorm = s.norm(index.Width, 1)
		index.KeyNorm = s.norm(index.Width, 1)
		index.StateOffset = offset
		return device.Attention{
			Heads: heads, KeyHeads: 2, Width: width, Gated: true, Cache: cache, Rope: rope(4, false), Indexer: &index,
			QueryNorm: s.norm(width, 1), KeyNorm: s.norm(width, 1),
		}
	}
	plain := device.Norm{Width: 40}
	for _, c := range []struct {
		name      string
		tolerance float64
		prompt    int
		op        device.Attention
	}{
		{"dense", halves, 250, device.Attention{
			Heads: 3, KeyHeads: 3, Width: 40, Cache: quant.F16, Rope: rope(20, true), QueryNorm: plain, KeyNorm: plain,
		}},
		{"full size", 2 * halves, 20, sparse(quant.F16, 24, 256,
			device.Indexer{Heads: 4, Width: 128, BlockPositions: 4, Blocks: 5})},
		{"int8", rounded, 250, sparse(quant.Q8_0, 4, 96,
			device.Indexer{Heads: 2, Width: 40, BlockPositions: 3, Blocks: 9})},
		// With one head, half of all blocks score 0, and some of those must be chosen.
		{"ties", exact, 250, sparse(quant.F32, 2, 16,
			device.Indexer{Heads: 1, Width: 8, BlockPositions: 1, Blocks: 170})},
	} {
		op := &c.op
		op.PageOffset = offset
		cols := op.QueryCols() + 2*op.KeyHeads*op.Width
		stateBytes := 0
		if index := op.Indexer; index != nil {
			cols += (index.Heads + 1) * index.Width
			stateBytes = index.StateBytes()
		}
		check := s.add("attention/"+c.name, c.tolerance, func(t *trial) {
			t.play(c.prompt, stateBytes, op.PageBytes(), func(rows int, spans []device.Span) device.Buffer {
				return t.Attention(t.random(rows, cols), op, spans)
			})
		})
		check.chooses = op.Indexer != nil
	}
}
