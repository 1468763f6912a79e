package main

import "math/bits"

// tokenLoop is how a panel meets the tokens.
type tokenLoop interface {
	// begin zeroes the results and goes to the first activations.
	begin(stack gp)
	// eachStream emits body for each panel that is being worked on, and moves on to the next block.
	eachStream(b *block, body func())
	// hold prepares a tile's codes for use by each token, and keep does so for a vector.
	hold(b *block, codes operands) operands
	keep(x op) op
	// each emits body for every token, and moves past what that reads: a tile's codes, trailers of the given size, or
	// for a small block both.
	each(trailerBytes int, body func(token))
	store(out gp)
}

// token is one token's activations and sums.
type token struct {
	codes, trailer mem
	addProduct     func(a, b vec)
	addWhole       func(x vec, first bool)
	whole          func() op
	// allZero stands for a token of zeros, which is not in memory.
	allZero bool
}

// stackSums are the results for each token, or for each stream of one token.
type stackSums struct {
	input, stack gp
	// end is past the last sum.
	end gp
}

func (m *stackSums) eachSum(body func(sum mem)) {
	sum := copyOf(m.stack)
	top := here()
	body(at(sum, 0))
	advance(sum, registerBytes())
	asm.CMPQ(sum, m.end)
	asm.JNE(top)
}

func (m *stackSums) begin(stack gp) {
	m.input = argument("input")
	m.stack = stack
	m.end = argument("count")
	asm.SHLQ(imm(bits.TrailingZeros(uint(registerBytes()))), m.end)
	asm.ADDQ(stack, m.end)
	nothing := zero()
	m.eachSum(func(sum mem) { asm.VMOVUPS(nothing, sum) })
}

func (m *stackSums) store(out gp) {
	row, stride := copyOf(out), strideArgument("stride")
	if !zmm {
		m.eachSum(func(sum mem) {
			asm.VMOVUPS(inRegister(sum), at(row, 0))
			asm.ADDQ(stride, row)
		})
		return
	}
	// The second panel's results come after those of all the first panels.
	second := strideArgument("panels")
	m.eachSum(func(sum mem) {
		both := inRegister(sum)
		asm.VMOVUPS(both.AsY(), at(row, 0))
		asm.VEXTRACTF64X4(imm(1), both, at(row, 0).Idx(second, lanes))
		asm.ADDQ(stride, row)
	})
}

// oneToken uses each vector of codes as soon as it is unpacked. It is bound by memory, which delivers more to several
// streams of reads than to one, so it takes a block in turn from panels that lie far apart.
type oneToken struct {
	stackSums
	read       int // bytes of the block's activations
	sum, whole vec
}

func (*oneToken) keep(x op) op { return x }

func (o *oneToken) eachStream(b *block, body func()) {
	first := copyOf(b.weights)
	o.eachSum(func(sum mem) {
		o.sum = inRegister(sum)
		o.read = 0
		body()
		asm.VMOVUPS(o.sum, sum)
		asm.ADDQ(slot(asm.Param("streamBytes")), b.weights)
	})
	asm.LEAQ(at(first, b.bytes()), b.weights)
	advance(o.input, o.read)
}

func (*oneToken) hold(_ *block, codes operands) operands { return codes }

func (o *oneToken) each(trailerBytes int, body func(token)) {
	t := token{
		codes: at(o.input, o.read), trailer: at(o.input, o.read),
		addProduct: func(a, b vec) { mulAdd(o.sum, a, b) },
		whole:      func() op { return o.whole },
		addWhole: func(x vec, first bool) {
			if first {
				o.whole = nil
			}
			o.whole = accumulate(addInt, o.whole, x)
		},
	}
	if trailerBytes == smallTrailer {
		t.trailer = at(o.input, o.read+tileValues)
	}
	body(t)
	if trailerBytes != wideTrailer {
		trailerBytes += tileValues
	}
	o.read += trailerBytes
}

// manyTokens holds a tile in registers while all tokens pass over it.
type manyTokens struct{ stackSums }

func (*manyTokens) eachStream(b *block, body func()) {
	body()
	advance(b.weights, b.bytes())
}

func (*manyTokens) keep(x op) op { return inRegister(x) }

func (*manyTokens) hold(b *block, unpack operands) operands {
	var codes, signs [lanes]op
	for j := range lanes {
		codes[j], signs[j] = unpack(j)
		if v, ok := signs[j].(vec); ok && !zmm {
			signs[j] = b.spill(v)
		}
	}
	return func(j int) (op, op) { return codes[j], signs[j] }
}

func (m *manyTokens) each(trailerBytes int, body func(token)) {
	codes, trailer := m.input, m.input
	if trailerBytes == smallTrailer {
		// The trailers follow 32 codes for each token, and the sums take a vector for each.
		trailer = copyOf(m.end)
		asm.SUBQ(m.stack, trailer)
		if zmm {
			asm.SHRQ(imm(1), trailer)
		}
		asm.ADDQ(codes, trailer)
	}
	m.eachSum(func(sum mem) {
		whole := sum.Offset(maxTokens * registerBytes())
		body(token{
			codes: at(codes, 0), trailer: at(trailer, 0),
			addProduct: func(a, b vec) { addProductTo(sum, a, b) },
			whole:      func() op { return whole },
			addWhole: func(x vec, first bool) {
				if !first {
					x = addInt(x, whole)
				}
				move(x, whole)
			},
		})
		if trailerBytes != wideTrailer {
			advance(codes, tileValues)
		}
		if trailerBytes > 0 {
			advance(trailer, trailerBytes)
		}
	})
	if trailerBytes == smallTrailer {
		asm.MOVQ(trailer, m.input)
	}
}
