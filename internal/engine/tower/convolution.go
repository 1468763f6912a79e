package tower

import (
	"bytes"
	"encoding/binary"
	"math"

	"strata/internal/engine/device"
	"strata/internal/files/gguf"
	"strata/internal/files/quant"
)

// timeSteps is the depth of the convolution that embeds patches. It is made for video, and a still picture serves as
// every step, so the steps' weights can be added.
const timeSteps = 2

// patchWeight lists that sum, as a float32 matrix.
func (b *builder) patchWeight() *device.Weight {
	name, side := b.names.patches+".weight", b.patchSide
	sum := &stepSum{run: side * side}
	if b.names == ollamaNames {
		sum.tensors = []*gguf.Tensor{b.tensor(name, side, side, timeSteps, channels*b.hidden)}
	} else {
		shape := []int{side, side, channels, b.hidden}
		sum.tensors = []*gguf.Tensor{b.tensor(name, shape...), b.tensor(name+".1", shape...)}
	}
	return b.add(device.Weight{Type: quant.F32, Rows: b.hidden, Cols: b.patchNumbers(), Source: sum})
}

// stepSum reads as the sum of the time steps. Each is a tensor of its own, or they take turns within one.
type stepSum struct {
	tensors []*gguf.Tensor
	run     int // the numbers of one channel of one step, which lie together
}

// ReadAt computes the whole sum each time, since a device reads its few megabytes in a few pieces.
func (s *stepSum) ReadAt(p []byte, offset int64) (int, error) {
	var sum []float32
	turns := timeSteps / len(s.tensors)
	for _, t := range s.tensors {
		values, err := decode(t)
		if err != nil {
			return 0, err
		}
		if sum == nil {
			sum = make([]float32, len(values)/turns)
		}
		for i, v := range values {
			sum[i/(turns*s.run)*s.run+i%s.run] += v
		}
	}
	stored := make([]byte, 0, 4*len(sum))
	for _, v := range sum {
		stored = binary.LittleEndian.AppendUint32(stored, math.Float32bits(v))
	}
	return bytes.NewReader(stored).ReadAt(p, offset)
}

func decode(t *gguf.Tensor) ([]float32, error) {
	stored, values := make([]byte, t.Size()), make([]float32, t.Rows()*t.Shape[0])
	if _, err := t.ReadAt(stored, 0); err != nil {
		return nil, err
	}
	t.Type.Decode(values, stored)
	return values, nil
}
