package tower

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"strata/internal/engine/device"
	"strata/internal/files/gguf"
)

const (
	projectorType = "qwen3vl_merger"
	// largestCount is far above any tower's dimensions, and low enough that their products can't overflow.
	largestCount = 1 << 16
	// largestSide bounds a patch's side in pixels, and a token's in patches.
	largestSide = 64
)

// names are those of a tower's tensors, without ".weight" and ".bias". The layers' follow "v.blk.N.".
type names struct {
	patches, table                   string
	norm1, norm2, up, down           string
	mergerNorm, mergerUp, mergerDown string
}

var (
	mmprojNames = names{
		"v.patch_embd", "v.position_embd", "ln1", "ln2", "ffn_up", "ffn_down", "v.post_ln", "mm.0", "mm.2",
	}
	// ollamaNames are in the model files that ollama wrote for its own engine.
	ollamaNames = names{
		"v.patch_embed", "v.pos_embed", "norm1", "norm2", "mlp.linear_fc1", "mlp.linear_fc2",
		"v.merger.norm", "v.merger.linear_fc1", "v.merger.linear_fc2",
	}
)

// builder makes a Tower of a header. It keeps the first error, and after it returns values that are safe to compute
// with, so that the description needs no error handling of its own.
type builder struct {
	*Tower
	prefix  string // of the keys
	names   names
	epsilon float32
	used    map[*gguf.Tensor]bool
	err     error
}

func build(files *gguf.Files) (*Tower, error) {
	b := &builder{Tower: &Tower{Identity: files.Identity(), files: files}, used: map[*gguf.Tensor]bool{}}
	if err := b.recognise(); err != nil {
		return nil, err
	}
	b.readKeys()
	b.patches = device.Linear{Weight: b.patchWeight(), Bias: b.vector(b.names.patches+".bias", b.hidden)}
	b.readTable()
	for i := range b.count("block_count", largestCount) {
		if b.err == nil {
			b.layers = append(b.layers, b.layer(fmt.Sprintf("v.blk.%d.", i)))
		}
	}
	b.Width = b.rowsOf(b.names.mergerDown)
	b.merger = b.feedForward(b.names.mergerNorm, b.names.mergerUp, b.names.mergerDown,
		b.tokenPatches()*b.hidden, b.Width, device.GELUErf)
	for _, t := range files.Tensors {
		isTowers := strings.HasPrefix(t.Name, "v.") || strings.HasPrefix(t.Name, "mm.")
		b.check(b.used[t] || !isTowers,
			"the tensor %.100q would change the vision tower's result, and is not supported", t.Name)
	}
	return b.Tower, b.err
}

// recognise tells the two kinds of files apart.
func (b *builder) recognise() error {
	meta := b.files.Meta
	architecture, _ := meta.String("general.architecture")
	b.prefix = architecture + ".vision."
	if architecture != "clip" {
		b.names = ollamaNames
		if b.files.Tensor(b.names.patches+".weight") == nil {
			return errors.New("this file holds no vision tower; a tower's file usually has mmproj in its name")
		}
		return nil
	}
	b.names = mmprojNames
	kind, ok := meta.String("clip.projector_type")
	if !ok { // a file that also hears has a key for each sense
		kind, _ = meta.String("clip.vision.projector_type")
	}
	if kind != projectorType {
		return fmt.Errorf("the projector type is %.40q, and only %s is supported; use the model's own mmproj file",
			kind, projectorType)
	}
	return nil
}

func (b *builder) check(holds bool, format string, args ...any) {
	if !holds && b.err == nil {
		b.err = fmt.Errorf(format, args...)
	}
}

func (b *builder) readKeys() {
	meta := b.files.Meta
	flags, _ := meta.Bools(b.prefix + "is_deepstack_layers")
	indices, _ := meta.Ints(b.prefix + "deepstack_visual_indexes")
	b.check(!slices.Contains(flags, true) && len(indices) == 0,
		"this vision tower has deepstack layers, as Qwen3-VL's do, which are not supported")
	gelu, stated := meta.Bool("clip.use_gelu")
	silu, _ := meta.Bool("clip.use_silu")
	b.check((gelu || !stated) && !silu, "this vision tower's activation is not GELU, which alone is supported")

	b.hidden = b.count("embedding_length", largestCount)
	b.heads = b.count("attention.head_count", largestCount)
	b.check(b.hidden%(4*b.heads) == 0, "the vision tower's width, %d, is not %d heads of a multiple of 4",
		b.hidden, b.heads)
	b.patchSide = b.count("patch_size", largestSide)
	b.mergeSide = 2
	if meta[b.prefix+"spatial_merge_size"] != nil {
		b.mergeSide = b.count("spatial_merge_size", largestSide)
	}
	b.epsilon = float32(b.positiveOr("attention.layer_norm_epsilon", 1e-6))
	b.ropeBase = b.positiveOr("rope.freq_base", 10000)
	b.mean = b.perChannel("image_mean")
	b.std = b.perChannel("image_std")
	b.check(slices.Min(b.std[:]) > 0, "%simage_std is %v; it must be positive", b.prefix, b.std)
}

