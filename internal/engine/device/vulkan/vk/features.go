package vk

import (
	"slices"
	"unsafe"
)

const matrixExtension = "VK_KHR_cooperative_matrix"

// features is a chain of the feature structs, each of which is a header and so many booleans.
type features struct {
	v10 struct {
		header
		has [55]uint32
	}
	v11 struct {
		header
		has [12]uint32
	}
	v12 struct {
		header
		has [47]uint32
	}
	v13 struct {
		header
		has [15]uint32
	}
	matrix struct {
		header
		has [2]uint32
	}
}

func newFeatures(matrices bool) *features {
	f := new(features)
	f.v10.header = header{features2, unsafe.Pointer(&f.v11)}
	f.v11.header = header{vulkan11Features, unsafe.Pointer(&f.v12)}
	f.v12.header = header{vulkan12Features, unsafe.Pointer(&f.v13)}
	f.v13.kind = vulkan13Features
	if matrices {
		f.v13.next = unsafe.Pointer(&f.matrix)
		f.matrix.kind = cooperativeMatrixFeatures
	}
	return f
}

type feature struct {
	name string
	has  *uint32
}

func (f *features) required() []feature {
	return []feature{
		{"shaderInt64", &f.v10.has[40]},
		{"storageBuffer16BitAccess", &f.v11.has[0]},
		{"timelineSemaphore", &f.v12.has[37]},
		{"bufferDeviceAddress", &f.v12.has[38]},
		{"subgroupSizeControl", &f.v13.has[7]},
		{"computeFullSubgroups", &f.v13.has[8]},
		{"shaderIntegerDotProduct", &f.v13.has[13]},
		{"maintenance4", &f.v13.has[14]},
	}
}

func (f *features) forMatrices() []feature {
	return []feature{
		{"shaderFloat16", &f.v12.has[7]},
		{"vulkanMemoryModel", &f.v12.has[41]},
		{"vulkanMemoryModelDeviceScope", &f.v12.has[42]},
		{"cooperativeMatrix", &f.matrix.has[0]},
	}
}

func absent(f feature) bool { return *f.has == 0 }

func (p *Physical) checkFeatures() {
	f := newFeatures(slices.Contains(p.extensions, matrixExtension))
	p.instance.function("vkGetPhysicalDeviceFeatures2").call(p.handle, uintptr(unsafe.Pointer(f)))
	if i := slices.IndexFunc(f.required(), absent); i >= 0 {
		p.Lacks = f.required()[i].name
	}
	if !slices.ContainsFunc(f.forMatrices(), absent) {
		p.listMatrices()
	}
}

func (p *Physical) listMatrices() {
	list := make([]struct {
		header
		m, n, k           uint32
		types             [4]uint32
		saturating, scope uint32
	}, 256)
	for i := range list {
		list[i].kind = cooperativeMatrixProperties
	}
	get := p.instance.function("vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")
	if get.address == 0 {
		return
	}
	count := uint32(len(list))
	if err := get.try(p.handle, uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(&list[0]))); err != nil {
		return
	}
	const half, single, subgroupScope = 0, 1, 3
	for _, m := range list[:count] {
		if m.types == [4]uint32{half, half, single, single} && m.scope == subgroupScope && m.saturating == 0 {
			p.Matrices = append(p.Matrices, MatrixShape{int(m.m), int(m.n), int(m.k)})
		}
	}
}
