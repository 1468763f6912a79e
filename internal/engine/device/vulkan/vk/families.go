package vk

import (
	"slices"
	"unsafe"
)

// family is a VkQueueFamilyProperties.
type family struct {
	flags, queues, timestampBits uint32
	_                            [3]uint32
}

// The values of family.flags. A family that can draw or compute can also copy, whether or not it says so.
const draws, computes, copies, bindsSparsely = 1, 2, 4, 8

func (f family) canCompute() bool { return f.flags&computes != 0 }

// place names one of a device's queues.
type place struct{ family, index uint32 }

func (p *Physical) listFamilies() {
	var list [32]family
	count := uint32(len(list))
	get := p.instance.function("vkGetPhysicalDeviceQueueFamilyProperties")
	get.call(p.handle, uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(&list)))
	p.families = list[:count]
	if !slices.ContainsFunc(p.families, family.canCompute) {
		p.Lacks = "a compute queue"
	}
}

// chooseQueues keeps compute off the queue that draws the desktop, and transfers off the queue that computes, as far as
// the device allows. With basic, one queue does everything.
func chooseQueues(families []family, basic bool) (compute, transfer place) {
	compute.family = uint32(slices.IndexFunc(families, family.canCompute))
	if basic {
		return compute, compute
	}
	computesOnly := func(f family) bool { return f.canCompute() && f.flags&draws == 0 && f.timestampBits > 0 }
	if i := slices.IndexFunc(families, computesOnly); i >= 0 {
		compute.family = uint32(i)
	}

	isCopyEngine := func(f family) bool { return f.flags&^bindsSparsely == copies }
	if i := slices.IndexFunc(families, isCopyEngine); i >= 0 {
		return compute, place{family: uint32(i)}
	}
	if families[compute.family].queues > 1 {
		return compute, place{compute.family, 1}
	}
	for i, f := range families {
		if uint32(i) != compute.family && f.flags&(draws|computes) != 0 {
			return compute, place{family: uint32(i)}
		}
	}
	return compute, compute
}
