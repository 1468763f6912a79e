package kernel

import (
	"slices"

	"strata/internal/files/quant"
)

// The tables that the unpackers read; gen/codebook.go has the reasons for their form.

// levelTable repeats 16 levels for both halves of a vector.
func levelTable(levels [16]int8) []byte {
	table := make([]byte, vectorBytes)
	for i := range table {
		table[i] = byte(levels[i%16])
	}
	return table
}

// appendEntries adds a dword for each entry, with value i in byte i%4 and the second four in the high nibbles.
func appendEntries(table []byte, book *quant.Codebook, nibble func(value int8) int) []byte {
	for e := range book.Len() {
		var packed uint32
		for i, value := range book.Entry(e) {
			packed |= uint32(nibble(value)) << (i%4*8 + i/4*4)
		}
		table = le.AppendUint32(table, packed)
	}
	return table
}

// magnitudeTable numbers a codebook's magnitudes, of which there are at most 8. Their levels, and after them the
// negated ones, are raised by the largest so that none is negative, and are counted in the given steps.
func magnitudeTable(book *quant.Codebook, step int8) []byte {
	magnitudes := slices.Compact(slices.Sorted(slices.Values(book.Values)))
	var levels [16]int8
	for i, magnitude := range magnitudes {
		levels[i] = (slices.Max(magnitudes) + magnitude) / step
		levels[8+i] = (slices.Max(magnitudes) - magnitude) / step
	}
	if len(magnitudes) <= 4 {
		copy(levels[4:8], levels[8:]) // their sign may be in either of a nibble's top bits
	}
	return appendEntries(levelTable(levels), book, func(value int8) int { return slices.Index(magnitudes, value) })
}

// shiftedTable has the IQ1 codebook shifted up, then shifted down.
func shiftedTable() []byte {
	up := appendEntries(make([]byte, vectorBytes), quant.IQ1Codebook, func(value int8) int { return 4*int(value) + 5 })
	return appendEntries(up, quant.IQ1Codebook, func(value int8) int { return 4*int(value) + 4 })
}

func unpackerTables() map[quant.Type][]byte {
	iq1, iq4 := shiftedTable(), levelTable(quant.IQ4Levels)
	return map[quant.Type][]byte{
		quant.IQ4_NL:  iq4,
		quant.IQ4_XS:  iq4,
		quant.IQ2_XXS: magnitudeTable(quant.IQ2XXSCodebook, 1),
		quant.IQ2_XS:  magnitudeTable(quant.IQ2XSCodebook, 1),
		quant.IQ2_S:   magnitudeTable(quant.IQ2SCodebook, 1),
		quant.IQ3_XXS: magnitudeTable(quant.IQ3XXSCodebook, 2),
		quant.IQ3_S:   magnitudeTable(quant.IQ3SCodebook, 2),
		quant.IQ1_S:   iq1,
		quant.IQ1_M:   iq1,
	}
}
