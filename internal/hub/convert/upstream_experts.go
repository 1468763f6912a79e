package convert

import (
	"fmt"
	"io"
	"os"

	"strata/internal/files/gguf"
	"strata/internal/files/quant"
)

// A Q2_0 block is a scale followed by its codes.
const (
	scaleBytes = 2
	codeBytes  = 16
)

// packedExperts is upstream's experts.bin. Each expert has two Q2_0 matrices: gate and up, with their rows
// interleaved, then down. First come the codes of both, then the scales of both.
type packedExperts struct {
	file                *os.File
	count, width, inner int
}

// blocks counts the blocks of one expert's gate, which are as many as those of its up or its down.
func (p packedExperts) blocks() int { return p.width * p.inner / quant.Q2_0.BlockValues() }

func (p packedExperts) expertBytes() int64 { return 3 * int64(p.blocks()) * (scaleBytes + codeBytes) }

func (p packedExperts) check() error {
	info, err := p.file.Stat()
	if err != nil {
		return err
	}
	whole := p.inner > 0 && p.inner <= maxDimension && p.width*p.inner%quant.Q2_0.BlockValues() == 0
	if !whole || info.Size()%p.expertBytes() != 0 || info.Size()/p.expertBytes() != int64(p.count) {
		return fmt.Errorf("%s: its %d bytes are not %d Q2_0 experts of %d by %d; it is cut short, or for another model",
			p.file.Name(), info.Size(), p.count, p.inner, p.width)
	}
	return nil
}

func (p packedExperts) tensors() []gguf.Source {
	return []gguf.Source{
		p.tensor("ffn_gate_exps", p.width, p.inner, 0, 0, 2),
		p.tensor("ffn_up_exps", p.width, p.inner, 0, 1, 2),
		p.tensor("ffn_down_exps", p.inner, p.width, 2*p.blocks(), 0, 1),
	}
}

// tensor takes every step-th row, from firstRow on, of the matrix that begins at each expert's firstBlock.
func (p packedExperts) tensor(name string, cols, rows, firstBlock, firstRow, step int) gguf.Source {
	kind := quant.Q2_0
	if cols%kind.BlockValues() != 0 {
		kind = quant.F32 // GGUF has no blocks that span rows
	}
	return gguf.Source{Name: name, Type: kind, Shape: []int{cols, rows, p.count}, Write: func(w io.Writer) error {
		packed := make([]byte, p.expertBytes())
		scales := packed[3*p.blocks()*codeBytes:]
		m := matrix{kind: kind, rows: rows * step, cols: cols}
		for expert := range int64(p.count) {
			if _, err := p.file.ReadAt(packed, expert*p.expertBytes()); err != nil {
				return err
			}
			m.data = m.data[:0]
			for b := firstBlock; b < firstBlock+step*p.blocks(); b++ {
				m.data = append(m.data, scales[b*scaleBytes:][:scaleBytes]...)
				m.data = append(m.data, packed[b*codeBytes:][:codeBytes]...)
			}
			if kind == quant.F32 {
				values := make([]float32, m.rows*cols)
				quant.Q2_0.Decode(values, m.data)
				m.data = appendF32(m.data[:0], values)
			}
			for row := firstRow; row < m.rows; row += step {
				if _, err := w.Write(m.part(row, 1).data); err != nil {
					return err
				}
			}
		}
		return nil
	}}
}
