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

// renew gives the sequence new memory with the contents of its old, if it had any, and room for end positions.
func (q *sequence) renew(t *trial, end int) {
	old := *q
	defer old.free()
	replace := func(m device.Memory, bytes int, create func(int) (device.Memory, error)) device.Memory {
		fresh, err := create(bytes)
		if saved := make([]byte, bytes); t.must(err) && m != nil && t.must(m.Save(saved)) {
			t.must(fresh.Restore(saved))
		}
		return fresh
	}
	q.State, q.Pages = replace(old.State, q.stateBytes, t.NewState), nil
	for i := 0; i*device.PagePositions < end && t.err == nil; i++ {
		if i == 0 && len(old.Pages) > 0 {
			q.Pages = append(q.Pages, replace(old.Pages[0], q.pageBytes, t.NewPage))
		} else if q.Pages = append(q.Pages, replace(nil, q.pageBytes, t.NewPage)); i < len(old.Pages) && t.err == nil {
			t.CopyPage(q.Pages[i], old.Pages[i])
		}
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
	const longestRest = 50
	var sequences [2]sequence
	for n, moves := range script(prompt) {
		var spans []device.Span
		rows := 0
		for i, m := range moves {
			q := &sequences[i]
			if n%4 == 0 {
				q.stateBytes, q.pageBytes = offset+stateBytes, offset+pageBytes
				q.renew(t, prompt*(1-i)+longestRest)
			}
			if m.rows > 0 {
				q.First, q.Rows, q.Tentative = rows, m.rows, m.tentative
				spans, rows = append(spans, q.Span), rows+m.rows
				q.Position, q.Replay = q.Position+m.rows-m.tentative+m.kept, m.kept
			}
		}
		if t.err != nil {
			break
		}
		mark := t.Mark()
		t.compare(step(rows, spans))
		t.Release(mark)
	}
	sequences[0].free()
	sequences[1].free()
}

func (s *Suite) addRecurrent() {
	for _, op := range []*device.DeltaNet{{KeyHeads: 2, ValueHeads: 6, Width: 24, SiluGate: true}, {KeyHeads: 1, ValueHeads: 2, Width: 128}} {
		op.Conv, op.Norm, op.StateOffset = s.weight(device.Taps, quant.F16, op.Channels(), 4, 1, 0.5), s.norm(op.Width, 1), offset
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
	// The gate's square root magnifies the error of an agreement near 0.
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
	r := &device.Rope{Adjacent: adjacent, Magnitude: 1.1}
	for i := range pairs {
		r.Frequencies = append(r.Frequencies, float32(math.Pow(1e4, -float64(i)/float64(pairs))))
	}
	return r
}

func (s *Suite) addAttention() {
	sparse := func(cache quant.Type, heads, width int, index device.Indexer) device.Attention {
		index.QueryNorm, index.KeyNorm, index.StateOffset = s.norm(index.Width, 1), s.norm(index.Width, 1), offset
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
		{"dense", halves, 250, device.Attention{Heads: 3, KeyHeads: 3, Width: 40, Cache: quant.F16, Rope: rope(20, true), QueryNorm: plain, KeyNorm: plain}},
		{"full size", 2 * halves, 20, sparse(quant.F16, 24, 256, device.Indexer{Heads: 4, Width: 128, BlockPositions: 4, Blocks: 5})},
		{"int8", rounded, 250, sparse(quant.Q8_0, 4, 96, device.Indexer{Heads: 2, Width: 40, BlockPositions: 3, Blocks: 9})},
		// With one head, half of all blocks score 0, and some of those must be chosen.
		{"ties", exact, 250, sparse(quant.F32, 2, 16, device.Indexer{Heads: 1, Width: 8, BlockPositions: 1, Blocks: 170})},
	} {
		op := &c.op
		op.PageOffset = offset
		cols, stateBytes := op.QueryCols()+2*op.KeyHeads*op.Width, 0
		if index := op.Indexer; index != nil {
			cols, stateBytes = cols+(index.Heads+1)*index.Width, index.StateBytes()
		}
		s.add("attention/"+c.name, c.tolerance, func(t *trial) {
			t.play(c.prompt, stateBytes, op.PageBytes(), func(rows int, spans []device.Span) device.Buffer {
				return t.Attention(t.random(rows, cols), op, spans)
			})
		}).chooses = op.Indexer != nil
	}
}
