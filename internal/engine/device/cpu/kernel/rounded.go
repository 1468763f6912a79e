package kernel

import "strata/internal/files/quant"

// Group is the number of activations that share a scale when they are rounded to int8.
type Group int

// As in ggml, a type with blocks of 256 is multiplied by groups of 256. Its sums then stay integers eight times
// longer, which makes its products about 1.5 times as fast.
const (
	SmallGroup Group = tileValues
	WideGroup  Group = 256
)

// GroupFor returns the group that a quantised type is multiplied by.
func GroupFor(t quant.Type) Group {
	if t.BlockValues() == int(WideGroup) {
		return WideGroup
	}
	return SmallGroup
}

// A group's trailer has its float32 scale, and the int16 sums of its codes that the weights' offsets are multiplied by.
const (
	tileValues = 32
	// A small group has two sums: of the codes whose index has bit 1 clear, and of the rest.
	laneSumsField, smallTrailer = 4, 8
	// A wide group has the sum of each 32 codes, and of each 16.
	// The excess is, for each 16, the two sums that a small group has, times commonCentre and wrapped round.
	// The magnitudes are the largest of each of those two sums, taken over the codes' magnitudes.
	tileSumsField, halfSumsField, excessField, magnitudesField = 16, 32, 64, 4
	wideTrailer, commonCentre                                  = 128, 64
)

// Rounded is rows of activations as int8, in bundles of BundleTokens. For each group, a bundle has the first 32 codes
// of every token, then any further 32 likewise, and then every token's trailer: the order in which kernels read them.
type Rounded struct {
	Group  Group
	Tokens int
	Data   []byte
}

func (g Group) trailerBytes() int {
	if g == WideGroup {
		return wideTrailer
	}
	return smallTrailer
}

// Bytes is the size of n rounded activations.
func (g Group) Bytes(n int) int { return n / int(g) * (int(g) + g.trailerBytes()) }

// bundle returns the one that has a token, and the token's place in it.
func (r Rounded) bundle(token, cols int) (Rounded, int) {
	first := token / BundleTokens * BundleTokens
	return Rounded{r.Group, min(BundleTokens, r.Tokens-first), r.Data[r.Group.Bytes(first*cols):]}, token - first
}

// codes returns the 32 codes of a bundle's token from a column on.
func (r Rounded) codes(token, col int) *[tileValues]byte {
	return (*[tileValues]byte)(r.Data[r.Tokens*(r.Group.Bytes(col)+col%int(r.Group))+token*tileValues:])
}

// trailer returns that of the group which holds a column.
func (r Rounded) trailer(token, col int) []byte {
	size := r.Group.trailerBytes()
	return r.Data[r.Tokens*(r.Group.Bytes(col)+int(r.Group))+token*size:][:size]
}
