package main

import "math/bits"

// The product of quantised weights and int8 activations.
//
// Weights come in panels of 8 rows, one to a lane, so nothing is ever summed across lanes. A tile of 32 columns is
// unpacked into registers once and then meets every token. Sums stay integers for as long as the activations share
// a scale, since a float step costs two thirds of a tile's integer work. A token's float steps are the same whether
// it is alone or not, so its result does not depend on the batch.
//
// A 512-bit kernel has two panels in each vector: one from each half of the rows, so that both are read as long runs.
// Its integer sums are the same numbers and its float steps are the same steps, so it gives the same bits.

// The layout of activations, which kernel/rounded.go describes.
const (
	tileValues = 32
	wideValues = 256

	scaleField                              = 0
	laneSumsField, smallTrailer             = 4, 8
	magnitudesField, tileSumsField          = 4, 16
	halfSumsField, excessField, wideTrailer = 32, 64, 128
)

const (
	maxTokens = 36 // kernel.BundleTokens
	// prefetchDistance covers the latency of memory at the speed at which one core reads. Each of several streams moves
	// slower, and needs only streamPrefetchDistance.
	prefetchDistance, streamPrefetchDistance = 2048, 512
	// maxSpills is the number of vectors that an unpacker may keep on the stack.
	maxSpills = 80
)

// blockFormat describes a type's block within a panel: 16-bit fields for 8 rows, then 32-bit fields for 8 rows.
type blockFormat struct {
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
	// codes(j) has columns 4j to 4j+3 as bytes. It is called once for each j, in order.
	codes func(j int) op

	// In a small block, a weight is scale·(code − centre) + minimum. The centre is 0 or a power of two.
	scale, minimum func() op
	// In a block of 256, the offsets already take the centre off.
	centre int

	// In a block of 256, these are pairs of 16-bit numbers, for the two halves of the tile or twice the same. A weight
	// is unit·(factor·code + offset), or if the block has an offsetUnit, unit·factor·code + offsetUnit·offset.
	factors, offsets func() op
}

// block is the place in the panel that is being unpacked.
type block struct {
	blockFormat
	isa                   isa
	weights, table, stack gp
	// second is how far a 512-bit kernel's second panel is from its first, and rowMasks select one row of a panel.
	second   gp
	rowMasks [lanes]op
	ahead    int // the distance of prefetches
	spills   int

	// The format's open sets these. All but signed are for blocks of 256; see tile.
	signed           bool
	unit, offsetUnit op
	// byHalves is set if each half of a tile has a factor of its own.
	byHalves bool
}

func (b *block) bytes() int        { return lanes * (2*b.halves + 4*b.dwords) }
func (b *block) halfAt(i int) mem  { return at(b.weights, 2*lanes*i) }
func (b *block) dwordAt(i int) mem { return b.halfAt(b.halves).Offset(vectorBytes * i) }

// inPanel is the same place as m in the first or second panel.
func (b *block) inPanel(panel int, m mem) mem {
	if panel == 0 {
		return m
	}
	return m.Idx(b.second, 1)
}

// half is a 16-bit field of every row, which fills half a vector.
func (b *block) half(i int) op {
	if !zmm {
		return b.halfAt(i)
	}
	both := asm.YMM()
	asm.VBROADCASTI32X4(b.halfAt(i), both)
	asm.VINSERTI32X4(imm(1), b.inPanel(1, b.halfAt(i)), both, both)
	return both
}

// dword is a 32-bit field of every row.
func (b *block) dword(i int) op {
	if !zmm {
		return b.dwordAt(i)
	}
	return joined(repeated(b.dwordAt(i)), b.inPanel(1, b.dwordAt(i)))
}

// spill puts x on the stack until the end of the block.
func (b *block) spill(x op) mem {
	if b.spills == maxSpills {
		panic(b.name + " needs more stack")
	}
	slot := at(b.stack, registerBytes()*(2*maxTokens+b.spills))
	b.spills++
	move(inRegister(x), slot)
	return slot
}

func quantisedFormats() []blockFormat { return append(linearFormats(), codebookFormats()...) }

func quantisedProducts(set isa) {
	const signature = "(weights *byte, panels, blocks int, input *byte, count int, out *float32, stride int, " +
		"table *byte, streamBytes int)"
	for _, f := range set.formats() {
		name := func(form string) string { return "mul" + f.name + form + set.name }
		one := func() { panelProduct(set, f, &oneToken{}, streamPrefetchDistance) }
		many := func() { panelProduct(set, f, &manyTokens{}, prefetchDistance) }
		if set.takesOneToken() {
			function(name("One"), signature, func() { holdConstants(set.spareRegisters, one) })
		}
		if set.permutes {
			function(name("Many"), signature, func() { holdConstants(set.spareRegisters/2, many) })
		} else {
			function(name("Many"), signature, many)
		}
	}
	spinIntegers(set)
}

