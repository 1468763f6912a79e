package main

// tokenLoop is how a panel meets the tokens.
type tokenLoop interface {
	// begin zeroes the results and goes to the first activations.
	begin(stack gp)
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
}

// oneToken keeps its sums in registers, and uses each vector of codes as soon as it is unpacked.
type oneToken struct {
	input      gp
	sum, whole vec
}

func (o *oneToken) begin(gp)     { o.input, o.sum = argument("input"), zero() }
func (*oneToken) keep(x op) op   { return x }
func (o *oneToken) store(out gp) { asm.VMOVUPS(o.sum, at(out, 0)) }

func (*oneToken) hold(_ *block, codes operands) operands { return codes }

func (o *oneToken) each(trailerBytes int, body func(token)) {
	t := token{
		codes: at(o.input, 0), trailer: at(o.input, 0),
		addProduct: func(a, b vec) { mulAdd(o.sum, a, b) },
		whole:      func() op { return o.whole },
		addWhole: func(x vec, first bool) {
			if first {
				o.whole = nil
			}
			o.whole = accumulate(addInt, o.whole, x)
		},
	}
	if trailerBytes == narrowTrailer {
		t.trailer = at(o.input, tileValues)
	}
	body(t)
	if trailerBytes != wideTrailer {
		trailerBytes += tileValues
	}
	advance(o.input, trailerBytes)
}

// manyTokens keeps its sums on the stack, which leaves the registers to the tile.
type manyTokens struct {
	input, stack gp
	// end is past the last token's sum.
	end gp
}

func (m *manyTokens) eachSum(body func(sum mem)) {
	sum := copyOf(m.stack)
	top := here()
	body(at(sum, 0))
	advance(sum, vectorBytes)
	asm.CMPQ(sum, m.end)
	asm.JNE(top)
}

func (m *manyTokens) begin(stack gp) {
	m.input, m.stack, m.end = argument("input"), stack, argument("tokens")
	asm.SHLQ(imm(5), m.end)
	asm.ADDQ(stack, m.end)
	nothing := zero()
	m.eachSum(func(sum mem) { asm.VMOVUPS(nothing, sum) })
}

func (*manyTokens) keep(x op) op { return inRegister(x) }

func (*manyTokens) hold(b *block, unpack operands) operands {
	var codes, signs [lanes]op
	for j := range lanes {
		codes[j], signs[j] = unpack(j)
		if v, ok := signs[j].(vec); ok {
			signs[j] = b.spill(v)
		}
	}
	return func(j int) (op, op) { return codes[j], signs[j] }
}

func (m *manyTokens) each(trailerBytes int, body func(token)) {
	codes, trailer := m.input, m.input
	if trailerBytes == narrowTrailer {
		trailer = copyOf(m.end)
		asm.SUBQ(m.stack, trailer)
		asm.ADDQ(codes, trailer)
	}
	m.eachSum(func(sum mem) {
		whole := sum.Offset(maxTokens * vectorBytes)
		body(token{
			codes: at(codes, 0), trailer: at(trailer, 0),
			addProduct: func(a, b vec) {
				asm.VFMADD213PS(sum, b, a)
				asm.VMOVUPS(a, sum)
			},
			whole: func() op { return whole },
			addWhole: func(x vec, first bool) {
				if !first {
					x = addInt(x, whole)
				}
				asm.VMOVDQU(x, whole)
			},
		})
		if trailerBytes != wideTrailer {
			advance(codes, tileValues)
		}
		if trailerBytes > 0 {
			advance(trailer, trailerBytes)
		}
	})
	if trailerBytes == narrowTrailer {
		asm.MOVQ(trailer, m.input)
	}
}

func (m *manyTokens) store(out gp) {
	row, stride := copyOf(out), strideArgument("stride")
	m.eachSum(func(sum mem) {
		asm.VMOVUPS(inRegister(sum), at(row, 0))
		asm.ADDQ(stride, row)
	})
}
