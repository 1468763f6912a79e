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

// signedCodebook has magnitudes, whose signs are stored apart.
type signedCodebook struct {
	*quant.Codebook
	// step divides the differences between all its signed values.
	step int8
}

var signedCodebooks = map[quant.Type]signedCodebook{
	quant.IQ2_XXS: {quant.IQ2XXSCodebook, 1},
	quant.IQ2_XS:  {quant.IQ2XSCodebook, 1},
	quant.IQ2_S:   {quant.IQ2SCodebook, 1},
	quant.IQ3_XXS: {quant.IQ3XXSCodebook, 2},
	quant.IQ3_S:   {quant.IQ3SCodebook, 2},
}

// levels numbers the magnitudes, of which there are at most 8. Their levels, and after them the negated ones, are
// raised by the largest so that none is negative, and are counted in steps.
func (book signedCodebook) levels() (magnitudes []int8, levels [16]int8) {
	magnitudes = slices.Compact(slices.Sorted(slices.Values(book.Values)))
	for i, magnitude := range magnitudes {
		levels[i] = (slices.Max(magnitudes) + magnitude) / book.step
		levels[8+i] = (slices.Max(magnitudes) - magnitude) / book.step
	}
	return magnitudes, levels
}

// permuteTable is for the look-ups of gen/permutes.go. It begins on a cache line.
func (book signedCodebook) permuteTable() []byte {
	magnitudes, levels := book.levels()
	half := len(book.Entry(0)) / 2
	bits := 8 / half
	table := aligned(new([]byte), 2*cacheLine+2*book.Len())[:0]
	for _, signBit := range []int{4, 5} {
		for choice := range cacheLine {
			table = append(table, byte(levels[choice>>signBit&1*8+choice%min(1<<bits, 8)]))
		}
	}
	for plane := range 2 {
		for e := range book.Len() {
			var fields byte
			for i, value := range book.Entry(e)[plane*half:][:half] {
				fields |= byte(slices.Index(magnitudes, value) << (i * bits))
			}
			table = append(table, fields)
		}
	}
	return table
}

func (book signedCodebook) loadTable() []byte {
	magnitudes, levels := book.levels()
	if len(magnitudes) <= 4 {
		copy(levels[4:8], levels[8:]) // their sign may be in either of a nibble's top bits
	}
	number := func(value int8) int { return slices.Index(magnitudes, value) }
	return appendEntries(levelTable(levels), book.Codebook, number)
}

// shiftedTable has the IQ1 codebook shifted up, then shifted down.
func shiftedTable() []byte {
	up := appendEntries(make([]byte, vectorBytes), quant.IQ1Codebook, func(value int8) int { return 4*int(value) + 5 })
	return appendEntries(up, quant.IQ1Codebook, func(value int8) int { return 4*int(value) + 4 })
}

// unpackerTables has each type's table for look-ups by loads, and for those by permutes.
type unpackerTables struct{ loads, permutes [quant.Q2_0 + 1]*byte }

func newUnpackerTables() *unpackerTables {
	var all unpackerTables
	iq1, iq4 := &shiftedTable()[0], &levelTable(quant.IQ4Levels)[0]
	all.loads = [...]*byte{quant.IQ4_NL: iq4, quant.IQ4_XS: iq4, quant.IQ1_S: iq1, quant.IQ1_M: iq1, quant.Q2_0: nil}
	for t, book := range signedCodebooks {
		all.loads[t] = &book.loadTable()[0]
		all.permutes[t] = &book.permuteTable()[0]
	}
	return &all
}
