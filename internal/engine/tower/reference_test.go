package tower_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"strata/internal/engine/tower/towertest"
	"strata/internal/files/gguf"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
)

// reference computes an mmproj's tower in float64, by the formulas and a whole picture at a time.
type reference struct{ *gguftest.Model }

func (r reference) key(name string) int {
	n, _ := r.Meta.Int("clip.vision." + name)
	return n
}

func valuesOf(t *gguftest.Tensor) []float32 {
	values := make([]float32, len(t.Data)/t.Type.BlockBytes()*t.Type.BlockValues())
	t.Type.Decode(values, t.Data)
	return values
}

func (r reference) values(name string) []float32 { return valuesOf(r.Tensor(name)) }

func (r reference) linear(name string, x [][]float64, activation func(float64) float64) (out [][]float64) {
	weight, bias := r.values(name+".weight"), r.values(name+".bias")
	for _, row := range x {
		y := make([]float64, len(bias))
		for i := range y {
			sum := float64(bias[i])
			for j, w := range weight[i*len(row):][:len(row)] {
				sum += float64(w) * row[j]
			}
			y[i] = activation(sum)
		}
		out = append(out, y)
	}
	return out
}

func same(x float64) float64    { return x }
func geluErf(x float64) float64 { return x / 2 * (1 + math.Erf(x/math.Sqrt2)) }
func geluTanh(x float64) float64 {
	return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)))
}

func (r reference) norm(name string, x [][]float64) (out [][]float64) {
	weight, bias := r.values(name+".weight"), r.values(name+".bias")
	epsilon, _ := r.Meta.Float("clip.vision.attention.layer_norm_epsilon")
	for _, row := range x {
		var sum, squares float64
		for _, v := range row {
			sum += v
			squares += v * v
		}
		mean, y := sum/float64(len(row)), make([]float64, len(row))
		for i, v := range row {
			y[i] = float64(weight[i])*(v-mean)/math.Sqrt(squares/float64(len(row))-mean*mean+epsilon) + float64(bias[i])
		}
		out = append(out, y)
	}
	return out
}

func addTo(x, y [][]float64) {
	for i, row := range y {
		for j, v := range row {
			x[i][j] += v
		}
	}
}

// places lists each patch's row and column.
func (r reference) places(across, down int) (all [][2]int) {
	m := r.key("spatial_merge_size")
	for row := 0; row < down*m; row += m {
		for col := 0; col < across*m; col += m {
			for i := range m * m {
				all = append(all, [2]int{row + i/m, col + i%m})
			}
		}
	}
	return all
}

func (r reference) embed(pixels []byte, places [][2]int) [][]float64 {
	side, last := r.key("patch_size"), places[len(places)-1]
	mean, _ := r.Meta.Floats("clip.vision.image_mean")
	std, _ := r.Meta.Floats("clip.vision.image_std")
	var patches [][]float64
	for _, at := range places {
		var patch []float64
		for i := range 3 * side * side {
			c, y, x := i/(side*side), at[0]*side+i/side%side, at[1]*side+i%side
			value := float64(pixels[3*(y*(last[1]+1)*side+x)+c])
			patch = append(patch, (value/255-float64(mean[c]))/float64(std[c]))
		}
		patches = append(patches, patch)
	}
	x := r.linear("v.patch_embd", patches, same)
	second, table, s := r.values("v.patch_embd.weight.1"), r.values("v.position_embd.weight"), r.key("image_size")/side
	for p, row := range x {
		for i, w := range second {
			row[i/len(patches[p])] += float64(w) * patches[p][i%len(patches[p])]
		}
		tent := func(entry, axis int) float64 {
			return max(0, 1-math.Abs(float64(entry)-float64(places[p][axis]*(s-1))/float64(last[axis])))
		}
		for entry := range s * s {
			share := tent(entry/s, 0) * tent(entry%s, 1)
			for i := range row {
				row[i] += share * float64(table[entry*len(row)+i])
			}
		}
	}
	return x
}

func (r reference) attend(qkv [][]float64, places [][2]int) (out [][]float64) {
	width := r.key("embedding_length")
	d := width / r.key("attention.head_count")
	for p, row := range qkv {
		for head := range slices.Chunk(row[:2*width], d) {
			for i := range d / 2 {
				sin, cos := math.Sincos(float64(places[p][i/(d/4)]) * math.Pow(10000, -float64(i%(d/4))/float64(d/4)))
				head[i], head[i+d/2] = head[i]*cos-head[i+d/2]*sin, head[i]*sin+head[i+d/2]*cos
			}
		}
	}
	for _, row := range qkv {
		mixed := make([]float64, width)
		for h := 0; h < width; h += d {
			var total float64
			for _, other := range qkv {
				var score float64
				for i := h; i < h+d; i++ {
					score += row[i] * other[width+i]
				}
				weight := math.Exp(score / math.Sqrt(float64(d)))
				total += weight
				for i := h; i < h+d; i++ {
					mixed[i] += weight * other[2*width+i]
				}
			}
			for i := h; i < h+d; i++ {
				mixed[i] /= total
			}
		}
		out = append(out, mixed)
	}
	return out
}

