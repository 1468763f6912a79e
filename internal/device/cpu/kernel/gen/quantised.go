package main

import "math/bits"

// The product of quantised weights and int8 activations.
//
// Weights come in panels of 8 rows, one to a lane, so nothing is ever summed across lanes. A tile of 32 columns is
// unpacked into registers once and then meets every token. Sums stay integers for as long as the activations share
// a scale, since a float step costs two thirds of a tile's integer work. A token's float steps are the same whether
// it is alone or not, so its result does not depend on the batch.

// The layout of activations, which kernel/rounded.go describes.
const (
	tileValues = 32
	wideValues = 256

	scaleField                                = 0
	laneSumsField, narrowTrailer              = 4, 8
	tileSumsField, halfSumsField, wideTrailer = 16, 32, 64
)

const (
	maxTokens = 32 // kernel.MaxTokens
	// prefetchDistance covers the latency of memory at the speed at which one core streams.
	prefetchDistance = 2048
	// spareRegisters are those that no unpacker needs when there is one token.
	spareRegisters = 4
	// maxSpills is the number of vectors that an unpacker may keep on the stack.
	maxSpills = 80
)

// format describes a type's block within a panel: 16-bit fields for 8 rows, then 32-bit fields for 8 rows.
type format struct {
	name           string
	values         int
	halves, dwords int
	// largest is the largest code, or for a type that is centred tile by tile, the largest weight. It decides how many
	// products can be summed in 16 bits.
	largest int
	// open does the work that a block's tiles share, and returns their unpacker.
	open func(b *block) func(index int) tile
}

// tile is 32 columns of 8 rows.
type tile struct {
	// codes(j) has columns 4j to 4j+3 as unsigned bytes, or as magnitudes with their signs. It is called once for each
	// j, in order.
	codes func(j int) (codes, signs op)

	// In a small block, a weight is scale·(code − centre) + minimum. The centre is 0 or a power of two.
	scale, minimum func() op
	centre         int

	// In a block of 256, these are pairs of 16-bit numbers, for the two halves of the tile or twice the same. A weight
	// is unit·(factor·code + offset), or if the block has an offsetUnit, unit·factor·code + offsetUnit·offset.
	factors, offsets func() op
}

// block is the place in the panel that is being unpacked.
type block struct {
	format
	weights, table, stack gp
	spills                int

	// What open says of a block of 256.
	unit, offsetUnit op
	byHalves         bool
}

func (b *block) bytes() int      { return lanes * (2*b.halves + 4*b.dwords) }
func (b *block) half(i int) mem  { return at(b.weights, 2*lanes*i) }
func (b *block) dword(i int) mem { return b.half(b.halves).Offset(vectorBytes * i) }

// spill puts x on the stack until the end of the block.
func (b *block) spill(x op) mem {
	if b.spills++; b.spills > maxSpills {
		panic(b.name + " needs more stack")
	}
	slot := at(b.stack, vectorBytes*(2*maxTokens+b.spills-1))
	asm.VMOVDQU(inRegister(x), slot)
	return slot
}

func quantisedProducts() {
	for _, f := range append(linearFormats(), codebookFormats()...) {
		const signature = "(weights *byte, panels, blocks int, input *byte, tokens int, out *float32, stride int, table *byte)"
		function("mul"+f.name+"One", signature, func() { holdConstants(spareRegisters, func() { panelProduct(f, &oneToken{}) }) })
		function("mul"+f.name+"Many", signature, func() { panelProduct(f, &manyTokens{}) })
	}
}

func panelProduct(f format, tokens tokenLoop) {
	b := &block{format: f, weights: argument("weights"), table: argument("table")}
	b.stack = alignedStack(vectorBytes * (2*maxTokens + maxSpills))
	out := argument("out")
	repeat(argument("panels"), func() {
		tokens.begin(b.stack)
		repeat(argument("blocks"), func() {
			unpack, tiles := f.open(b), f.values/tileValues
			var offsets []op
			for i := range tiles {
				for line := i * cacheLine; line < b.bytes(); line += tiles * cacheLine {
					asm.PREFETCHT0(at(b.weights, prefetchDistance+line))
				}
				if f.values == wideValues {
					offsets = b.addWideTile(tokens, unpack(i), i, offsets)
				} else {
					b.addSmallTile(tokens, unpack(i))
				}
			}
			if f.values == wideValues {
				b.finishWide(tokens, offsets)
			}
			advance(b.weights, b.bytes())
		})
		tokens.store(out)
		advance(out, vectorBytes)
	})
}

