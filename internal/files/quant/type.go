// Package quant describes ggml's tensor types and decodes their blocks.
package quant

import "fmt"

// Type is a tensor type, numbered as in GGUF files.
type Type uint32

// The supported types, spelled as ggml spells them.
const (
	F32     Type = 0
	F16     Type = 1
	Q4_0    Type = 2
	Q4_1    Type = 3
	Q5_0    Type = 6
	Q5_1    Type = 7
	Q8_0    Type = 8
	Q2_K    Type = 10
	Q3_K    Type = 11
	Q4_K    Type = 12
	Q5_K    Type = 13
	Q6_K    Type = 14
	IQ2_XXS Type = 16
	IQ2_XS  Type = 17
	IQ3_XXS Type = 18
	IQ1_S   Type = 19
	IQ4_NL  Type = 20
	IQ3_S   Type = 21
	IQ2_S   Type = 22
	IQ4_XS  Type = 23
	IQ1_M   Type = 29
	BF16    Type = 30
	Q2_0    Type = 42
)

type format struct {
	name          string
	values, bytes int
	// decode turns one block into its values.
	decode func(dst []float32, block []byte)
}

var formats = [...]format{
	F32:     {"F32", 1, 4, nil},
	F16:     {"F16", 1, 2, nil},
	BF16:    {"BF16", 1, 2, nil},
	Q2_0:    {"Q2_0", 64, 18, decodeQ2_0},
	Q4_0:    {"Q4_0", 32, 18, decodeQ4_0},
	Q4_1:    {"Q4_1", 32, 20, decodeQ4_1},
	Q5_0:    {"Q5_0", 32, 22, decodeQ5_0},
	Q5_1:    {"Q5_1", 32, 24, decodeQ5_1},
	Q8_0:    {"Q8_0", 32, 34, decodeQ8_0},
	IQ4_NL:  {"IQ4_NL", 32, 18, decodeIQ4_NL},
	Q2_K:    {"Q2_K", 256, 84, decodeQ2_K},
	Q3_K:    {"Q3_K", 256, 110, decodeQ3_K},
	Q4_K:    {"Q4_K", 256, 144, decodeQ4_K},
	Q5_K:    {"Q5_K", 256, 176, decodeQ5_K},
	Q6_K:    {"Q6_K", 256, 210, decodeQ6_K},
	IQ4_XS:  {"IQ4_XS", 256, 136, decodeIQ4_XS},
	IQ2_XXS: {"IQ2_XXS", 256, 66, decodeIQ2_XXS},
	IQ2_XS:  {"IQ2_XS", 256, 74, decodeIQ2_XS},
	IQ2_S:   {"IQ2_S", 256, 82, decodeIQ2_S},
	IQ3_XXS: {"IQ3_XXS", 256, 98, decodeIQ3_XXS},
	IQ3_S:   {"IQ3_S", 256, 110, decodeIQ3_S},
	IQ1_S:   {"IQ1_S", 256, 50, decodeIQ1_S},
	IQ1_M:   {"IQ1_M", 256, 56, decodeIQ1_M},
}

// unsupportedNames lets an error name the ggml types that we know of and cannot read.
var unsupportedNames = map[Type]string{
	9: "Q8_1", 15: "Q8_K", 24: "I8", 25: "I16", 26: "I32", 27: "I64", 28: "F64",
	34: "TQ1_0", 35: "TQ2_0", 39: "MXFP4", 40: "NVFP4", 41: "Q1_0",
}

// Types lists the supported types.
func Types() []Type {
	var types []Type
	for t := range Type(len(formats)) {
		if t.Supported() {
			types = append(types, t)
		}
	}
	return types
}

// Supported reports whether t can be decoded. Only String may be called on other types.
func (t Type) Supported() bool { return t < Type(len(formats)) && formats[t].values > 0 }

func (t Type) String() string {
	if t.Supported() {
		return formats[t].name
	}
	if name, ok := unsupportedNames[t]; ok {
		return fmt.Sprintf("%s (type %d)", name, uint32(t))
	}
	return fmt.Sprintf("type %d", uint32(t))
}

// IsFloat reports whether t stores plain floating-point numbers.
func (t Type) IsFloat() bool { return formats[t].values == 1 }

// BlockValues is the number of values in a block. A row is a whole number of blocks.
func (t Type) BlockValues() int { return formats[t].values }

// BlockBytes is the stored size of a block.
func (t Type) BlockBytes() int { return formats[t].bytes }

// RowBytes is the stored size of a row of n values.
func (t Type) RowBytes(n int) int { return n / formats[t].values * formats[t].bytes }
