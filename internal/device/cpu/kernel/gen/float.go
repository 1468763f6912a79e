package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"
)

// The product of float weights and float activations. A panel has 16 rows, column by column, and every result is
// one chain of multiply-adds over the columns in order, whichever kernel computes it.

// floatTokens fills the registers: 12 sums, 2 vectors of weights and the activations.
const floatTokens = 6

type floatFormat struct {
	name        string
	columnBytes int
	load        func(column mem) [2]vec
}

func floatProducts() {
	for _, f := range []floatFormat{
		{"F32", 64, func(m mem) [2]vec { return [2]vec{inRegister(m), inRegister(m.Offset(32))} }},
		{"F16", 32, func(m mem) [2]vec { return [2]vec{fromHalves(m), fromHalves(m.Offset(16))} }},
		{"BF16", 32, func(m mem) [2]vec {
			pairs := inRegister(m)
			return [2]vec{inRegister(shift(pairs, 16)), and(pairs, eachDword(0xffff0000))}
		}},
	} {
		const signature = "(weights *byte, columns int, input *float32, inputStride int, out *float32, stride int, resume bool)"
		for tokens := 1; tokens <= floatTokens; tokens++ {
			function(fmt.Sprintf("mul%sBy%d", f.name, tokens), signature, func() { floatProduct(f, 1, tokens) })
		}
		// One token's two sums would wait on each other, so it takes two whole panels at once.
		function("mul"+f.name+"TwoPanels", signature, func() { floatProduct(f, 2, 1) })
	}
}

func floatProduct(f floatFormat, panels, tokens int) {
	columns, weights := argument("columns"), []gp{argument("weights")}
	if panels == 2 {
		second := asm.GP64()
		asm.IMUL3Q(operand.U32(f.columnBytes), columns, second)
		asm.ADDQ(weights[0], second)
		weights = append(weights, second)
	}
	inputs, inputBases := rowsAt(argument("input"), strideArgument("inputStride"), tokens)
	outs, _ := rowsAt(argument("out"), strideArgument("stride"), tokens)

	width := 2 * panels
	sums := zeros(tokens * width)
	result := func(i int) mem { return outs[i/width].Offset(i % width * vectorBytes) }
	resume, fresh := asm.GP8(), newLabel()
	asm.Load(asm.Param("resume"), resume)
	asm.TESTB(resume, resume)
	asm.JZ(fresh)
	for i, sum := range sums {
		asm.VMOVUPS(result(i), sum)
	}
	asm.Label(string(fresh))

	for _, step := range []int{4, 1} {
		whileAtLeast(columns, step, func() {
			for column := range step {
				for p, panel := range weights {
					if column*f.columnBytes%cacheLine == 0 {
						asm.PREFETCHT0(at(panel, column*f.columnBytes+prefetchDistance))
					}
					w := f.load(at(panel, column*f.columnBytes))
					for t, input := range inputs {
						x := broadcast(input.Offset(4 * column))
						mulAdd(sums[t*width+2*p], x, w[0])
						mulAdd(sums[t*width+2*p+1], x, w[1])
					}
				}
			}
			for _, panel := range weights {
				advance(panel, step*f.columnBytes)
			}
			for _, base := range inputBases {
				advance(base, 4*step)
			}
		})
	}
	for i, sum := range sums {
		asm.VMOVUPS(sum, result(i))
	}
}
