package convert

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"strata/internal/files/quant"
	"strata/internal/files/safetensors"
)

var floatTypes = map[string]quant.Type{"F32": quant.F32, "F16": quant.F16, "BF16": quant.BF16}

// planner hands out each of a checkpoint's tensors once, and collects the GGUF tensors made of them.
// It keeps its first error. After that it hands out empty runs, so a size from a wrong config is never acted on.
type planner struct {
	// to and from are put before the names of GGUF and checkpoint tensors.
	to, from  string
	unclaimed map[string]*safetensors.Tensor
	tensors   []*tensor
	err       error
}

func newPlanner(stored map[string]*safetensors.Tensor) *planner {
	p := &planner{unclaimed: map[string]*safetensors.Tensor{}}
	for name, t := range stored {
		if rest, ok := strings.CutPrefix(name, "model.language_model."); ok && stored["model."+rest] == nil {
			name = "model." + rest
		}
		if !isSkipped(name) {
			p.unclaimed[name] = t
		}
	}
	return p
}

// newDraftPlanner hands out the draft layer's tensors, by what follows "mtp." in their names.
func newDraftPlanner(stored map[string]*safetensors.Tensor) *planner {
	p := &planner{unclaimed: map[string]*safetensors.Tensor{}}
	for name, t := range stored {
		if rest, ok := strings.CutPrefix(strings.TrimPrefix(name, "model."), "mtp."); ok {
			p.unclaimed[rest] = t
		}
	}
	return p
}

// isSkipped recognises the tensors that the main layers don't use: the vision tower, the draft layer, and frequencies
// that follow from the config.
func isSkipped(name string) bool {
	name = strings.TrimPrefix(name, "model.")
	return strings.HasPrefix(name, "visual.") || strings.HasPrefix(name, "mtp.") ||
		strings.HasSuffix(name, "rotary_emb.inv_freq")
}

func (p *planner) has(from string) bool { return p.unclaimed[p.from+from] != nil }

// claim returns all rows of a checkpoint's tensor. Here and in add and take, shapes are in PyTorch's order.
func (p *planner) claim(from string, shape ...int) run {
	name := p.from + from
	t := p.unclaimed[name]
	delete(p.unclaimed, name)
	switch {
	case p.err != nil:
	case t == nil:
		p.err = fmt.Errorf("tensor %q is missing", name)
	case !slices.Equal(t.Shape, shape):
		p.err = fmt.Errorf("tensor %q has shape %v, but config.json implies %v", t.Name, t.Shape, shape)
	default:
		if kind, ok := floatTypes[t.DType]; ok {
			rowBytes := kind.RowBytes(shape[len(shape)-1])
			return run{source: t, kind: kind, rows: int(t.Size() / int64(rowBytes))}
		}
		p.err = fmt.Errorf("tensor %q has type %s; only F32, F16 and BF16 can be imported", t.Name, t.DType)
	}
	return run{}
}

// add starts a GGUF tensor that has no rows yet.
func (p *planner) add(to string, shape ...int) *tensor {
	t := &tensor{name: p.to + to, shape: slices.Clone(shape), precise: len(shape) == 1}
	slices.Reverse(t.shape)
	p.tensors = append(p.tensors, t)
	return t
}

// take makes a GGUF tensor of a checkpoint's tensor.
func (p *planner) take(to, from string, shape ...int) *tensor {
	t := p.add(to, shape...)
	t.append(p.claim(from, shape...))
	return t
}

// dropIfCopy leaves t out if it has the same bytes as original. Both must come straight from take.
func (p *planner) dropIfCopy(t, original *tensor) {
	if p.err != nil || t.runs[0].kind != original.runs[0].kind {
		return
	}
	a, b := make([]byte, chunkBytes), make([]byte, chunkBytes)
	size := int64(t.runs[0].rows) * int64(t.runs[0].kind.RowBytes(t.shape[0]))
	for offset := int64(0); offset < size; offset += chunkBytes {
		n := min(chunkBytes, size-offset)
		_, errA := t.runs[0].source.ReadAt(a[:n], offset)
		_, errB := original.runs[0].source.ReadAt(b[:n], offset)
		p.err = cmp.Or(errA, errB)
		if p.err != nil || !bytes.Equal(a[:n], b[:n]) {
			return
		}
	}
	p.tensors = slices.DeleteFunc(p.tensors, func(other *tensor) bool { return other == t })
}

// finish returns the GGUF tensors, provided that they use the whole checkpoint.
func (p *planner) finish() ([]*tensor, error) {
	if p.err == nil && len(p.unclaimed) > 0 {
		first := p.unclaimed[slices.Min(slices.Collect(maps.Keys(p.unclaimed)))]
		p.err = fmt.Errorf("tensor %.100q is not part of the architecture that config.json describes", first.Name)
	}
	return p.tensors, p.err
}
