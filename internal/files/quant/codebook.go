package quant

import (
	"embed"
	"unsafe"
)

// The codebooks are constants of the formats, from ggml (MIT licence, © the ggml authors).
// Each file holds its entries end to end, one signed byte a value.
//
//go:embed codebooks/*.bin
var codebookFiles embed.FS

// IQ4Levels are the values that the codes of IQ4_NL and IQ4_XS stand for.
var IQ4Levels = [16]int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}

// The codebooks of the IQ1, IQ2 and IQ3 types.
var (
	IQ1Codebook    = loadCodebook("iq1", 8)
	IQ2XXSCodebook = loadCodebook("iq2_xxs", 8)
	IQ2XSCodebook  = loadCodebook("iq2_xs", 8)
	IQ2SCodebook   = loadCodebook("iq2_s", 8)
	IQ3XXSCodebook = loadCodebook("iq3_xxs", 4)
	IQ3SCodebook   = loadCodebook("iq3_s", 4)
)

// Codebook is a table of short vectors of small integers.
type Codebook struct {
	Width  int
	Values []int8
}

// Len is the number of entries.
func (c *Codebook) Len() int { return len(c.Values) / c.Width }

// Entry returns entry i.
func (c *Codebook) Entry(i int) []int8 { return c.Values[i*c.Width:][:c.Width] }

func loadCodebook(name string, width int) *Codebook {
	data, err := codebookFiles.ReadFile("codebooks/" + name + ".bin")
	if err != nil {
		panic(err)
	}
	return &Codebook{width, unsafe.Slice((*int8)(unsafe.Pointer(&data[0])), len(data))}
}
