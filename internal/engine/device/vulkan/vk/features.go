package vk

import (
	"slices"
	"unsafe"
)

// The extensions that are used if they are offered.
const (
	matrixExtension      = "VK_KHR_cooperative_matrix"
	priorityExtension    = "VK_EXT_memory_priority"
	controlFlowExtension = "VK_KHR_shader_subgroup_uniform_control_flow"
)

// featureKinds has the kind of each one's feature struct.
var featureKinds = map[string]uint32{
	matrixExtension:      cooperativeMatrixFeatures,
	priorityExtension:    memoryPriorityFeatures,
	controlFlowExtension: uniformControlFlowFeatures,
}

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
	byExtension map[string]*extensionFeatures
}

// extensionFeatures has room for any of those structs. The first boolean is the one that matters.
type extensionFeatures struct {
	header
	has [2]uint32
}

// newFeatures chains the core's structs, and those of the extensions that have one.
func newFeatures(extensions []string) *features {
	f := &features{byExtension: map[string]*extensionFeatures{}}
	f.v10.header = header{features2, unsafe.Pointer(&f.v11)}
	f.v11.header = header{vulkan11Features, unsafe.Pointer(&f.v12)}
	f.v12.header = header{vulkan12Features, unsafe.Pointer(&f.v13)}
	f.v13.kind = vulkan13Features
	for name, kind := range featureKinds {
		if slices.Contains(extensions, name) {
			f.byExtension[name] = &extensionFeatures{header: header{kind, f.v13.next}}
			f.v13.next = unsafe.Pointer(f.byExtension[name])
		}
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
	}
}

func absent(f feature) bool { return *f.has == 0 }

func (p *Physical) checkFeatures() {
	f := newFeatures(p.extensions)
	p.instance.function("vkGetPhysicalDeviceFeatures2").call(p.handle, uintptr(unsafe.Pointer(&f.v10)))
	if i := slices.IndexFunc(f.required(), absent); i >= 0 {
		p.Lacks = f.required()[i].name
	}
	// An extension may be listed without its feature.
	for name, offered := range f.byExtension {
		if offered.has[0] == 0 {
			p.extensions = slices.DeleteFunc(p.extensions, func(other string) bool { return other == name })
		}
	}
	if slices.Contains(p.extensions, matrixExtension) && !slices.ContainsFunc(f.forMatrices(), absent) {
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
