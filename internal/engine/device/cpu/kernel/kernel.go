// Package kernel has the CPU's inner loops: a plain Go version of each, which is the reference and serves every
// processor, and SIMD versions for x86.
//
// Within one variant, every result is bit-identical however the work around it is cut up: for any number of
// tokens, and any strip of a matrix's rows. The SIMD variants also give the same bits as each other, at either width.
package kernel

import (
	"slices"
	"strings"

	"strata/internal/files/quant"
)

//go:generate go run -C gen . ..

const (
	// BundleTokens are rounded side by side; see Rounded.
	BundleTokens = 36
	// StripRows is what the first row of a strip must be a multiple of.
	StripRows = 16
)

// Matrix is weights in the layout of the Set that packed them.
type Matrix struct {
	Type       quant.Type
	Rows, Cols int
	Data       []byte
}

// PackedBytes is the size of a packed matrix, which differs from the file's only by rows of padding.
func PackedBytes(t quant.Type, rows, cols int) int {
	height := PanelRows(t)
	return (rows + height - 1) / height * height * t.RowBytes(cols)
}

// PanelRows is the number of rows that SIMD variants interleave.
func PanelRows(t quant.Type) int {
	if t.IsFloat() {
		return 16
	}
	return 8
}

// Strip returns up to n rows from first on.
func (m Matrix) Strip(first, n int) Matrix {
	return Matrix{m.Type, min(n, m.Rows-first), m.Cols, m.Data[first*m.Type.RowBytes(m.Cols):]}
}

// Cached is a list of rows in the KV cache, which lives outside the Go heap.
type Cached struct {
	Type quant.Type // F16, F32 or Q8_0
	Rows []*byte
}

// Set is one variant's kernels. It has scratch space, so each thread needs its own.
type Set interface {
	// Pack fills m from rows as a file stores them.
	Pack(m Matrix, rows []byte)
	// Unpack is the reverse of Pack.
	Unpack(rows []byte, m Matrix)
	// Row decodes row i of m.
	Row(dst []float32, m Matrix, i int)
	// Round fills in one token of dst from x.
	Round(dst Rounded, token int, x []float32)
	// MulQuantised sets out[t·stride+i] to row i times token t of x, whose group is the type's GroupFor.
	MulQuantised(out []float32, stride int, m Matrix, x Rounded)
	// MulFloat sets out[t·stride+i] to row i times token t, which is row t of x.
	MulFloat(out []float32, stride int, m Matrix, x []float32, tokens int)

	// Dot is the sum of x·y.
	Dot(x, y []float32) float32
	// Scale sets dst to factor·x.
	Scale(dst, x []float32, factor float32)
	// AddScaled adds factor·x to dst.
	AddScaled(dst, x []float32, factor float32)
	// Mul sets dst to factor·x·y.
	Mul(dst, x, y []float32, factor float32)
	// AddProduct adds x·y to dst.
	AddProduct(dst, x, y []float32)
	// AddPositive adds max(x, 0) to dst.
	AddPositive(dst, x []float32)
	// Sigmoid sets dst to σ(x)·y.
	Sigmoid(dst, x, y []float32)
	// Silu sets dst to x·σ(x)·y.
	Silu(dst, x, y []float32)
	// Exp sets x to exp(x − max x), and returns the sum.
	Exp(x []float32) float32
	// FirstAbove is the index of the first number above limit, or len(x).
	FirstAbove(x []float32, limit float32) int
	// Store writes x in one of the types of Cached.
	Store(dst []byte, t quant.Type, x []float32)

	// Score sets scores[h·stride+i] to head h's query times row i. Each is width long.
	Score(scores []float32, stride int, queries []float32, width int, keys Cached)
	// Mix adds to head h's output weights[h·stride+i] times what lies offset bytes into row i, for each i.
	Mix(out []float32, width int, weights []float32, stride int, values Cached, offset int)
	// AttendAll sets each of some rows of out to softmax(query·keys / sqrt(Width)) values, over all the patches. Rows
	// of out and of queries are stride apart.
	AttendAll(out, queries []float32, stride, rows int, head Patches)
	// Delta takes steps of the gated delta rule from state, and leaves the last S in next, which may be state. The
	// order of S's numbers is the variant's own.
	Delta(next, state []float32, steps []DeltaStep)
}

// DeltaStep is S = Decay·S; S += Key ⊗ Rate·(Value − SᵀKey); Out = SᵀQuery.
type DeltaStep struct {
	Out, Query, Key, Value []float32
	Decay, Rate            float32
	// Overlap is the product of Query and Key.
	Overlap float32
}

// Limits is implemented by the SIMD sets, to measure the processor's peak rates. Go can't interrupt a call, so each
// should last well under a millisecond.
type Limits interface {
	// Stream reads data as fast as one core can.
	Stream(data []byte)
	// Spin does multiply-adds in registers, with the instructions that the set's products use: of float32, or of int8
	// with the narrowest sums, which have 32 bits with VNNI and 16 without.
	Spin(float bool, madds int)
}

// Variant is a set of kernels for one kind of processor.
type Variant struct {
	// Name is part of the identity of stored prefixes, so it must not depend on Width, which changes no result.
	Name string
	// Width says which products use 512-bit registers. It is chosen by timing, and may differ from run to run.
	Width Width
	// Panels is set if Pack interleaves rows. Otherwise it leaves them as their file stores them.
	Panels bool
	New    func() Set
}

// Width says which work uses 512-bit registers.
type Width struct {
	// Float is for the float products of several tokens, attention and DeltaNet. Quantised is for the quantised
	// products of several tokens.
	Float, Quantised bool
	// OneToken has the codebook types whose products with one token use them.
	OneToken TypeSet
}

// TypeSet says of each type whether it is a member.
type TypeSet [quant.Q2_0 + 1]bool

// String describes the variant to a user.
func (v Variant) String() string {
	var wide []string
	switch {
	case v.Width.Float && v.Width.Quantised:
		wide = append(wide, "products")
	case v.Width.Float:
		wide = append(wide, "float products")
	case v.Width.Quantised:
		wide = append(wide, "quantised products")
	}
	if v.Width.OneToken != (TypeSet{}) {
		wide = append(wide, "look-ups")
	}
	if len(wide) == 0 {
		return v.Name
	}
	return v.Name + " with 512-bit " + strings.Join(wide, " and ")
}

// Plain runs anywhere.
var Plain = Variant{Name: "plain", New: func() Set { return &plain{} }}

// Variants lists those that this processor can run, the fastest first.
func Variants() []Variant { return slices.Concat(simdVariants(), []Variant{Plain}) }