func (b *builder) count(name string, most int) int {
	n, ok := b.files.Meta.Int(b.prefix + name)
	b.check(ok, "the key %s%s is missing, or is not an integer", b.prefix, name)
	b.check(1 <= n && n <= most, "%s%s is %d; it must be from 1 to %d", b.prefix, name, n, most)
	if b.err != nil {
		return 1
	}
	return n
}

func (b *builder) positiveOr(name string, usual float64) float64 {
	if b.files.Meta[b.prefix+name] == nil {
		return usual
	}
	x, _ := b.files.Meta.Float(b.prefix + name)
	b.check(x > 0 && !math.IsInf(x, 0), "the key %s%s is not a positive number", b.prefix, name)
	return x
}

// perChannel gives Qwen's values where ollama's files have none.
func (b *builder) perChannel(name string) [channels]float32 {
	values := [channels]float32{0.5, 0.5, 0.5}
	if b.files.Meta[b.prefix+name] != nil {
		stated, _ := b.files.Meta.Floats(b.prefix + name)
		b.check(len(stated) == channels, "the key %s%s is not %d numbers", b.prefix, name, channels)
		copy(values[:], stated)
	}
	return values
}

// tensor returns one that must be there with the given shape, or nil once there is an error.
func (b *builder) tensor(name string, shape ...int) *gguf.Tensor {
	t := b.files.Tensor(name)
	b.check(t != nil, "the vision tower's tensor %s is missing", name)
	if t != nil {
		b.check(slices.Equal(t.Shape, shape), "the vision tower's tensor %s has the shape %v, not %v",
			name, t.Shape, shape)
	}
	if b.err != nil {
		return nil
	}
	b.used[t] = true
	return t
}

// rowsOf gives a size that not every file has a key for.
func (b *builder) rowsOf(name string) int {
	if t := b.files.Tensor(name + ".weight"); t != nil {
		return min(max(t.Rows(), 1), largestCount)
	}
	return 1
}

func (b *builder) add(w device.Weight) *device.Weight {
	w.Index = len(b.weights)
	w.Count = 1
	b.weights = append(b.weights, &w)
	return &w
}

// part lists rows×cols numbers of a tensor, after so many others.
func (b *builder) part(t *gguf.Tensor, form device.Form, skipped, rows, cols int) *device.Weight {
	if t == nil {
		return nil
	}
	b.check(cols%t.Type.BlockValues() == 0, "the vision tower's tensor %s can't be stored as %v", t.Name, t.Type)
	offset := t.Offset + int64(t.Type.RowBytes(skipped))
	return b.add(device.Weight{Form: form, Type: t.Type, Rows: rows, Cols: cols, Source: t.File, Offset: offset})
}

func (b *builder) vector(name string, size int) *device.Weight {
	return b.part(b.tensor(name, size), device.Vector, 0, 1, size)
}

func (b *builder) norm(name string) device.LayerNorm {
	return device.LayerNorm{
		Weight: b.vector(name+".weight", b.hidden), Bias: b.vector(name+".bias", b.hidden), Epsilon: b.epsilon,
	}
}

func (b *builder) linear(name string, rows, cols int) device.Linear {
	return b.stacked(name, 1, rows, cols)[0]
}

// stacked takes apart several products that are stored as one.
func (b *builder) stacked(name string, count, rows, cols int) (all []device.Linear) {
	weight, bias := b.tensor(name+".weight", cols, count*rows), b.tensor(name+".bias", count*rows)
	for i := range count {
		all = append(all, device.Linear{
			Weight: b.part(weight, device.Matrix, i*rows*cols, rows, cols),
			Bias:   b.part(bias, device.Vector, i*rows, 1, rows),
		})
	}
	return all
}

func (b *builder) layer(prefix string) layer {
	l := layer{norm: b.norm(prefix + b.names.norm1)}
	if b.files.Tensor(prefix+"attn_q.weight") != nil {
		l.query = b.linear(prefix+"attn_q", b.hidden, b.hidden)
		l.key = b.linear(prefix+"attn_k", b.hidden, b.hidden)
		l.value = b.linear(prefix+"attn_v", b.hidden, b.hidden)
	} else {
		thirds := b.stacked(prefix+"attn_qkv", 3, b.hidden, b.hidden)
		l.query, l.key, l.value = thirds[0], thirds[1], thirds[2]
	}
	l.out = b.linear(prefix+"attn_out", b.hidden, b.hidden)
	l.feedForward = b.feedForward(prefix+b.names.norm2, prefix+b.names.up, prefix+b.names.down,
		b.hidden, b.hidden, device.GELUTanh)
	b.inner = max(b.inner, b.rowsOf(prefix+b.names.up))
	return l
}

func (b *builder) feedForward(norm, up, down string, in, out int, activation device.Activation) feedForward {
	inner := b.rowsOf(up)
	f := feedForward{b.norm(norm), b.linear(up, inner, in), b.linear(down, out, inner)}
	f.up.Activation = activation
	return f
}

func (b *builder) readTable() {
	name := b.names.table + ".weight"
	b.tableSide = int(math.Sqrt(float64(b.rowsOf(b.names.table))))
	b.table = b.tensor(name, b.hidden, b.tableSide*b.tableSide)
}
