package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"
)

// The product of float weights and float activations. A panel has 16 rows, column by column, and every result is
// one chain of multiply-adds over the columns in order, whichever kernel computes it.

const (
	// floatTokens fills the registers: 12 sums, 2 vectors of weights and the activations.
	floatTokens = 6
	// zmmFloatTokens meet two panels at a time. The registers would hold 12, but the tokens' rows are often a multiple
	// of 4 KB apart, and many first-level caches hold only 8 such lines.
	zmmFloatTokens = 8

	floatPanelRows = 16
	floatSignature = "(weights *byte, columns int, input *float32, inputStride int, out *float32, stride int, " +
		"resume bool)"
)

type floatFormat struct {
	name        string
	columnBytes int
	// open prepares any constants, and returns the format's loader.
	open func() columnLoader
}

// columnLoader gives a panel's column as two vectors, or as one of 512 bits.
type columnLoader func(column mem) []vec

var floatFormats = []floatFormat{
	{"F32", 64, func() columnLoader { return inOrder(4, inRegister) }},
	{"F16", 32, func() columnLoader { return inOrder(2, fromHalves) }},
	{"BF16", 32, openBF16},
}

func inOrder(valueBytes int, load func(op) vec) columnLoader {
	return func(column mem) (all []vec) {
		for row := 0; row < floatPanelRows; row += registerBytes() / 4 {
			all = append(all, load(column.Offset(row*valueBytes)))
		}
		return all
	}
}

// openBF16 parts rows i and i+8, which share a dword.
func openBF16() columnLoader {
	if zmm {
		order := inRegister(constantHalves(byteOrder(noByte, noByte, 0, 1), byteOrder(noByte, noByte, 2, 3)))
		return func(column mem) []vec { return []vec{lookUp(repeated(column), order)} }
	}
	return func(column mem) []vec {
		pairs := inRegister(column)
		return []vec{inRegister(shift(pairs, 16)), and(pairs, eachDword(0xffff0000))}
	}
}

func floatProducts() {
	for _, f := range floatFormats {
		for tokens := 1; tokens <= floatTokens; tokens++ {
			function(fmt.Sprintf("mul%sBy%d", f.name, tokens), floatSignature, func() { floatProduct(f, 1, tokens) })
		}
		// One token takes several panels at once, for more streams of reads and more independent sums. Its strides are
		// then those between the panels: of the weights in bytes, and of the results.
		for _, panels := range []int{2, 4} {
			name := fmt.Sprintf("mul%sIn%dStreams", f.name, panels)
			function(name, floatSignature, func() { floatProduct(f, panels, 1) })
		}
	}
}

// zmmFloatProducts take two neighbouring panels, so that each broadcast of an activation serves 32 rows.
func zmmFloatProducts() {
	for _, f := range floatFormats {
		for tokens := 1; tokens <= zmmFloatTokens; tokens++ {
			name := fmt.Sprintf("mul%sBy%dZMM", f.name, tokens)
			function(name, floatSignature, func() { floatProduct(f, 1, tokens) })
		}
	}
	spinFloats("spinFloatsZMM")
}

// floatProduct has two vectors of sums for each token of each stream. There is one stream or one token.
func floatProduct(f floatFormat, streams, tokens int) {
	columns, weights, ahead := argument("columns"), []gp{argument("weights")}, prefetchDistance
	for len(weights) < streams {
		next := argument("inputStride")
		asm.ADDQ(weights[len(weights)-1], next)
		weights = append(weights, next)
		ahead = streamPrefetchDistance
	}
	if zmm {
		next := asm.GP64()
		asm.IMUL3Q(operand.U32(f.columnBytes), argument("inputStride"), next)
		asm.ADDQ(weights[0], next)
		weights = append(weights, next)
	}
	inputs, inputBases := rowsAt(argument("input"), strideArgument("inputStride"), tokens)
	outs, _ := rowsAt(argument("out"), strideArgument("stride"), tokens*streams)

	sums := zeros(2 * tokens * streams)
	result := func(i int) mem { return outs[i/2].Offset(i % 2 * registerBytes()) }
	resume, fresh := asm.GP8(), newLabel()
	asm.Load(asm.Param("resume"), resume)
	asm.TESTB(resume, resume)
	asm.JZ(fresh)
	for i, sum := range sums {
		asm.VMOVUPS(result(i), sum)
	}
	asm.Label(string(fresh))

	loadColumn := f.open()
	// load gives a stream's two vectors of weights.
	load := func(stream, column int) (all []vec) {
		panels := len(weights) / streams
		for _, panel := range weights[stream*panels:][:panels] {
			if column*f.columnBytes%cacheLine == 0 {
				asm.PREFETCHT0(at(panel, column*f.columnBytes+ahead))
			}
			all = append(all, loadColumn(at(panel, column*f.columnBytes))...)
		}
		return all
	}
	for _, step := range []int{4, 1} {
		whileAtLeast(columns, step, func() {
			for column := range step {
				for p := range streams {
					w := load(p, column)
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
