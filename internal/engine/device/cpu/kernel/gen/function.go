package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Helpers for arguments, loops and stack space.

// The current function's signature, and the number of its labels.
var (
	currentSignature string
	labels           int
)

// function emits a function whose pointers do not escape.
func function(name, signature string, body func()) {
	currentSignature = "func" + signature
	labels = 0
	asm.Function(name)
	asm.SignatureExpr(currentSignature)
	asm.Pragma("noescape")
	body()
	asm.VZEROUPPER()
	asm.RET()
}

func argument(name string) gp {
	r := asm.GP64()
	asm.Load(asm.Param(name), r)
	return r
}

// strideArgument loads a count of floats as a count of bytes.
func strideArgument(name string) gp {
	r := argument(name)
	asm.SHLQ(imm(2), r)
	return r
}

// slot is where an argument or a result lies. Floats go through it directly, since avo would move them with SSE
// instructions, which stall some processors in the midst of AVX code.
func slot(c gotypes.Component) mem {
	resolved, err := c.Resolve()
	if err != nil {
		panic(err)
	}
	return resolved.Addr
}

// floatArgument loads a float into every lane.
func floatArgument(name string) vec {
	x := asm.XMM()
	asm.VMOVSS(slot(asm.Param(name)), x)
	return broadcast(x)
}

func returnFloat(v vec) { asm.VMOVSS(v.AsX(), slot(asm.ReturnIndex(0))) }

func copyOf(r reg.Register) gp {
	c := asm.GP64()
	asm.MOVQ(r, c)
	return c
}

func address(m mem) gp {
	r := asm.GP64()
	asm.LEAQ(m, r)
	return r
}

func advance(r reg.Register, bytes int) { asm.ADDQ(operand.I32(bytes), r) }

func advanceAll(registers []gp, bytes int) {
	for _, r := range registers {
		advance(r, bytes)
	}
}

func newLabel() operand.LabelRef {
	labels++
	return operand.LabelRef(fmt.Sprintf("label%d", labels))
}

func here() operand.LabelRef {
	label := newLabel()
	asm.Label(string(label))
	return label
}

// repeat runs body count times, which must be at least once, and uses count up.
func repeat(count gp, body func()) {
	top := here()
	body()
	asm.DECQ(count)
	asm.JNZ(top)
}

// whileAtLeast runs body and takes step off count, for as long as count is at least step.
func whileAtLeast(count gp, step int, body func()) {
	done := newLabel()
	asm.CMPQ(count, operand.I32(step))
	asm.JL(done)
	top := here()
	body()
	asm.SUBQ(operand.I32(step), count)
	asm.CMPQ(count, operand.I32(step))
	asm.JGE(top)
	asm.Label(string(done))
}

// alignedStack returns stack space that begins on a cache line.
func alignedStack(bytes int) gp {
	base := address(asm.AllocLocal(bytes + cacheLine).Offset(cacheLine - 1))
	asm.ANDQ(operand.I32(-cacheLine), base)
	return base
}

// rowsAt addresses n rows that are stride bytes apart. Moving the returned bases moves all rows.
func rowsAt(base, stride gp, n int) (rows []mem, bases []gp) {
	for i := range n {
		if i > 0 && i%3 == 0 {
			base = address(mem{Base: base, Index: stride, Scale: 2})
			asm.ADDQ(stride, base)
		}
		if i%3 == 0 {
			rows = append(rows, at(base, 0))
			bases = append(bases, base)
		} else {
			rows = append(rows, mem{Base: base, Index: stride, Scale: uint8(i % 3)})
		}
	}
	return rows, bases
}