func panelProduct(set isa, f blockFormat, tokens tokenLoop, ahead int) {
	b := &block{ahead: ahead, blockFormat: f, isa: set, weights: argument("weights"), table: argument("table")}
	b.stack = alignedStack(registerBytes() * (2*maxTokens + maxSpills))
	if zmm {
		b.second = argument("streamBytes")
	}
	if zmm && !set.permutes {
		for row := 1; row < lanes; row++ {
			b.rowMasks[row] = laneMask(1 << row)
		}
	}
	out := argument("out")
	repeat(argument("panels"), func() {
		tokens.begin(b.stack)
		repeat(argument("blocks"), func() { tokens.eachStream(b, func() { b.multiply(tokens) }) })
		tokens.store(out)
		advance(out, vectorBytes)
	})
}

func (b *block) multiply(tokens tokenLoop) {
	unpack, tiles := b.open(b), b.values/tileValues
	var offsets []op
	for i := range tiles {
		b.prefetch(i, tiles)
		if b.values == wideValues {
			offsets = b.addWideTile(tokens, unpack(i), i, offsets)
		} else {
			b.addSmallTile(tokens, unpack(i))
		}
	}
	if b.values == wideValues {
		b.finishWide(tokens, offsets)
	}
}

// prefetch asks for one share of a later block. The distance counts from this block's end, since a block's first tile
// may need its last bytes.
func (b *block) prefetch(share, shares int) {
	for panel := range registerBytes() / vectorBytes {
		prefetchShare(b.inPanel(panel, at(b.weights, b.bytes()+b.ahead)), b.bytes(), share, shares)
	}
}

// prefetchShare asks for one of several equal shares of the bytes from start on.
func prefetchShare(start mem, bytes, share, shares int) {
	lines := (bytes + cacheLine - 1) / cacheLine
	for line := share * lines / shares; line < (share+1)*lines/shares; line++ {
		asm.PREFETCHT0(start.Offset(line * cacheLine))
	}
}

// operands are a vector of a tile as the multiplication wants it: unsigned, and perhaps with signs to put on the
// activations.
type operands func(j int) (unsigned, signs op)

// unsigned makes signed codes unsigned. Without VNNI it moves their signs to the activations. With VNNI nothing can
// overflow, so it raises them by 128.
func (b *block) unsigned(t tile) (tile, operands) {
	codes := t.codes
	switch {
	case !b.signed:
		return t, func(j int) (op, op) { return codes(j), nil }
	case b.isa.dotBytes == nil:
		return t, func(j int) (op, op) {
			code := codes(j)
			if zmm {
				return convert(asm.VPABSB, code), negativeBytes(code)
			}
			return convert(asm.VPABSB, code), code
		}
	case b.values == wideValues:
		factors := t.factors
		t = t.centred(func() vec { return inRegister(factors()) }, 128)
	default:
		t.centre = 128
	}
	return t, func(j int) (op, op) { return xor(codes(j), eachByte(128)), nil }
}

// run is how many vectors' products are summed at a time. In AVX2 they must fit in 16 bits: a lane of VPMADDUBSW has
// two, with activations of up to 127.
func (b *block) run() int {
	run := lanes
	if b.byHalves {
		run /= 2
	}
	if b.isa.dotBytes != nil {
		return run
	}
	return min(run, 1<<(bits.Len(uint(32767/(2*127*b.largest)))-1))
}

// activations gives the j-th four of a token's codes in every lane, with signs put on them if there are any. AVX-512
// has no instruction that negates bytes by others' signs, so there they are inverted, which gives −x − 1.
func (t token) activations(j int, signs op) op {
	if t.allZero {
		return signs
	}
	x := broadcast(t.codes.Offset(4 * j))
	switch {
	case signs == nil:
		return x
	case zmm:
		return xor(x, signs)
	}
	return apply(asm.VPSIGNB, x, signs)
}

// withoutBias corrects a tile's sum for inverted activations. The error is the same for every token, so it is the sum
// for a token of zeros. Signed types have runs of one vector, in whose 16 bits 2 × 128 × −128 still fits.
func (b *block) withoutBias(sum func(token) vec) func(token) vec {
	if !zmm || !b.signed || b.isa.dotBytes != nil {
		return sum
	}
	bias := sum(token{allZero: true})
	return func(t token) vec { return applyAny(asm.VPSUBD, sum(t), bias) }
}

