package synthetic

import (
	"math/big"
)

// Dimensions that a smaller shape leaves as they are.
const (
	attentionInterval = 4 // the last of every four layers has attention, and the others DeltaNet
	convTaps          = 4
	ropeWidth         = 64
	streams           = 4

	indexerHeads, indexerWidth = 4, 128
	// The indexer chooses indexerBudget positions, in blocks of indexerBlock.
	indexerBudget, indexerBlock = 2048, 4

	ngramLayer, ngramLength = 1, 3
	tableHeads              = 16
)

// shape is a model's dimensions.
type shape struct {
	layers, width, vocab int
	// listedTokens overrules vocab for the tokenizer alone, unless it is 0.
	listedTokens int
	// rank is the inner width of a gated residual.
	rank int

	heads, kvHeads, headWidth                  int
	deltaKeyHeads, deltaValueHeads, deltaWidth int
	expertsUsed, expertWidth                   int
	// fewerExperts overrules the recipe's count, unless it is 0.
	fewerExperts int

	// tableRows is about how many rows each of the n-gram table's heads has.
	tableRows, tableWidth int
}

var flashNextShape = shape{
	layers: MaxLayers, width: 2560, vocab: 248320, rank: 320,
	heads: 24, kvHeads: 2, headWidth: 256,
	deltaKeyHeads: 16, deltaValueHeads: 48, deltaWidth: 128,
	expertsUsed: 10, expertWidth: 640,
	tableRows: 20_000_000, tableWidth: 160,
}

func (s shape) withLayers(layers int) shape {
	s.vocab = roundUp(s.vocab*layers/s.layers, 256)
	s.tableRows = s.tableRows * layers / s.layers
	s.layers = layers
	return s
}

func isAttention(layer int) bool { return (layer+1)%attentionInterval == 0 }

// tableLayout gives the heads successive primes for sizes, as the releases do, and pads the table to 128 rows.
func (s shape) tableLayout() (offsets, sizes []uint64, rows int) {
	for n := s.tableRows; len(sizes) < tableHeads; n++ {
		if big.NewInt(int64(n)).ProbablyPrime(0) { // exact at this size
			offsets = append(offsets, uint64(rows))
			sizes = append(sizes, uint64(n))
			rows += n
		}
	}
	return offsets, sizes, roundUp(rows, 128)
}

func roundUp[T int | int64](n, multiple T) T { return (n + multiple - 1) / multiple * multiple }
