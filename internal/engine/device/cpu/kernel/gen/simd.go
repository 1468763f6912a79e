package main

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Helpers that let kernels be written as expressions. Each result is a fresh register.

type (
	op  = operand.Op
	mem = operand.Mem
	vec = reg.VecVirtual
	gp  = reg.GPVirtual
)

const (
	lanes       = 8
	vectorBytes = 32
	cacheLine   = 64
)

// zmm is set while a file of 512-bit kernels is being written. Vectors then have twice the lanes, and there are twice
// as many registers.
var zmm bool

// registerBytes is the size of a vector in the current file.
func registerBytes() int {
	if zmm {
		return 2 * vectorBytes
	}
	return vectorBytes
}

func newVector() vec {
	if zmm {
		return asm.ZMM()
	}
	return asm.YMM()
}

// move loads or stores a vector of integers.
func move(from, to op) {
	if zmm {
		asm.VMOVDQU32(from, to)
	} else {
		asm.VMOVDQU(from, to)
	}
}

// constants holds the vectors that the current file has defined.
var constants map[[2][8]uint32]mem

// held are the constants that the current function keeps in registers, and uses counts its uses of the others.
var (
	held map[[8]uint32]vec
	uses map[[8]uint32]int
)

// holdConstants emits body with the n constants that it uses most in registers, which spares it as many loads.
func holdConstants(n int, body func()) {
	file, defined := asm, maps.Clone(constants)
	// A trial run, whose instructions are thrown away, counts the uses.
	asm = build.NewContext()
	uses = map[[8]uint32]int{}
	asm.Function("trial")
	asm.SignatureExpr(currentSignature)
	body()
	asm = file
	constants = defined
	byUse := slices.SortedFunc(maps.Keys(uses), func(a, b [8]uint32) int {
		return cmp.Or(uses[b]-uses[a], slices.Compare(a[:], b[:]))
	})
	registers := map[[8]uint32]vec{}
	for _, words := range byUse[:min(n, len(byUse))] {
		registers[words] = inRegister(constant(words))
	}
	held = registers
	body()
	held = nil
}

// constant repeats 8 dwords to fill a vector. It may be a shared register, which must not be written to.
func constant(words [8]uint32) op {
	if register, ok := held[words]; ok {
		return register
	}
	if uses != nil {
		uses[words]++
	}
	return constantHalves(words, words)
}

// constantHalves defines a vector in memory. Only a 512-bit one has the high half.
func constantHalves(low, high [8]uint32) mem {
	key := [2][8]uint32{low, high}
	if _, ok := constants[key]; !ok {
		constants[key] = asm.StaticGlobal(fmt.Sprintf("constant%d", len(constants)))
		asm.DataAttributes(attr.RODATA | attr.NOPTR)
		for i := range registerBytes() / 4 {
			asm.AddDatum(4*i, operand.U32(key[i/lanes][i%lanes]))
		}
	}
	return constants[key]
}

func eachDword(x uint32) op  { return constant([8]uint32{x, x, x, x, x, x, x, x}) }
func eachWord(x int) op      { return eachDword(uint32(uint16(x)) * 0x00010001) }
func eachByte(x int) op      { return eachDword(uint32(uint8(x)) * 0x01010101) }
func eachFloat(x float32) op { return eachDword(math.Float32bits(x)) }

func imm(n int) op   { return operand.U8(n) }
func imm32(n int) op { return operand.U32(n) }

func at(base reg.Register, offset int) mem { return mem{Base: base, Disp: offset} }

// inRegister loads x unless it is a register already.
func inRegister(x op) vec {
	if v, ok := x.(vec); ok {
		return v
	}
	v := newVector()
	move(x, v)
	return v
}

// repeated loads 32 bytes, into both halves of a 512-bit vector.
func repeated(m mem) vec {
	if zmm {
		return convert(asm.VBROADCASTI64X4, m)
	}
	return inRegister(m)
}

// joined makes a 512-bit vector of the low half of one, and 32 more bytes.
func joined(low vec, high op) vec {
	dst := asm.ZMM()
	asm.VINSERTI64X4(imm(1), high, low, dst)
	return dst
}

// apply emits a two-operand instruction. Only b may stay in memory.
func apply(instruction func(b, a, dst op), a, b op) vec {
	dst := newVector()
	instruction(b, inRegister(a), dst)
	return dst
}

// applyAny is apply for the instructions that also have masked forms.
func applyAny(instruction func(...op), a, b op) vec {
	return apply(func(b, a, dst op) { instruction(b, a, dst) }, a, b)
}

func convert(instruction func(...op), x op) vec {
	dst := newVector()
	instruction(x, dst)
	return dst
}

// bitwise emits an operation that AVX2 and AVX-512 have different instructions for.
func bitwise(avx2 func(b, a, dst op), avx512 func(...op), a, b op) vec {
	if zmm {
		return applyAny(avx512, a, b)
	}
	return apply(avx2, a, b)
}

