package main

import (
	"fmt"
	"math"
	"slices"
)

// The AVX2 product for many tokens, in two steps. An expander unpacks a panel into memory, once for all tokens. A
// multiplier then takes two such panels and six tokens, so that each broadcast of activations serves two products.
// Its integer sums and float steps are those of quantised.go, so it gives the same bits.
//
// An expanded block is a list of vectors: each run's codes and then its factor or scale; and for a block of 256, last,
// its offsets, its unit, and its offsetUnit if it has one.

const (
	// expandedTokens fill the registers: 12 sums, 2 vectors of codes, the activations and a product.
	expandedTokens, expandedPanels = 6, 2
	// commonCentre is above every weight of the types that use it, and two products with it still fit in 16 bits.
	commonCentre = 64
	// laterLines of the weights that will be expanded next are prefetched for each tile.
	laterLines = 2
)

// expandable leaves out the signed types, whose multiplications cost far more than their unpacking, and two rare ones.
func expandable() []blockFormat {
	return slices.DeleteFunc(quantisedFormats(), func(f blockFormat) bool {
		return slices.Contains([]string{"Q8_0", "IQ4_NL", "IQ4_XS", "Q4_1", "Q5_1"}, f.name)
	})
}

// expandedForm is all that a multiplier needs to know. Several types share each.
type expandedForm struct {
	wide bool
	run  int
	// centre is taken off the codes within each run's 16 bits, where the sum may wrap round until then.
	centre     int
	offsets    int // vectors
	offsetUnit bool
}

func (e expandedForm) name() string {
	switch {
	case !e.wide:
		return fmt.Sprintf("SmallLess%d", e.centre)
	case e.centre > 0:
		return "Centred"
	case e.offsetUnit:
		return fmt.Sprintf("Run%dMinima%d", e.run, 2*e.offsets)
	}
	return fmt.Sprintf("Run%dOffsets%d", e.run, 2*e.offsets)
}

// expandedBlocks has each type's form and the bytes of its expanded block, once expandedProducts has run.
var expandedBlocks = map[string]expandedBlock{}

type expandedBlock struct {
	expandedForm
	bytes int
	// largest is the largest centred weight, if a run's sum can overflow. The caller then checks the activations.
	largest int
}

func expandedProducts() {
	const signature = "(weights *byte, panelBytes, blocks int, codes, trailers *byte, bundle int, " +
		"out *float32, stride int, later uintptr)"
	var forms []expandedForm
	for _, f := range expandable() {
		function("expand"+f.name, "(dst, weights *byte, blocks int, table *byte)", func() {
			holdConstants(4, func() { expandedBlocks[f.name] = expand(f) })
		})
		if form := expandedBlocks[f.name].expandedForm; !slices.Contains(forms, form) {
			forms = append(forms, form)
		}
	}
	for _, form := range forms {
		for tokens := 1; tokens <= expandedTokens; tokens++ {
			name := fmt.Sprintf("mul%sBy%d", form.name(), tokens)
			function(name, signature, func() { multiplyExpanded(form, tokens) })
		}
	}
}

// expander writes a block's vectors in order.
type expander struct {
	*block
	written expandedBlock
	dst     gp
}

func (e *expander) put(x op) {
	move(inRegister(x), at(e.dst, e.written.bytes))
	e.written.bytes += vectorBytes
}

func expand(f blockFormat) expandedBlock {
	b := &block{ahead: prefetchDistance, blockFormat: f, weights: argument("weights"), table: argument("table")}
	b.stack = alignedStack(vectorBytes * (2*maxTokens + maxSpills))
	e := &expander{block: b, dst: argument("dst")}
	repeat(argument("blocks"), func() {
		if b.values == wideValues {
			e.wideBlock()
		} else {
			e.smallBlock()
		}
		advance(b.weights, b.bytes())
		advance(e.dst, e.written.bytes)
	})
	return e.written
}

func (e *expander) smallBlock() {
	unpack, tiles := e.open(e.block), e.values/tileValues
	for i := range tiles {
		e.prefetch(i, tiles)
		t := unpack(i)
		e.written.expandedForm = expandedForm{run: lanes, centre: t.centre}
		for j := range lanes {
			e.put(t.codes(j))
		}
		e.put(t.scale())
	}
}

