package main

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
)

// isa is an instruction set that the quantised products are written for. All give the same bits.
type isa struct {
	name string
	// zmm is set for 512-bit registers.
	zmm bool
	// permutes is set for the look-ups of permutes.go. Such a set has only the types that they serve.
	permutes bool
	// spareRegisters are those that no unpacker needs when there is one token, and so can hold constants.
	spareRegisters int
	// dotBytes adds the products of each four unsigned and signed bytes to a sum. AVX2 has no such instruction.
	dotBytes func(sum vec, unsigned, signed op)
	// broadcasts is set if dotBytes can take its signed bytes from one dword in memory.
	broadcasts bool
	// finish, if set, edits the assembly.
	finish func([]byte) []byte
}

func instructionSets(standIn bool) []isa {
	dot, spare := dotBytes, 4
	if standIn {
		dot = dotBytesWithoutVNNI
		spare = 2
	}
	return []isa{
		{name: "AVX2", spareRegisters: spare},
		{name: "AVXVNNI", spareRegisters: spare, dotBytes: dot, finish: encodeAsVEX},
		{name: "AVX512VNNI", spareRegisters: spare, dotBytes: dot, broadcasts: !standIn},
		{name: "ZMM", zmm: true},
		{name: "ZMMVNNI", zmm: true, dotBytes: dot, broadcasts: !standIn},
		{name: "ZMMVBMI", zmm: true, permutes: true, spareRegisters: 3 * spare, dotBytes: dot, broadcasts: !standIn},
	}
}

func (s isa) formats() []blockFormat {
	if s.permutes {
		return signedCodebookFormats()
	}
	return quantisedFormats()
}

// takesOneToken is false where wider registers can't help one token, which is bound by memory or by plain loads.
func (s isa) takesOneToken() bool { return !s.zmm || s.permutes }

func dotBytes(sum vec, unsigned, signed op) {
	if _, inMemory := signed.(mem); inMemory {
		asm.VPDPBUSD_BCST(signed, inRegister(unsigned), sum)
	} else {
		asm.VPDPBUSD(signed, inRegister(unsigned), sum)
	}
}

// dotBytesWithoutVNNI equals VPDPBUSD, so that the kernels around it can be tested on other processors. It takes the
// unsigned bytes' top bits apart from the rest, since neither part can saturate.
func dotBytesWithoutVNNI(sum vec, unsigned, signed op) {
	for _, bits := range []int{0x7f, 0x80} {
		part := and(unsigned, eachByte(bits))
		asm.VPMADDUBSW(signed, part, part)
		asm.VPMADDWD(eachWord(1), part, part)
		asm.VPADDD(part, sum, sum)
	}
}

var dotInstruction = regexp.MustCompile(`VPDPBUSD +Y(\d+), Y(\d+), Y(\d+)`)

// encodeAsVEX spells out the AVX-VNNI form of VPDPBUSD. Go's assembler knows only the one that needs AVX-512.
func encodeAsVEX(text []byte) []byte {
	text = bytes.ReplaceAll(text, []byte("AVX512VL, AVX512VNNI"), []byte("AVXVNNI"))
	return dotInstruction.ReplaceAllFunc(text, func(line []byte) []byte {
		var registers [3]int
		for i, number := range dotInstruction.FindSubmatch(line)[1:] {
			registers[i], _ = strconv.Atoi(string(number))
		}
		signed, unsigned, sum := registers[0], registers[1], registers[2]
		// The three-byte prefix holds the registers' high bits inverted, the opcode map 0F38, a length of 256 and 66.
		high, middle := (^sum>>3&1)<<7|1<<6|(^signed>>3&1)<<5|2, (^unsigned&15)<<3|5
		return fmt.Appendf(nil, "LONG $0x50%02x%02xc4; BYTE $0x%02x // %s", middle, high, 0xc0|sum&7<<3|signed&7, line)
	})
}
