package main

import "fmt"

// Kernels for attention over rows of the KV cache, and for DeltaNet.

const (
	// maxHeads is as many as the registers hold sums for, at 4 vectors a head.
	maxHeads = 3

	deltaSignature = "(next, state, query, key *float32, n int, value, out *float32, decay, rate, overlap float32)"
	scoreSignature = "(scores *float32, stride int, queries *float32, width int, rows **byte, fours int)"
	mixSignature   = "(out *float32, width int, weights *float32, stride int, rows **byte, n, offset int)"
)

var rowFormats = []rowFormat{{"F16", 2, fromHalves}, {"F32", 4, inRegister}}

// zmmMixerKernels take twice the heads, in pairs, or twice the columns. Each lane does what it does with 256 bits.
func zmmMixerKernels() {
	function("deltaStrips64ZMM", deltaSignature, func() { deltaStrip(4) })
	for _, f := range rowFormats {
		for heads := 2; heads <= 2*maxHeads; heads += 2 {
			function(fmt.Sprintf("score%sBy%dZMM", f.name, heads), scoreSignature, func() { score(f, heads) })
			function(fmt.Sprintf("mix64%sBy%dZMM", f.name, heads), mixSignature, func() { mix(f, heads, 4) })
		}
	}
}

func mixerKernels() {
	for _, vectors := range []int{4, 1} {
		function(fmt.Sprintf("deltaStrip%d", vectors*lanes), deltaSignature, func() { deltaStrip(vectors) })
	}
	for _, f := range rowFormats {
		for heads := 1; heads <= maxHeads; heads++ {
			function(fmt.Sprintf("score%sBy%d", f.name, heads), scoreSignature, func() { score(f, heads) })
			for _, vectors := range []int{4, 1} {
				name := fmt.Sprintf("mix%d%sBy%d", vectors*lanes, f.name, heads)
				function(name, mixSignature, func() { mix(f, heads, vectors) })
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
// With 512 bits it takes two strips, since one has too few sums to hide their latency.
func deltaStrip(vectors int) {
	rowBytes := vectors * vectorBytes
	// column is a row's i-th vector.
	column := func(row mem, i int) mem { return row.Offset(i * vectorBytes) }
	if zmm {
		second := asm.GP64()
		asm.IMUL3Q(imm32(rowBytes), argument("n"), second)
		column = func(row mem, i int) mem {
			if i >= vectors/2 {
				row = row.Idx(second, 1)
			}
			return row.Offset(i % (vectors / 2) * registerBytes())
		}
	}
	eachRow := func(body func(row mem, query, key mem)) {
		state, query, key := argument("state"), argument("query"), argument("key")
		repeat(argument("n"), func() {
			body(at(state, 0), at(query, 0), at(key, 0))
			advance(state, rowBytes)
			advance(query, 4)
			advance(key, 4)
		})
	}
	recalled, answered := zeros(vectors), zeros(vectors)
	eachRow(func(row mem, query, key mem) {
		q, k := broadcast(query), broadcast(key)
		for i := 0; i < vectors; i += cacheLine / registerBytes() {
			asm.PREFETCHT0(column(row, i).Offset(prefetchDistance))
		}
		for i := range vectors {
			s := inRegister(column(row, i))
			mulAdd(recalled[i], s, k)
			mulAdd(answered[i], s, q)
		}
	})
	decay, rate, overlap := floatArgument("decay"), floatArgument("rate"), floatArgument("overlap")
	value, out := argument("value"), argument("out")
	changes := make([]vec, vectors)
	for i := range changes {
		changes[i] = mul(sub(at(value, i*registerBytes()), mul(recalled[i], decay)), rate)
		result := mul(answered[i], decay)
		mulAdd(result, changes[i], overlap)
		asm.VMOVUPS(result, at(out, i*registerBytes()))
	}
	next := argument("next")
	eachRow(func(row mem, _, key mem) {
		k := broadcast(key)
		for i, change := range changes {
			s := mul(decay, column(row, i))
			mulAdd(s, k, change)
			asm.VMOVUPS(s, column(at(next, 0), i))
		}
		advance(next, rowBytes)
	})
}

// score multiplies each head's query with rows, four at a time. A 512-bit vector has two heads.
func score(f rowFormat, heads int) {
	scores, bases := rowsAt(argument("scores"), strideArgument("stride"), heads)
	width, rows, together := strideArgument("width"), argument("rows"), registerBytes()/vectorBytes
	repeat(argument("fours"), func() {
		var keys [4]gp
		for i := range keys {
			keys[i] = asm.GP64()
			asm.MOVQ(at(rows, 8*i), keys[i])
		}
		queries, queryBases := rowsAt(argument("queries"), width, heads)
		sums, column := zeros(4*heads/together), asm.GP64()
		asm.XORQ(column, column)
		top := here()
		q := make([]vec, heads/together)
		for h := range q {
			q[h] = repeated(queries[together*h])
			if zmm {
				q[h] = joined(q[h], queries[2*h+1])
			}
		}
		for i, key := range keys {
			k := f.repeated(mem{Base: key, Index: column, Scale: uint8(f.valueBytes)})
			for h := range q {
				mulAdd(sums[4*h+i], k, q[h])
			}
		}
		advanceAll(queryBases, vectorBytes)
		advance(column, lanes)
		asm.CMPQ(column, slot(asm.Param("width")))
		asm.JNE(top)

		for h := range q {
			s := sums[4*h:]
			storeScores(scores[together*h:], addPairs(addPairs(s[0], s[1]), addPairs(s[2], s[3])))
		}
		advanceAll(bases, 4*4)
		advance(rows, 4*8)
	})
}

// repeated loads 8 numbers, into both halves of a 512-bit vector.
func (f rowFormat) repeated(m mem) vec {
	switch {
	case !zmm:
		return f.load(m)
	case f.valueBytes == 4:
		return repeated(m)
	}
	both := asm.YMM()
	asm.VBROADCASTI32X4(m, both)
	return fromHalves(both)
}

// addPairs is VHADDPS, which has no 512-bit form.
func addPairs(a, b vec) vec {
	if !zmm {
		return apply(asm.VHADDPS, a, b)
	}
	even, odd := newVector(), newVector()
	asm.VSHUFPS(imm(0b10_00_10_00), b, a, even)
	asm.VSHUFPS(imm(0b11_01_11_01), b, a, odd)
	return add(even, odd)
}

// storeScores adds the two halves of each head's 8 lanes.
func storeScores(scores []mem, halves vec) {
	if !zmm {
		upper := asm.XMM()
		asm.VEXTRACTF128(imm(1), halves, upper)
		asm.VADDPS(halves.AsX(), upper, upper)
		asm.VMOVUPS(upper, scores[0])
		return
	}
	swapped := newVector()
	asm.VSHUFF32X4(imm(0b10_11_00_01), halves, halves, swapped)
	both := add(halves, swapped)
	asm.VEXTRACTF32X4(imm(0), both, scores[0])
	asm.VEXTRACTF32X4(imm(2), both, scores[1])
}

// mix adds a weighted sum of a strip of the rows to each head's output.
func mix(f rowFormat, heads, vectors int) {
	outs, _ := rowsAt(argument("out"), strideArgument("width"), heads)
	weights, bases := rowsAt(argument("weights"), strideArgument("stride"), heads)
	rows, offset := argument("rows"), argument("offset")
	result := func(i int) mem { return outs[i/vectors].Offset(i % vectors * registerBytes()) }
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
			v := f.load(mem{Base: row, Index: offset, Scale: 1, Disp: i * registerBytes() / 4 * f.valueBytes})
			for h := range w {
				mulAdd(sums[h*vectors+i], v, w[h])
			}
		}
		advanceAll(bases, 4)
		advance(rows, 8)
	})
	for i, sum := range sums {
		asm.VMOVUPS(sum, result(i))
	}
}
