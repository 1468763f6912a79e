package main

import (
	"math"

	"github.com/mmcloughlin/avo/operand"
)

// Kernels over vectors of floats. Lengths are multiples of 8; the caller does what is left.

func vectorKernels() {
	elementwise("scaleVectors", "dst, x *float32, factor float32", func() func(dst, x, _ mem) vec {
		factor := floatArgument("factor")
		return func(_, x, _ mem) vec { return mul(factor, x) }
	}, "dst", "x")
	elementwise("addScaledVectors", "dst, x *float32, factor float32", func() func(dst, x, _ mem) vec {
		factor := floatArgument("factor")
		return func(dst, x, _ mem) vec { return plusProduct(dst, factor, x) }
	}, "dst", "x")
	elementwise("mulVectors", "dst, x, y *float32, factor float32", func() func(dst, x, y mem) vec {
		factor := floatArgument("factor")
		return func(_, x, y mem) vec { return mul(mul(factor, x), y) }
	}, "dst", "x", "y")
	elementwise("addProductVectors", "dst, x, y *float32", func() func(dst, x, y mem) vec {
		return func(dst, x, y mem) vec { return plusProduct(dst, x, y) }
	}, "dst", "x", "y")
	elementwise("addPositiveVectors", "dst, x *float32", func() func(dst, x, _ mem) vec {
		nothing := zero()
		return func(dst, x, _ mem) vec { return add(applyAny(asm.VMAXPS, nothing, x), dst) }
	}, "dst", "x")
	elementwise("sigmoidVectors", "dst, x, y *float32", func() func(dst, x, y mem) vec {
		return func(_, x, y mem) vec { return overLogistic(y, x) }
	}, "dst", "x", "y")
	elementwise("siluVectors", "dst, x, y *float32", func() func(dst, x, y mem) vec {
		return func(_, x, y mem) vec { return overLogistic(mul(x, y), x) }
	}, "dst", "x", "y")
	function("dotVectors", "(x, y *float32, n int) float32", dot)
	function("maxVectors", "(x *float32, n int) float32", maximum)
	function("expVectors", "(x *float32, less float32, n int) float32", expAndSum)
	function("vectorsNotAbove", "(x *float32, limit float32, n int) int", notAbove)
	function("halveVectors", "(dst *byte, x *float32, n int)", halve)
	const rounding = "(codes, trailer *byte, tokens int, x *float32, blocks int)"
	function("roundSmall", rounding, func() { round(1, smallTrailer) })
	function("roundWide", rounding, func() { round(wideValues/tileValues, wideTrailer) })
	function("pause", "()", func() { asm.PAUSE() })
}

// elementwise emits a loop that stores the result of an expression over up to three vectors in the first.
func elementwise(name, parameters string, prepare func() func(dst, x, y mem) vec, vectors ...string) {
	function(name, "("+parameters+", n int)", func() {
		index := asm.GP64()
		asm.XORQ(index, index)
		var operands [3]mem
		for i, vector := range vectors {
			operands[i] = mem{Base: argument(vector), Index: index, Scale: 1}
		}
		expression := prepare()
		whileAtLeast(argument("n"), lanes, func() {
			asm.VMOVUPS(expression(operands[0], operands[1], operands[2]), operands[0])
			advance(index, vectorBytes)
		})
	})
}

func plusProduct(addend mem, a, b op) vec {
	sum := inRegister(addend)
	mulAdd(sum, a, b)
	return sum
}

// overLogistic is y / (1 + exp(−x)).
func overLogistic(y, x op) vec {
	return div(y, add(exp(xor(x, eachDword(1<<31))), eachFloat(1)))
}

// exp is accurate to about 2 units in the last place, and passes NaNs on.
func exp(x vec) vec {
	// Beyond this the result is as good as 0 or ∞ to every user, and products stay clear of slow subnormals.
	const limit = 60
	// ln2High has so few bits that its product with the exponent is exact.
	const ln2High = 0.693359375
	x = applyAny(asm.VMINPS, eachFloat(limit), applyAny(asm.VMAXPS, eachFloat(-limit), x))
	exponent := convert(asm.VCVTPS2DQ, mul(x, eachFloat(math.Log2E)))
	whole := toFloat(exponent)
	mulAdd(x, whole, eachFloat(-ln2High))
	mulAdd(x, whole, eachFloat(ln2High-math.Ln2))
	series := inRegister(eachFloat(1.0 / 720))
	for _, coefficient := range []float32{1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2, 1, 1} {
		asm.VFMADD213PS(eachFloat(coefficient), x, series)
	}
	return mul(series, shift(addInt(exponent, eachDword(127)), 23))
}

func dot() {
	x, y, n, sums := argument("x"), argument("y"), argument("n"), zeros(4)
	for _, vectors := range []int{len(sums), 1} {
		whileAtLeast(n, vectors*lanes, func() {
			for i := range vectors {
				mulAdd(sums[i], at(x, i*vectorBytes), at(y, i*vectorBytes))
			}
			advance(x, vectors*vectorBytes)
			advance(y, vectors*vectorBytes)
		})
	}
	returnFloat(fold(add(add(sums[0], sums[1]), add(sums[2], sums[3])), add))
}

