// Package ple is the per-layer n-gram embedding: which rows of its table a token needs, and how they are read.
package ple

// Hash maps the n-grams that end at a position to table rows. It looks at token ids alone, so a prompt's rows are all
// known before any of it is computed.
type Hash struct {
	// Multipliers has an entry for each token of the longest n-gram, the latest first.
	Multipliers []uint64
	// Each head has its own range of rows. The heads of 2-grams come first, then as many of 3-grams, and so on.
	Offsets, Sizes []uint64
	// Boundary is the token that no n-gram reaches past. It also stands in for those before the start.
	Boundary int32
}

// Heads is the number of rows that a position needs.
func (h *Hash) Heads() int { return len(h.Sizes) }

// AppendRows appends the rows of the positions of tokens from first on.
func (h *Hash) AppendRows(rows []int64, tokens []int32, first int) []int64 {
	headsEach := h.Heads() / (len(h.Multipliers) - 1)
	for position := first; position < len(tokens); position++ {
		hash, cut := uint64(tokens[position])*h.Multipliers[0], false
		for back := 1; back < len(h.Multipliers); back++ {
			token := h.Boundary
			if !cut && back <= position {
				token = tokens[position-back]
			}
			hash ^= uint64(token) * h.Multipliers[back]
			cut = token == h.Boundary
			for head := (back - 1) * headsEach; head < back*headsEach; head++ {
				rows = append(rows, int64(h.Offsets[head]+hash%h.Sizes[head]))
			}
		}
	}
	return rows
}