// runSums hands take the sums of each run of a tile's products: of 16 bits in AVX2, and of 32 with VNNI.
func (b *block) runSums(tile operands, token token, take func(j int, sum vec)) {
	var sum vec
	for j := range lanes {
		code, signs := tile(j)
		var x op = token.codes.Offset(4 * j)
		if !b.isa.broadcasts {
			x = token.activations(j, signs)
		}
		if b.isa.dotBytes == nil {
			sum = accumulate(addWords, sum, applyAny(asm.VPMADDUBSW, code, x))
		} else {
			if sum == nil {
				sum = zero()
			}
			b.isa.dotBytes(sum, code, x)
		}
		if (j+1)%b.run() == 0 {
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

// centredSum makes a small tile's run into a 32-bit sum of (code − centre) × activation.
func (b *block) centredSum(sum vec, centre int, laneSums mem, ones vec) vec {
	switch {
	case b.isa.dotBytes != nil && centre > 0:
		return addInt(sum, dotWords(broadcast(laneSums), eachWord(-centre)))
	case b.isa.dotBytes != nil:
		return sum
	case centre > 0:
		// The sum may have wrapped round, but once centred it is in range again.
		sum = applyAny(asm.VPSUBW, sum, timesCentre(laneSums, centre))
	}
	return dotWords(sum, ones)
}

// timesCentre multiplies two 16-bit sums by a power of two, in every lane.
func timesCentre(sums op, centre int) vec {
	if centre == 1 {
		return broadcast(sums)
	}
	return applyAny(asm.VPSLLW, broadcast(sums), imm(bits.Len(uint(centre))-1))
}

func (b *block) addSmallTile(tokens tokenLoop, t tile) {
	t, codes := b.unsigned(t)
	codes = tokens.hold(b, codes)
	ones, scale := inRegister(eachWord(1)), inRegister(t.scale())
	var minimum op
	if t.minimum != nil {
		minimum = t.minimum()
	}
	tileSum := b.withoutBias(func(token token) (whole vec) {
		b.runSums(codes, token, func(_ int, sum vec) {
			whole = accumulate(addInt, whole, b.centredSum(sum, t.centre, token.trailer.Offset(laneSumsField), ones))
		})
		return whole
	})
	tokens.each(smallTrailer, func(token token) {
		factor, laneSums := broadcast(token.trailer.Offset(scaleField)), token.trailer.Offset(laneSumsField)
		whole := tileSum(token)
		if minimum == nil {
			token.addProduct(toFloat(whole), mul(factor, scale))
			return
		}
		result := mul(toFloat(whole), scale)
		mulAdd(result, toFloat(dotWords(broadcast(laneSums), ones)), minimum)
		token.addProduct(result, factor)
	})
}

// halfFactors returns each half of a tile's factor, and what multiplies a run's sum by it.
func (b *block) halfFactors(pair vec) (factors [2]op, scale func(sum, factor op) vec) {
	if b.isa.dotBytes != nil {
		high := applyAny(asm.VPSRAD, pair, imm(16))
		factors = [2]op{high, high}
		if b.byHalves {
			factors[0] = applyAny(asm.VPSRAD, shift(pair, 16), imm(16))
		}
		return factors, func(sum, factor op) vec { return applyAny(asm.VPMULLD, sum, factor) }
	}
	if b.byHalves {
		return [2]op{pickBytes(pair, 0, 1, 0, 1), pickBytes(pair, 2, 3, 2, 3)}, dotWords
	}
	return [2]op{pair, pair}, dotWords
}

// addWideTile adds to each token's integer sum, and to the list of offsets that finishWide applies.
func (b *block) addWideTile(tokens tokenLoop, t tile, index int, offsets []op) []op {
	t, codes := b.unsigned(t)
	codes = tokens.hold(b, codes)
	factors, scale := b.halfFactors(inRegister(t.factors()))
	offsets = b.collectOffsets(offsets, t, index)
	tileSum := b.withoutBias(func(token token) (whole vec) {
		b.runSums(codes, token, func(j int, sum vec) { whole = accumulate(addInt, whole, scale(sum, factors[j/4])) })
		return whole
	})
	tokens.each(0, func(token token) { token.addWhole(tileSum(token), index == 0) })
	return offsets
}

// collectOffsets adds a tile's offsets to those of its block. Two tiles share a vector unless each half has its own.
func (b *block) collectOffsets(offsets []op, t tile, index int) []op {
	switch {
	case t.offsets == nil:
	case b.byHalves || index%2 == 0:
		offsets = append(offsets, b.spill(t.offsets()))
	default:
		move(blendWords(offsets[index/2], t.offsets()), offsets[index/2])
	}
	return offsets
}

// blockResult turns a wide block's sums into floats. The shift, which is the sum for the offsets, may be nil.
func blockResult(whole op, shift vec, unit, offsetUnit op) vec {
	if shift != nil && offsetUnit == nil {
		whole = addInt(shift, whole)
	}
	result := mul(toFloat(whole), unit)
	if offsetUnit != nil {
		mulAdd(result, toFloat(shift), offsetUnit)
	}
	return result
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
		result := blockResult(token.whole(), shift, unit, b.offsetUnit)
		token.addProduct(result, broadcast(token.trailer.Offset(scaleField)))
	})
}
