package kernel

// The kernels want the fields of four neighbouring values at the same place in the four bytes of a dword, where one
// shift and one mask reach them all. These permutations put them there.
var (
	spreadPairs   = permutation(32, func(bit int) int { return bit/2%4*8 + bit/8*2 + bit%2 })
	spreadNibbles = permutation(32, func(bit int) int { return bit/4%4*8 + bit/16*4 + bit%4 })
	// spreadBits also puts each group of 8 values at the same place in the 8 nibbles.
	spreadBits = permutation(32, spreadBit)
	// spreadSevens is for 4 × 7 signs and a scale, which stays where each group's eighth sign would be.
	spreadSevens = permutation(32, func(bit int) int {
		if bit >= 28 {
			return bit
		}
		return spreadBit(bit/7*8 + bit%7)
	})
	// splitIndices turns 4 × (9 index bits, 7 signs) into 4 bytes of indices, and signs as spreadSevens leaves
	// them, with the ninth index bits in the scale's place.
	splitIndices = permutation(64, func(bit int) int {
		group, place := bit/16, bit%16
		switch {
		case place < 8:
			return 8*group + place
		case place == 8:
			return 32 + 28 + group
		}
		return 32 + spreadBit(8*group+place-9)
	})
)

func spreadBit(bit int) int { return bit%4*8 + bit/4%2*4 + bit/8 }

// permutationTable gives, for each byte of a word and each value that it may have, where its bits go.
type permutationTable [8][256]uint64

type bitPermutation struct {
	bits              int
	forward, backward permutationTable
}

func permutation(bits int, destination func(bit int) int) *bitPermutation {
	p := &bitPermutation{bits: bits}
	for bit := range bits {
		p.forward.move(bit, destination(bit))
		p.backward.move(destination(bit), bit)
	}
	return p
}

func (t *permutationTable) move(from, to int) {
	for value := range 256 {
		t[from/8][value] |= uint64(value>>(from%8)&1) << to
	}
}