func and(a, b op) vec      { return bitwise(asm.VPAND, asm.VPANDD, a, b) }
func or(a, b op) vec       { return bitwise(asm.VPOR, asm.VPORD, a, b) }
func xor(a, b op) vec      { return bitwise(asm.VPXOR, asm.VPXORD, a, b) }
func addInt(a, b op) vec   { return applyAny(asm.VPADDD, a, b) }
func addWords(a, b op) vec { return applyAny(asm.VPADDW, a, b) }
func add(a, b op) vec      { return applyAny(asm.VADDPS, a, b) }
func sub(a, b op) vec      { return applyAny(asm.VSUBPS, a, b) }
func mul(a, b op) vec      { return applyAny(asm.VMULPS, a, b) }
func div(a, b op) vec      { return applyAny(asm.VDIVPS, a, b) }
func toFloat(x op) vec     { return convert(asm.VCVTDQ2PS, x) }
func fromHalves(x op) vec  { return convert(asm.VCVTPH2PS, x) }
func broadcast(x op) vec   { return convert(asm.VBROADCASTSS, x) }

// dotWords multiplies 16-bit numbers and adds each pair of products.
func dotWords(a, b op) vec { return applyAny(asm.VPMADDWD, a, b) }

// blendWords takes the low 16 bits of each lane from low, and the rest from high.
func blendWords(low, high op) vec {
	if !zmm {
		dst := asm.YMM()
		asm.VPBLENDW(imm(0x55), low, inRegister(high), dst)
		return dst
	}
	const secondIfFirstElseThird = 0xca
	dst := newVector()
	move(eachDword(0xffff0000), dst)
	asm.VPTERNLOGD(imm(secondIfFirstElseThird), low, inRegister(high), dst)
	return dst
}

// keepBits keeps the bits of x that are set in mask, and overwrites the rest with those of other. It needs AVX-512.
func keepBits(x vec, mask, other op) vec {
	const firstIfThirdElseSecond = 0xe4
	asm.VPTERNLOGD(imm(firstIfThirdElseSecond), mask, inRegister(other), x)
	return x
}

// lowWords narrows lanes that hold 16 bits, so that they fill half a vector.
func lowWords(x vec) op {
	if !zmm {
		return applyAny(asm.VPERMQ, applyAny(asm.VPACKUSDW, x, x), imm(0b10_00)).AsX()
	}
	dst := asm.YMM()
	asm.VPMOVDW(x, dst)
	return dst
}

// negativeBytes is all ones in each byte that is negative. It needs AVX-512.
func negativeBytes(x op) vec {
	top := and(shift(x, -7), eachByte(1))
	return applyAny(asm.VPSUBB, zero(), top)
}

// laneMask returns one of AVX-512's mask registers.
func laneMask(bits uint32) op {
	number, mask := asm.GP32(), asm.K()
	asm.MOVL(operand.U32(bits), number)
	asm.KMOVW(number, mask)
	return mask
}

// lookUp replaces each byte of index with that entry of a 16-byte table.
func lookUp(table, index op) vec { return applyAny(asm.VPSHUFB, table, index) }

// mulAdd adds a·b to sum, in place.
func mulAdd(sum vec, a, b op) { asm.VFMADD231PS(b, inRegister(a), sum) }

// addProductTo adds a·b to a sum in memory, and overwrites a.
func addProductTo(sum mem, a, b vec) {
	asm.VFMADD213PS(sum, b, a)
	asm.VMOVUPS(a, sum)
}

func zero() vec {
	v := newVector()
	asm.VXORPS(v, v, v)
	return v
}

func zeros(n int) []vec {
	all := make([]vec, n)
	for i := range all {
		all[i] = zero()
	}
	return all
}

// shift moves the bits of each lane up, or down if by is negative.
func shift(x op, by int) op {
	switch {
	case by > 0:
		return applyAny(asm.VPSLLD, x, imm(by))
	case by < 0:
		return applyAny(asm.VPSRLD, x, imm(-by))
	}
	return x
}

// bitsOf extracts an unsigned field from each lane.
func bitsOf(x op, from, width int) op {
	if from+width == 32 {
		return shift(x, -from)
	}
	return and(shift(x, -from), eachDword(1<<width-1))
}

// noByte makes pickBytes write a zero.
const noByte = -1

// pickBytes rearranges the four bytes of each lane.
func pickBytes(x op, from ...int) vec { return lookUp(x, constant(byteOrder(from...))) }

// byteOrder is the shuffle for pickBytes.
func byteOrder(from ...int) (index [8]uint32) {
	for lane := range index {
		for i, source := range from {
			choice := uint32(0x80)
			if source != noByte {
				choice = uint32(lane%4*4 + source)
			}
			index[lane] |= choice << (8 * i)
		}
	}
	return index
}

// fold combines all lanes of x, and leaves the result in each.
func fold(x vec, combine func(a, b op) vec) vec {
	swapped := asm.YMM()
	asm.VPERM2F128(imm(1), x, x, swapped)
	return foldHalves(combine(x, swapped), combine)
}

// foldHalves combines the four lanes of each half of x, and leaves the result in each of them.
func foldHalves(x vec, combine func(a, b op) vec) vec {
	x = combine(x, applyAny(asm.VPSHUFD, x, imm(0b01_00_11_10)))
	return combine(x, applyAny(asm.VPSHUFD, x, imm(0b10_11_00_01)))
}