func (e *expander) wideBlock() {
	unpack := e.open(e.block)
	form := expandedForm{wide: true, run: e.run(), offsetUnit: e.offsetUnit != nil}
	// Centred codes have half the magnitude, which allows a longer run.
	if form.run < lanes/2 {
		form.run, form.centre = lanes/2, commonCentre
	}
	var offsets []op
	for i := range tilesPerBlock {
		e.prefetch(i, tilesPerBlock)
		t := unpack(i)
		factors, _ := e.halfFactors(inRegister(t.factors()))
		for j := range lanes {
			code := t.codes(j)
			if form.centre > 0 {
				code = applyAny(asm.VPADDB, code, eachByte(form.centre-t.centre))
			}
			e.put(code)
			if (j+1)%form.run == 0 {
				e.put(factors[j/4])
			}
		}
		if form.centre == 0 {
			offsets = e.collectOffsets(offsets, t, i)
		} else if 2*form.run*127*t.centre > math.MaxInt16 {
			e.written.largest = t.centre
		}
	}
	form.offsets = len(offsets)
	for _, x := range append(offsets, e.unit) {
		e.put(x)
	}
	if form.offsetUnit {
		e.put(e.offsetUnit)
	}
	e.written.expandedForm = form
}

// multiplier is the place that a product of expanded panels has reached.
type multiplier struct {
	expandedForm
	tokens                                   int
	weights, second, codes, trailers, bundle gp
	stack, tileBytes                         gp
	// later is in the packed weights that will be expanded next.
	later gp
}

// result and whole are a token's float and integer sums for a panel.
func (m *multiplier) result(token, panel int) mem {
	return at(m.stack, vectorBytes*(token*expandedPanels+panel))
}

func (m *multiplier) whole(token, panel int) mem { return m.result(m.tokens+token, panel) }

// load gives both panels' i-th vector from here on.
func (m *multiplier) load(i int) [expandedPanels]vec {
	return [...]vec{inRegister(m.vector(0, i)), inRegister(m.vector(1, i))}
}

func (m *multiplier) vector(panel, i int) mem {
	return at([...]gp{m.weights, m.second}[panel], i*vectorBytes)
}

func (m *multiplier) skipVectors(n int) {
	advance(m.weights, n*vectorBytes)
	advance(m.second, n*vectorBytes)
}

// skipInput moves a pointer into the activations on by so many bytes of each token of the bundle.
func (m *multiplier) skipInput(pointer gp, bytes int) {
	distance := asm.GP64()
	asm.IMUL3Q(imm32(bytes), m.bundle, distance)
	asm.ADDQ(distance, pointer)
}

func multiplyExpanded(form expandedForm, tokens int) {
	m := &multiplier{
		expandedForm: form, tokens: tokens, weights: argument("weights"), second: argument("panelBytes"),
		codes: argument("codes"), trailers: argument("trailers"), bundle: argument("bundle"),
		later: argument("later"), tileBytes: asm.GP64(),
		stack: alignedStack(2 * tokens * expandedPanels * vectorBytes),
	}
	asm.ADDQ(m.weights, m.second)
	asm.IMUL3Q(imm32(tileValues), m.bundle, m.tileBytes)
	// The results are seldom in the cache, and stores that miss it would hold up the next call's.
	outs, _ := rowsAt(argument("out"), strideArgument("stride"), tokens)
	for _, out := range outs {
		asm.PREFETCHT0(out)
	}
	nothing := zero()
	for i := range 2 * tokens * expandedPanels {
		move(nothing, at(m.stack, i*vectorBytes))
	}
	if m.wide {
		repeat(argument("blocks"), m.wideBlock)
	} else {
		repeat(argument("blocks"), m.smallTile)
	}
	outs, _ = rowsAt(argument("out"), strideArgument("stride"), tokens)
	for t, out := range outs {
		for p := range expandedPanels {
			move(inRegister(m.result(t, p)), out.Offset(p*vectorBytes))
		}
	}
}

// runSums gives the 16-bit sums, by token and panel, of the run that begins at a tile's first-th vector.
func (m *multiplier) runSums(first int) [][expandedPanels]vec {
	sums := make([][expandedPanels]vec, m.tokens)
	for j := range m.run {
		codes := m.load(j)
		m.prefetch(first + j)
		for t := range sums {
			x := broadcast(at(m.codes, t*tileValues+4*(first+j)))
			for p, code := range codes {
				sums[t][p] = accumulate(addWords, sums[t][p], applyAny(asm.VPMADDUBSW, code, x))
			}
		}
	}
	return sums
}

