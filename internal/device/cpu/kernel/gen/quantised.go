package main

import "math/bits"

// The product of quantised weights and int8 activations.
//
// Weights come in panels of 8 rows, one to a lane, so nothing is ever summed across lanes. A tile of 32 columns is
// unpacked into registers once and then meets every token. A token's sum takes the same steps in the same order
// whether it is alone or not, so its result does not depend on the batch.

// The layout of kernel.Block.
const (
	inputScale    = 32
	inputSum      = 36
	inputHalfSums = 40
	inputBytes    = 44
)

const (
	tileValues = 32
	maxTokens  = 32 // kernel.MaxTokens
	// prefetchDistance covers the latency of memory at the speed at which one core streams.
	prefetchDistance = 2048
	// maxSpills is the number of vectors that an unpacker may keep on the stack.
	maxSpills = 48
)

// format describes a type's block within a panel: 16-bit fields for 8 rows, then 32-bit fields for 8 rows.
type format struct {
	name           string
	values         int
	halves, dwords int
	// largestCode decides how many products can be summed in 16 bits.
	largestCode int
	// open does the work that a block's tiles share, and returns their unpacker.
	open func(b *block) func(index int) tile
}

// tile is 32 columns of 8 rows, where a weight is scale·code + bias.
type tile struct {
	// codes[j] has columns 4j to 4j+3 as unsigned bytes. If signs is set, they are magnitudes.
	codes, signs [8]op
	scale, bias  op
	// For types with a scale for each 16 columns, these are pairs of 16-bit numbers. The weight is then
	// scale·(halfScales·code + halfOffsets), or if bias is set scale·halfScales·code + bias·halfOffsets.
	halfScales, halfOffsets op
}

// block is the place in the panel that is being unpacked.
type block struct {
	format
	weights, table, stack gp
	spills                int
}

func (b *block) bytes() int      { return lanes * (2*b.halves + 4*b.dwords) }
func (b *block) half(i int) mem  { return at(b.weights, 2*lanes*i) }
func (b *block) dword(i int) mem { return b.half(b.halves).Offset(vectorBytes * i) }

// spill puts x on the stack until the end of the block.
func (b *block) spill(x op) mem {
	if b.spills++; b.spills > maxSpills {
		panic(b.name + " needs more stack")
	}
	slot := at(b.stack, vectorBytes*(maxTokens+b.spills-1))
	asm.VMOVDQU(inRegister(x), slot)
	return slot
}

func quantisedProducts() {
	for _, f := range append(linearFormats(), codebookFormats()...) {
		const signature = "(weights *byte, panels, blocks int, input *byte, tokens int, out *float32, stride int, table *byte)"
		function("mul"+f.name+"One", signature, func() { panelProduct(f, &oneToken{}) })
		function("mul"+f.name+"Many", signature, func() { panelProduct(f, &manyTokens{}) })
	}
}

// sums is where a panel's results grow.
type sums interface {
	clear(stack gp)
	// eachToken emits add for every token, and moves input past them.
	eachToken(input gp, add func(sum vec))
	store(out gp)
}

func panelProduct(f format, s sums) {
	b := &block{format: f, weights: argument("weights"), table: argument("table")}
	b.stack = alignedStack(vectorBytes * (maxTokens + maxSpills))
	out := argument("out")
	repeat(argument("panels"), func() {
		s.clear(b.stack)
		input := argument("input")
		repeat(argument("blocks"), func() {
			unpack, tiles := f.open(b), f.values/tileValues
			for i := range tiles {
				for line := i * cacheLine; line < b.bytes(); line += tiles * cacheLine {
					asm.PREFETCHT0(at(b.weights, prefetchDistance+line))
				}
				s.eachToken(input, b.dotProduct(unpack(i), input))
			}
			advance(b.weights, b.bytes())
		})
		s.store(out)
		advance(out, vectorBytes)
	})
}

// dotProduct prepares a tile, and returns what adds its product with the token at input to a sum.
func (b *block) dotProduct(t tile, input gp) func(sum vec) {
	// A lane of VPMADDUBSW adds two products of a code and an activation of up to 127.
	run := min(len(t.codes), 1<<(bits.Len(uint(32767/(2*127*b.largestCode)))-1))
	var widen [2]op
	if t.halfScales == nil {
		ones := inRegister(eachWord(1))
		widen = [2]op{ones, ones}
	} else {
		run = min(run, len(t.codes)/2)
		widen = [2]op{pickBytes(t.halfScales, 0, 1, 0, 1), pickBytes(t.halfScales, 2, 3, 2, 3)}
	}
	return func(sum vec) {
		var whole, narrow vec
		for j, codes := range t.codes {
			x := broadcast(at(input, 4*j))
			if t.signs[j] != nil {
				x = apply(asm.VPSIGNB, x, t.signs[j])
			}
			narrow = accumulate(addWords, narrow, applyAny(asm.VPMADDUBSW, codes, x))
			if (j+1)%run == 0 {
				whole, narrow = accumulate(addInt, whole, dotWords(narrow, widen[j/4])), nil
			}
		}
		mulAdd(sum, t.scaled(whole, input), broadcast(at(input, inputScale)))
	}
}

func accumulate(add func(a, b op) vec, sum, term vec) vec {
	if sum == nil {
		return term
	}
	return add(sum, term)
}

// scaled turns the sum of codes × activations into that of weights × activations.
func (t tile) scaled(whole vec, input gp) vec {
	if t.halfOffsets != nil && t.bias == nil {
		whole = addInt(whole, dotWords(broadcast(at(input, inputHalfSums)), t.halfOffsets))
	}
	result := mul(toFloat(whole), t.scale)
	switch {
	case t.bias != nil && t.halfOffsets != nil:
		mulAdd(result, toFloat(dotWords(broadcast(at(input, inputHalfSums)), t.halfOffsets)), t.bias)
	case t.bias != nil:
		mulAdd(result, broadcast(at(input, inputSum)), t.bias)
	}
	return result
}

// oneToken keeps its sum in a register.
type oneToken struct{ sum vec }

func (s *oneToken) clear(gp)     { s.sum = zero() }
func (s *oneToken) store(out gp) { asm.VMOVUPS(s.sum, at(out, 0)) }

func (s *oneToken) eachToken(input gp, add func(sum vec)) {
	add(s.sum)
	advance(input, inputBytes)
}

// manyTokens keeps its sums on the stack, which leaves the registers to the tile.
type manyTokens struct{ first, end gp }

func (s *manyTokens) eachSum(body func(sum mem)) {
	sum := copyOf(s.first)
	top := here()
	body(at(sum, 0))
	advance(sum, vectorBytes)
	asm.CMPQ(sum, s.end)
	asm.JNE(top)
}

func (s *manyTokens) clear(stack gp) {
	s.first, s.end = stack, argument("tokens")
	asm.SHLQ(imm(5), s.end)
	asm.ADDQ(stack, s.end)
	nothing := zero()
	s.eachSum(func(sum mem) { asm.VMOVUPS(nothing, sum) })
}

func (s *manyTokens) eachToken(input gp, add func(sum vec)) {
	s.eachSum(func(slot mem) {
		sum := inRegister(slot)
		add(sum)
		asm.VMOVUPS(sum, slot)
		advance(input, inputBytes)
	})
}

func (s *manyTokens) store(out gp) {
	row, stride := copyOf(out), strideArgument("stride")
	s.eachSum(func(sum mem) {
		asm.VMOVUPS(inRegister(sum), at(row, 0))
		asm.ADDQ(stride, row)
	})
}