func (r reference) encode(pixels []byte, across, down int) (embeddings []float32) {
	places := r.places(across, down)
	x := r.embed(pixels, places)
	for layer := range r.key("block_count") {
		l := fmt.Sprintf("v.blk.%d.", layer)
		addTo(x, r.linear(l+"attn_out", r.attend(r.linear(l+"attn_qkv", r.norm(l+"ln1", x), same), places), same))
		addTo(x, r.linear(l+"ffn_down", r.linear(l+"ffn_up", r.norm(l+"ln2", x), geluTanh), same))
	}
	var tokens [][]float64
	for group := range slices.Chunk(r.norm("v.post_ln", x), len(x)/(across*down)) {
		tokens = append(tokens, slices.Concat(group...))
	}
	for _, v := range slices.Concat(r.linear("mm.2", r.linear("mm.0", tokens, geluErf), same)...) {
		embeddings = append(embeddings, float32(v))
	}
	return embeddings
}

func TestTheReferenceMatchesTransformers(t *testing.T) {
	f := towertest.Load(t)
	p := f.Pictures["small"]
	got := reference{gguftest.Load(t, f.Path)}.encode(f.Pixels(t, p), p.Grid[0], p.Grid[1])
	if off := towertest.Distance(got, f.Values(p.Embeddings)); !(off < 2e-5) {
		t.Errorf("an embedding is off by %.2g", off)
	}
}

// shape describes a tower with random weights.
type shape struct {
	kind                               quant.Type
	layers, hidden, heads, inner, text int
	patchSide, mergeSide, tableSide    int
}

// random stores a matrix as F16 if its rows are not whole blocks, as llama.cpp's converter does.
func (s shape) random(t *testing.T) *gguftest.Model {
	t.Helper()
	rng := rand.New(rand.NewPCG(1, 2))
	m := gguftest.New(t, gguf.Metadata{
		"general.architecture": "clip", "clip.projector_type": "qwen3vl_merger",
		"clip.vision.attention.layer_norm_epsilon": float32(1e-3),
		"clip.vision.image_mean":                   []float32{0.48, 0.46, 0.41},
		"clip.vision.image_std":                    []float32{0.27, 0.26, 0.28},
	})
	for key, n := range map[string]int{
		"block_count": s.layers, "embedding_length": s.hidden, "attention.head_count": s.heads,
		"patch_size": s.patchSide, "spatial_merge_size": s.mergeSide, "image_size": s.patchSide * s.tableSide,
	} {
		m.Meta["clip.vision."+key] = uint32(n)
	}
	add := func(name string, kind quant.Type, size float64, dims ...int) {
		n := 1
		for _, dim := range dims {
			n *= dim
		}
		if dims[0]%kind.BlockValues() != 0 {
			kind = quant.F16
		}
		data := quanttest.Weights(rng, kind, n, float32(size))
		m.Tensors = append(m.Tensors, &gguftest.Tensor{Name: name, Type: kind, Shape: dims, Data: data})
	}
	linear := func(name string, cols, rows int) {
		add(name+".weight", s.kind, 1/math.Sqrt(float64(cols)), cols, rows)
		add(name+".bias", quant.F32, 0.3, rows)
	}
	norm := func(name string) {
		add(name+".weight", quant.F32, 1, s.hidden)
		add(name+".bias", quant.F32, 0.3, s.hidden)
	}
	for _, name := range []string{"v.patch_embd.weight", "v.patch_embd.weight.1"} {
		add(name, s.kind, 0.4/float64(s.patchSide), s.patchSide, s.patchSide, 3, s.hidden)
	}
	add("v.patch_embd.bias", quant.F32, 0.3, s.hidden)
	add("v.position_embd.weight", quant.F32, 1, s.hidden, s.tableSide*s.tableSide)
	for layer := range s.layers {
		l := fmt.Sprintf("v.blk.%d.", layer)
		norm(l + "ln1")
		norm(l + "ln2")
		linear(l+"attn_qkv", s.hidden, 3*s.hidden)
		linear(l+"attn_out", s.hidden, s.hidden)
		linear(l+"ffn_up", s.hidden, s.inner)
		linear(l+"ffn_down", s.inner, s.hidden)
	}
	joined := s.mergeSide * s.mergeSide * s.hidden
	norm("v.post_ln")
	linear("mm.0", joined, joined)
	linear("mm.2", joined, s.text)
	return m
}

func (s shape) noise(across, down int) []byte {
	side := s.patchSide * s.mergeSide
	pixels := make([]byte, 3*across*down*side*side)
	_, _ = rand.NewChaCha8([32]byte{}).Read(pixels)
	return pixels
}