// run is how many vectors' products fit in 16 bits: a lane of VPMADDUBSW has two, with activations of up to 127.
func (b *block) run() int {
	run := min(lanes, 1<<(bits.Len(uint(32767/(2*127*b.largest)))-1))
	if b.byHalves {
		return min(run, lanes/2)
	}
	return run
}

// runSums returns the 16-bit sums of each run of a tile's products, one at a time, to take.
func (b *block) runSums(codes func(j int) (codes, signs op), input mem, take func(j int, sum vec)) {
	var sum vec
	for j := range lanes {
		code, signs := codes(j)
		x := broadcast(input.Offset(4 * j))
		if signs != nil {
			x = apply(asm.VPSIGNB, x, signs)
		}
		if sum = accumulate(addWords, sum, applyAny(asm.VPMADDUBSW, code, x)); (j+1)%b.run() == 0 {
			take(j, sum)
			sum = nil
		}
	}
}

func accumulate(add func(a, b op) vec, sum, term vec) vec {
	if sum == nil {
		return term
	}
	return add(sum, term)
}

func (b *block) addSmallTile(tokens tokenLoop, t tile) {
	codes := tokens.hold(b, t.codes)
	ones, scale := inRegister(eachWord(1)), inRegister(t.scale())
	var minimum op
	if t.minimum != nil {
		minimum = t.minimum()
	}
	tokens.each(narrowTrailer, func(token token) {
		factor := broadcast(token.trailer.Offset(scaleField))
		var whole vec
		b.runSums(codes, token.codes, func(_ int, sum vec) {
			// The sum may have wrapped round, but once centred it is in range again.
			if t.centre > 0 {
				var sums op = broadcast(token.trailer.Offset(laneSumsField))
				if t.centre > 1 {
					sums = applyAny(asm.VPSLLW, sums, imm(bits.Len(uint(t.centre))-1))
				}
				sum = applyAny(asm.VPSUBW, sum, sums)
			}
			whole = accumulate(addInt, whole, dotWords(sum, ones))
		})
		if minimum == nil {
			token.addProduct(toFloat(whole), mul(factor, scale))
			return
		}
		result := mul(toFloat(whole), scale)
		mulAdd(result, toFloat(dotWords(broadcast(token.trailer.Offset(laneSumsField)), ones)), minimum)
		token.addProduct(result, factor)
	})
}

// addWideTile adds to each token's integer sum, and to the list of offsets that finishWide applies.
func (b *block) addWideTile(tokens tokenLoop, t tile, index int, offsets []op) []op {
	codes, pair := tokens.hold(b, t.codes), inRegister(t.factors())
	factors := [2]op{pair, pair}
	if b.byHalves {
		factors = [2]op{pickBytes(pair, 0, 1, 0, 1), pickBytes(pair, 2, 3, 2, 3)}
	}
	switch {
	case t.offsets == nil:
	case b.byHalves || index%2 == 0:
		offsets = append(offsets, b.spill(t.offsets()))
	default:
		both := asm.YMM()
		asm.VPBLENDW(imm(0x55), offsets[index/2], inRegister(t.offsets()), both)
		asm.VMOVDQU(both, offsets[index/2])
	}
	tokens.each(0, func(token token) {
		var whole vec
		b.runSums(codes, token.codes, func(j int, sum vec) { whole = accumulate(addInt, whole, dotWords(sum, factors[j/4])) })
		token.addWhole(whole, index == 0)
	})
	return offsets
}

func (b *block) finishWide(tokens tokenLoop, offsets []op) {
	field := tileSumsField
	if b.byHalves {
		field = halfSumsField
	}
	for i := range offsets {
		offsets[i] = tokens.keep(offsets[i])
	}
	unit := tokens.keep(b.unit)
	tokens.each(wideTrailer, func(token token) {
		var shift vec
		for i, pair := range offsets {
			shift = accumulate(addInt, shift, dotWords(broadcast(token.trailer.Offset(field+4*i)), pair))
		}
		whole := token.whole()
		if shift != nil && b.offsetUnit == nil {
			whole = addInt(shift, whole)
		}
		result := mul(toFloat(whole), unit)
		if b.offsetUnit != nil {
			mulAdd(result, toFloat(shift), b.offsetUnit)
		}
		token.addProduct(result, broadcast(token.trailer.Offset(scaleField)))
	})
}
