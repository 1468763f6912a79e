package main

import "fmt"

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
		// One token takes several panels at once, for more streams of reads and more independent sums. Its strides are
		// then those between the panels: of the weights in bytes, and of the results.
		for _, panels := range []int{2, 4} {
			function(fmt.Sprintf("mul%sIn%dStreams", f.name, panels), signature, func() { floatProduct(f, panels, 1) })
		}
	}
}

func floatProduct(f floatFormat, panels, tokens int) {
	columns, weights, ahead := argument("columns"), []gp{argument("weights")}, prefetchDistance
	for len(weights) < panels {
		next := argument("inputStride")
		asm.ADDQ(weights[len(weights)-1], next)
		weights, ahead = append(weights, next), streamPrefetchDistance
	}
	inputs, inputBases := rowsAt(argument("input"), strideArgument("inputStride"), tokens)
	outs, _ := rowsAt(argument("out"), strideArgument("stride"), tokens*panels)

	sums := zeros(2 * tokens * panels)
	result := func(i int) mem { return outs[i/2].Offset(i % 2 * vectorBytes) }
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
						asm.PREFETCHT0(at(panel, column*f.columnBytes+ahead))
					}
					w := f.load(at(panel, column*f.columnBytes))
					for t, input := range inputs {
						x := broadcast(input.Offset(4 * column))
						mulAdd(sums[2*(t+p)], x, w[0])
						mulAdd(sums[2*(t+p)+1], x, w[1])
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