func maximum() {
	x, best := argument("x"), inRegister(eachFloat(-math.MaxFloat32))
	whileAtLeast(argument("n"), lanes, func() {
		asm.VMAXPS(at(x, 0), best, best)
		advance(x, vectorBytes)
	})
	returnFloat(fold(best, func(a, b op) vec { return applyAny(asm.VMAXPS, a, b) }))
}

func expAndSum() {
	x, less, sum := argument("x"), floatArgument("less"), zero()
	whileAtLeast(argument("n"), lanes, func() {
		e := exp(sub(at(x, 0), less))
		asm.VMOVUPS(e, at(x, 0))
		asm.VADDPS(e, sum, sum)
		advance(x, vectorBytes)
	})
	returnFloat(fold(sum, add))
}

// notAbove counts the numbers before the first vector that has one above the limit.
func notAbove() {
	const lessThan = 0x11
	x, limit, passed, found := argument("x"), floatArgument("limit"), asm.GP64(), newLabel()
	asm.XORQ(passed, passed)
	whileAtLeast(argument("n"), lanes, func() {
		above := asm.YMM()
		asm.VCMPPS(imm(lessThan), mem{Base: x, Index: passed, Scale: 4}, limit, above)
		asm.VTESTPS(above, above)
		asm.JNZ(found)
		advance(passed, lanes)
	})
	asm.Label(string(found))
	asm.Store(passed, asm.ReturnIndex(0))
}

func halve() {
	dst, x := argument("dst"), argument("x")
	whileAtLeast(argument("n"), lanes, func() {
		asm.VCVTPS2PH(imm(0), inRegister(at(x, 0)), at(dst, 0))
		advance(x, vectorBytes)
		advance(dst, vectorBytes/2)
	})
}

// round gives the same bits as kernel's plain Round.
func round(tiles, trailerBytes int) {
	codes, trailer, x := argument("codes"), argument("trailer"), argument("x")
	tileStride, trailersBytes, blockStride := asm.GP64(), asm.GP64(), asm.GP64()
	asm.IMUL3Q(operand.U32(tileValues), argument("tokens"), tileStride)
	asm.IMUL3Q(operand.U32(trailerBytes), argument("tokens"), trailersBytes)
	asm.IMUL3Q(operand.U32(tiles*tileValues+trailerBytes), argument("tokens"), blockStride)
	// Magnitudes are compared as integers, so that a NaN wins and reaches the scale.
	larger := func(a, b op) vec { return applyAny(asm.VPMAXSD, a, b) }
	repeat(argument("blocks"), func() {
		var largest, magnitudes vec
		for i := range 4 * tiles {
			largest = accumulate(larger, largest, and(at(x, i*vectorBytes), eachDword(1<<31-1)))
		}
		largest = fold(largest, larger)
		asm.VMOVSS(mul(largest, eachFloat(1.0/127)).AsX(), at(trailer, scaleField))
		factor := div(eachFloat(127), larger(largest, eachFloat(1e-30)))
		for tile := range tiles {
			var values [4]vec
			for i := range values {
				values[i] = convert(asm.VCVTPS2DQ, mul(factor, at(x, i*vectorBytes)))
			}
			bytes := applyAny(asm.VPACKSSWB,
				applyAny(asm.VPACKSSDW, values[0], values[1]), applyAny(asm.VPACKSSDW, values[2], values[3]))
			bytes = applyAny(asm.VPERMD, constant([8]uint32{0, 4, 1, 5, 2, 6, 3, 7}), bytes)
			asm.VMOVDQU(bytes, at(codes, 0))
			if tiles == 1 {
				asm.VMOVSS(fold(pairSums(bytes), addWords).AsX(), at(trailer, laneSumsField))
			} else {
				storeWideSums(trailer, tile, bytes)
				sums := foldHalves(pairSums(convert(asm.VPABSB, bytes)), addWords)
				magnitudes = accumulate(largerWords, magnitudes, sums)
			}
			advance(x, 4*vectorBytes)
			asm.ADDQ(tileStride, codes)
		}
		if magnitudes != nil {
			asm.VMOVSS(fold(magnitudes, largerWords).AsX(), at(trailer, magnitudesField))
		}
		asm.ADDQ(trailersBytes, codes)
		asm.ADDQ(blockStride, trailer)
	})
}

func pairSums(bytes vec) vec { return applyAny(asm.VPMADDUBSW, eachByte(1), bytes) }

func largerWords(a, b op) vec { return applyAny(asm.VPMAXSW, a, b) }

// storeWideSums fills in a tile's sums in a wide group's trailer.
func storeWideSums(trailer gp, tile int, bytes vec) {
	laneSums := applyAny(asm.VPERMD, constant([8]uint32{0, 4}), foldHalves(pairSums(bytes), addWords))
	asm.VMOVQ(applyAny(asm.VPMULLW, laneSums, eachWord(commonCentre)).AsX(), at(trailer, excessField+8*tile))
	halves := apply(asm.VPHADDW, laneSums, laneSums)
	asm.VMOVSS(halves.AsX(), at(trailer, halfSumsField+4*tile))
	asm.VPEXTRW(imm(0), dotWords(halves, eachWord(1)).AsX(), at(trailer, tileSumsField+2*tile))
}
