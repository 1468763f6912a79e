package main

import "fmt"

// Kernels for attention over rows of the KV cache, and for DeltaNet.

// maxHeads is as many as the registers hold sums for, at 4 vectors a head.
const maxHeads = 3

func mixerKernels() {
	for _, vectors := range []int{4, 1} {
		function(fmt.Sprintf("deltaStrip%d", vectors*lanes),
			"(next, state, query, key *float32, n int, value, out *float32, decay, rate, overlap float32)",
			func() { deltaStrip(vectors) })
	}
	for _, f := range []rowFormat{{"F16", 2, fromHalves}, {"F32", 4, inRegister}} {
		for heads := 1; heads <= maxHeads; heads++ {
			function(fmt.Sprintf("score%sBy%d", f.name, heads),
				"(scores *float32, stride int, queries *float32, width int, rows **byte, fours int)",
				func() { score(f, heads) })
			for _, vectors := range []int{4, 1} {
				function(fmt.Sprintf("mix%d%sBy%d", vectors*lanes, f.name, heads),
					"(out *float32, width int, weights *float32, stride int, rows **byte, n, offset int)",
					func() { mix(f, heads, vectors) })
			}
		}
	}
	function("widenRows", "(dst *float32, rows **byte, n, offset, blocks int)", widenRows)
}

type rowFormat struct {
	name       string
	valueBytes int
	load       func(op) vec
}

// widenRows decodes rows of Q8_0.
func widenRows() {
	dst, rows := argument("dst"), argument("rows")
	repeat(argument("n"), func() {
		block := argument("offset")
		asm.ADDQ(at(rows, 0), block)
		repeat(argument("blocks"), func() {
			scale := convert(asm.VCVTPH2PS, convert(asm.VPBROADCASTW, at(block, 0)).AsX())
			for i := range 4 {
				asm.VMOVUPS(mul(toFloat(convert(asm.VPMOVSXBD, at(block, 2+i*lanes))), scale), at(dst, i*vectorBytes))
			}
			advance(block, 2+4*lanes)
			advance(dst, 4*vectorBytes)
		})
		advance(rows, 8)
	})
}

// deltaStrip takes one step on a strip of the state's columns. The first pass forms both products with the old
// state; the output then follows from them and from overlap, the product of the query and the key.
func deltaStrip(vectors int) {
	eachRow := func(body func(row mem, query, key mem)) {
		state, query, key := argument("state"), argument("query"), argument("key")
		repeat(argument("n"), func() {
			body(at(state, 0), at(query, 0), at(key, 0))
			advance(state, vectors*vectorBytes)
			advance(query, 4)
			advance(key, 4)
		})
	}
	recalled, answered := zeros(vectors), zeros(vectors)
	eachRow(func(row mem, query, key mem) {
		q, k := broadcast(query), broadcast(key)
		for line := 0; line < vectors*vectorBytes; line += cacheLine {
			asm.PREFETCHT0(row.Offset(prefetchDistance + line))
		}
		for i := range vectors {
			s := inRegister(row.Offset(i * vectorBytes))
			mulAdd(recalled[i], s, k)
			mulAdd(answered[i], s, q)
		}
	})
	decay, rate, overlap := floatArgument("decay"), floatArgument("rate"), floatArgument("overlap")
	value, out := argument("value"), argument("out")
	changes := make([]vec, vectors)
	for i := range changes {
		changes[i] = mul(sub(at(value, i*vectorBytes), mul(recalled[i], decay)), rate)
		result := mul(answered[i], decay)
		mulAdd(result, changes[i], overlap)
		asm.VMOVUPS(result, at(out, i*vectorBytes))
	}
	next := argument("next")
	eachRow(func(row mem, _, key mem) {
		k := broadcast(key)
		for i, change := range changes {
			s := mul(decay, row.Offset(i*vectorBytes))
			mulAdd(s, k, change)
			asm.VMOVUPS(s, at(next, i*vectorBytes))
		}
		advance(next, vectors*vectorBytes)
	})
}

// score multiplies each head's query with rows, four at a time.
func score(f rowFormat, heads int) {
	scores, bases := rowsAt(argument("scores"), strideArgument("stride"), heads)
	columns, width, rows := argument("width"), strideArgument("width"), argument("rows")
	repeat(argument("fours"), func() {
		var keys [4]gp
		for i := range keys {
			keys[i] = asm.GP64()
			asm.MOVQ(at(rows, 8*i), keys[i])
		}
		queries, queryBases := rowsAt(argument("queries"), width, heads)
		sums, column := zeros(4*heads), asm.GP64()
		asm.XORQ(column, column)
		top := here()
		q := make([]vec, heads)
		for h := range q {
			q[h] = inRegister(queries[h])
		}
		for i, key := range keys {
			k := f.load(mem{Base: key, Index: column, Scale: uint8(f.valueBytes)})
			for h := range q {
				mulAdd(sums[4*h+i], k, q[h])
			}
		}
		advance(queryBases[0], vectorBytes)
		advance(column, lanes)
		asm.CMPQ(column, columns)
		asm.JNE(top)

		for h := range heads {
			s := sums[4*h:]
			halves := apply(asm.VHADDPS, apply(asm.VHADDPS, s[0], s[1]), apply(asm.VHADDPS, s[2], s[3]))
			upper := asm.XMM()
			asm.VEXTRACTF128(imm(1), halves, upper)
			asm.VADDPS(halves.AsX(), upper, upper)
			asm.VMOVUPS(upper, scores[h])
		}
		advance(bases[0], 4*4)
		advance(rows, 4*8)
	})
}

// mix adds a weighted sum of a strip of the rows to each head's output.
func mix(f rowFormat, heads, vectors int) {
	outs, _ := rowsAt(argument("out"), strideArgument("width"), heads)
	weights, bases := rowsAt(argument("weights"), strideArgument("stride"), heads)
	rows, offset := argument("rows"), argument("offset")
	result := func(i int) mem { return outs[i/vectors].Offset(i % vectors * vectorBytes) }
	sums := make([]vec, heads*vectors)
	for i := range sums {
		sums[i] = inRegister(result(i))
	}
	repeat(argument("n"), func() {
		row := asm.GP64()
		asm.MOVQ(at(rows, 0), row)
		w := make([]vec, heads)
		for h := range w {
			w[h] = broadcast(weights[h])
		}
		for i := range vectors {
			v := f.load(mem{Base: row, Index: offset, Scale: 1, Disp: i * lanes * f.valueBytes})
			for h := range w {
				mulAdd(sums[h*vectors+i], v, w[h])
			}
		}
		advance(bases[0], 4)
		advance(rows, 8)
	})
	for i, sum := range sums {
		asm.VMOVUPS(sum, result(i))
	}
}