// prefetch asks for one line at each of a tile's first vectors: of the codes two tiles on, or of later weights.
func (m *multiplier) prefetch(j int) {
	const codeLines = expandedTokens * tileValues / cacheLine
	switch {
	case j*cacheLine < m.tokens*tileValues:
		asm.PREFETCHT0(at(m.codes, j*cacheLine).Idx(m.tileBytes, 2))
	case codeLines <= j && j < codeLines+laterLines:
		asm.PREFETCHT1(at(m.later, 0))
		advance(m.later, cacheLine)
	}
}

func (m *multiplier) smallTile() {
	sums, scales := m.runSums(0), m.load(lanes)
	for t := range sums {
		trailer := at(m.trailers, t*smallTrailer)
		excess := timesCentre(trailer.Offset(laneSumsField), m.centre)
		for p := range scales {
			sums[t][p] = toFloat(dotWords(applyAny(asm.VPSUBW, sums[t][p], excess), eachWord(1)))
		}
		factor := broadcast(trailer.Offset(scaleField))
		for p, scale := range scales {
			addProductTo(m.result(t, p), sums[t][p], mul(factor, scale))
		}
	}
	m.skipVectors(lanes + 1)
	m.skipInput(m.codes, tileValues+smallTrailer)
	m.skipInput(m.trailers, tileValues+smallTrailer)
}

func (m *multiplier) wideBlock() {
	excess, tiles := address(at(m.trailers, excessField)), asm.GP64()
	asm.MOVQ(imm32(tilesPerBlock), tiles)
	repeat(tiles, func() {
		for first := 0; first < lanes; first += m.run {
			m.addRun(first, excess)
		}
		asm.ADDQ(m.tileBytes, m.codes)
	})
	m.finishWide()
	m.skipInput(m.codes, wideTrailer)
	m.skipInput(m.trailers, wideValues+wideTrailer)
}

func (m *multiplier) addRun(first int, excess gp) {
	sums, factors := m.runSums(first), m.load(m.run)
	for t := range sums {
		if m.centre > 0 {
			both := broadcast(at(excess, t*wideTrailer))
			for p, sum := range sums[t] {
				sums[t][p] = applyAny(asm.VPSUBW, sum, both)
			}
		}
		for p, sum := range sums[t] {
			move(addInt(dotWords(sum, factors[p]), m.whole(t, p)), m.whole(t, p))
		}
	}
	if m.centre > 0 {
		advance(excess, 4)
	}
	m.skipVectors(m.run + 1)
}

func (m *multiplier) finishWide() {
	field := tileSumsField
	if m.offsets == tilesPerBlock {
		field = halfSumsField
	}
	units, nothing := m.load(m.offsets), zero()
	for t := range m.tokens {
		trailer := at(m.trailers, t*wideTrailer)
		var shifts [expandedPanels]vec
		for i := range m.offsets {
			sums := broadcast(trailer.Offset(field + 4*i))
			for p := range shifts {
				shifts[p] = accumulate(addInt, shifts[p], dotWords(sums, m.vector(p, i)))
			}
		}
		scale := broadcast(trailer.Offset(scaleField))
		for p, shift := range shifts {
			var offsetUnit op
			if m.offsetUnit {
				offsetUnit = m.vector(p, m.offsets+1)
			}
			addProductTo(m.result(t, p), blockResult(m.whole(t, p), shift, units[p], offsetUnit), scale)
			move(nothing, m.whole(t, p))
		}
	}
	m.skipVectors(m.offsets + 1)
	if m.offsetUnit {
		m.skipVectors(1)
	}
}

// expandedTable lists each type's expander and multipliers.
func expandedTable() []byte {
	text := []byte("\nvar expansions = [quant.Q2_0 + 1]expansion{\n")
	for _, f := range expandable() {
		e := expandedBlocks[f.name]
		text = fmt.Appendf(text, "quant.%[1]s: {expand%[1]s, %d, %d, [...]expandedKernel{\n",
			f.name, e.bytes, e.largest)
		for tokens := 1; tokens <= expandedTokens; tokens++ {
			text = fmt.Appendf(text, "mul%sBy%d,\n", e.name(), tokens)
		}
		text = append(text, "}},\n"...)
	}
	return append(text, "}\n"...)
}
