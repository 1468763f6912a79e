package kernel

import (
	"unsafe"

	"strata/internal/files/quant"
)

// inVectors is how much of x the assembly takes.
func inVectors(x []float32) int { return len(x) &^ (lanes - 1) }

// start points to x, which must have n values.
func start(x []float32, n int) *float32 { return unsafe.SliceData(x[:n:len(x)]) }

func (k *avx2) Dot(x, y []float32) float32 {
	n := inVectors(x)
	return dotVectors(start(x, n), start(y, n), n) + k.plain.Dot(x[n:], y[n:])
}

func (k *avx2) Scale(dst, x []float32, factor float32) {
	n := inVectors(dst)
	scaleVectors(start(dst, n), start(x, n), factor, n)
	k.plain.Scale(dst[n:], x[n:], factor)
}

func (k *avx2) AddScaled(dst, x []float32, factor float32) {
	n := inVectors(dst)
	addScaledVectors(start(dst, n), start(x, n), factor, n)
	k.plain.AddScaled(dst[n:], x[n:], factor)
}

func (k *avx2) Mul(dst, x, y []float32, factor float32) {
	n := inVectors(dst)
	mulVectors(start(dst, n), start(x, n), start(y, n), factor, n)
	k.plain.Mul(dst[n:], x[n:], y[n:], factor)
}

func (k *avx2) AddProduct(dst, x, y []float32) {
	n := inVectors(dst)
	addProductVectors(start(dst, n), start(x, n), start(y, n), n)
	k.plain.AddProduct(dst[n:], x[n:], y[n:])
}

func (k *avx2) AddPositive(dst, x []float32) {
	n := inVectors(dst)
	addPositiveVectors(start(dst, n), start(x, n), n)
	k.plain.AddPositive(dst[n:], x[n:])
}

func (k *avx2) Sigmoid(dst, x, y []float32) {
	n := inVectors(dst)
	sigmoidVectors(start(dst, n), start(x, n), start(y, n), n)
	k.plain.Sigmoid(dst[n:], x[n:], y[n:])
}

func (k *avx2) Silu(dst, x, y []float32) {
	n := inVectors(dst)
	siluVectors(start(dst, n), start(x, n), start(y, n), n)
	k.plain.Silu(dst[n:], x[n:], y[n:])
}

func (*avx2) Exp(x []float32) float32 {
	n := inVectors(x)
	largest := maxVectors(start(x, n), n)
	for _, v := range x[n:] {
		largest = max(largest, v)
	}
	return expVectors(start(x, n), largest, n) + expLess(x[n:], largest)
}

func (k *avx2) FirstAbove(x []float32, limit float32) int {
	n := inVectors(x)
	passed := vectorsNotAbove(start(x, n), limit, n)
	return passed + k.plain.FirstAbove(x[passed:], limit)
}

func (k *avx2) Store(dst []byte, t quant.Type, x []float32) {
	switch t {
	case quant.Q8_0:
		k.storeBlocks(dst, x, k)
	case quant.F16:
		n := inVectors(x)
		halveVectors(unsafe.SliceData(dst[:2*n]), start(x, n), n)
		k.plain.Store(dst[2*n:], t, x[n:])
	default:
		k.plain.Store(dst, t, x)
	}
}
