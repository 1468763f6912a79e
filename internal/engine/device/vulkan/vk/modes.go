package vk

import (
	"encoding/binary"
	"slices"
)

// modes are guarantees that a shader must ask for, and may ask for only on a device that gives them. They are added to
// its SPIR-V when it is compiled, so that one file serves every device.
type modes struct {
	// subnormals lists the widths of floats whose subnormal values are kept. Small scales of weights are such float16s.
	subnormals []uint32
	// reconverge makes a subgroup's threads meet again after a branch, even if other subgroups have returned.
	reconverge bool
}

// floatControls is the start of a VkPhysicalDeviceFloatControlsProperties, and room for the rest.
type floatControls struct {
	header
	independence    uint32
	_               [4]uint32
	keepsSubnormals [3]uint32 // of 16, 32 and 64 bits
	_               [9]uint32
}

// The values of floatControls.independence: which widths may have a mode that the others lack.
const only32Independent, allIndependent, noneIndependent = 0, 1, 2

// subnormalWidths is 16 and the widths that must share its mode, or nil if the device can't keep them all.
func (c *floatControls) subnormalWidths() []uint32 {
	widths := map[uint32][]uint32{
		allIndependent: {16}, only32Independent: {16, 64}, noneIndependent: {16, 32, 64},
	}[c.independence]
	if slices.ContainsFunc(widths, func(width uint32) bool { return c.keepsSubnormals[width/32] == 0 }) {
		return nil
	}
	return widths
}

// SPIR-V's numbers. An instruction's first word has its length in the high half, and its opcode in the low.
const (
	headerWords = 5

	opExtension, opEntryPoint, opExecutionMode, opCapability = 10, 15, 16, 17

	denormPreserveCapability, denormPreserveMode, uniformControlFlowMode = 4464, 4459, 4421
)

func instruction(opcode uint32, operands ...uint32) []uint32 {
	return append([]uint32{uint32(1+len(operands))<<16 | opcode}, operands...)
}

// literal packs a string and its closing zero into words.
func literal(text string) (words []uint32) {
	for word := range slices.Chunk(append([]byte(text), make([]byte, 4-len(text)%4)...), 4) {
		words = append(words, binary.LittleEndian.Uint32(word))
	}
	return words
}

// declare returns a module of one entry point with the modes added. A module begins with its capabilities and then its
// extensions, and its execution modes follow its entry point.
func (m modes) declare(code []uint32) []uint32 {
	afterCapabilities, entryPoint := headerWords, headerWords
	for code[entryPoint]&0xffff != opEntryPoint {
		isCapability := code[entryPoint]&0xffff == opCapability
		entryPoint += int(code[entryPoint] >> 16)
		if isCapability {
			afterCapabilities = entryPoint
		}
	}
	function, afterEntryPoint := code[entryPoint+2], entryPoint+int(code[entryPoint]>>16)

	var needs, declared []uint32
	if len(m.subnormals) > 0 {
		needs = instruction(opCapability, denormPreserveCapability)
	}
	for _, width := range m.subnormals {
		declared = append(declared, instruction(opExecutionMode, function, denormPreserveMode, width)...)
	}
	if m.reconverge {
		needs = append(needs, instruction(opExtension, literal("SPV_KHR_subgroup_uniform_control_flow")...)...)
		declared = append(declared, instruction(opExecutionMode, function, uniformControlFlowMode)...)
	}
	return slices.Concat(
		code[:afterCapabilities], needs, code[afterCapabilities:afterEntryPoint], declared, code[afterEntryPoint:])
}
