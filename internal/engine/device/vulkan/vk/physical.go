package vk

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"unsafe"
)

// instance is the process's one VkInstance, which is never destroyed.
type instance struct {
	handle     uintptr
	getAddress function
}

func (i *instance) function(name string) *function {
	f := i.getAddress.lookUp(i.handle, name)
	return &f
}

var errNoDriver = errors.New("no Vulkan driver has a device: install the GPU's driver")

var theInstance = sync.OnceValues(func() (*instance, error) {
	address, err := openLoader()
	if err != nil {
		return nil, err
	}
	type application struct {
		header
		name       *byte
		_          uint32
		_          uintptr
		_, version uint32
	}
	app := &application{header: header{kind: applicationInfo}, name: cString("strata"), version: version13}
	info := struct {
		header
		_           uint32
		application *application
		_           [4]uintptr
	}{header: header{kind: instanceCreateInfo}, application: app}
	i := &instance{getAddress: function{address: address}}
	err = i.function("vkCreateInstance").try(uintptr(unsafe.Pointer(&info)), 0, uintptr(unsafe.Pointer(&i.handle)))
	if errors.Is(err, errIncompatibleDriver) {
		err = errNoDriver
	}
	return i, err
})

// The values of Physical.Type.
const (
	IntegratedGPU = 1
	DiscreteGPU   = 2
	CPU           = 4
)

// The values of Physical.Vendor and Physical.DriverID that call for other defaults.
const (
	VendorAMD           = 0x1002
	VendorIntel         = 0x8086
	DriverAMD           = 1
	DriverAMDOpenSource = 2
)

// MatrixShape is that of a cooperative product of an M×K and a K×N matrix.
type MatrixShape struct{ M, N, K int }

// Physical describes a device.
type Physical struct {
	Name, Driver            string
	Type                    int
	Vendor, Model, Revision uint32 // Revision is the driver's
	DriverID                uint32
	// Lacks is the first thing that Open needs and the device doesn't have, or empty.
	Lacks string

	// SubgroupSize is the driver's own choice, and SubgroupSizes are all that pipelines can have, in ascending order.
	SubgroupSize       int
	SubgroupSizes      []int
	SharedBytes        int
	MaxAllocations     int
	MaxAllocationBytes int64
	// TickNanoseconds is the unit of timestamps, or 0 if there are none.
	TickNanoseconds float64
	// Matrices are the shapes of a subgroup's products of float16 matrices with float32 sums.
	Matrices []MatrixShape
	// MixedDotProducts is set if one instruction multiplies four signed bytes by four unsigned ones.
	MixedDotProducts bool

	instance         *instance
	handle           uintptr
	extensions       []string
	setsSubgroupSize bool
	subnormals       []uint32 // for modes
	families         []family
}

// Devices lists the devices. If there are none, the error says why.
func Devices() ([]*Physical, error) {
	i, err := theInstance()
	if err != nil {
		return nil, err
	}
	var handles [64]uintptr
	count := uint32(len(handles))
	enumerate := i.function("vkEnumeratePhysicalDevices")
	if err := enumerate.try(i.handle, uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(&handles))); err != nil {
		return nil, fmt.Errorf("%w (%w)", errNoDriver, err)
	}
	if count == 0 {
		return nil, errNoDriver
	}
	devices := make([]*Physical, count)
	for n := range devices {
		devices[n] = &Physical{instance: i, handle: handles[n]}
		devices[n].describe()
	}
	return devices, nil
}

type properties struct {
	version, revision, vendor, model, kind uint32
	name                                   [256]byte
	_                                      [16]byte
	limits                                 struct {
		_               [0]uint64
		_               [9]uint32
		maxAllocations  uint32
		_               [44]uint32
		sharedBytes     uint32
		_               [51]uint32
		timestampPeriod float32
		_               [19]uint32
	}
	_ [5]uint32
}

func (p *Physical) describe() {
	var basic properties
	p.instance.function("vkGetPhysicalDeviceProperties").call(p.handle, uintptr(unsafe.Pointer(&basic)))
	p.Name = goString(basic.name[:])
	p.Type = int(basic.kind)
	p.Vendor, p.Model, p.Revision = basic.vendor, basic.model, basic.revision
	p.SharedBytes = int(basic.limits.sharedBytes)
	p.MaxAllocations = int(basic.limits.maxAllocations)
	p.TickNanoseconds = float64(basic.limits.timestampPeriod)
	if basic.version < version13 {
		p.Lacks = fmt.Sprintf("Vulkan 1.3 (its driver has %d.%d)", basic.version>>22&0x7f, basic.version>>12&0x3ff)
		return
	}
	p.listExtensions()
	p.describeCompute()
	p.listFamilies()
	p.checkFeatures()
}

func (p *Physical) listExtensions() {
	list := make([]struct {
		name [256]byte
		_    uint32
	}, 1024)
	count := uint32(len(list))
	enumerate := p.instance.function("vkEnumerateDeviceExtensionProperties")
	err := enumerate.try(p.handle, 0, uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(&list[0])))
	if err != nil {
		return
	}
	for i := range count {
		p.extensions = append(p.extensions, goString(list[i].name[:]))
	}
}

func (p *Physical) describeCompute() {
	var q struct {
		all struct {
			header
			_ properties
		}
		driver struct {
			header
			id         uint32
			name, info [256]byte
			_          uint32
		}
		subgroup struct {
			header
			size, _, operations, _ uint32
		}
		sizes struct {
			header
			least, most, perWorkgroup, stages uint32
		}
		allocation, buffer struct {
			header
			first, second int64
		}
		floats floatControls
		dots   struct {
			header
			_           [5]uint32
			packedMixed uint32
			_           [24]uint32
		}
	}
	q.all.header = header{properties2, unsafe.Pointer(&q.driver)}
	q.driver.header = header{driverProperties, unsafe.Pointer(&q.subgroup)}
	q.subgroup.header = header{subgroupProperties, unsafe.Pointer(&q.sizes)}
	q.sizes.header = header{subgroupSizeProperties, unsafe.Pointer(&q.allocation)}
	q.allocation.header = header{maintenance3Properties, unsafe.Pointer(&q.buffer)}
	q.buffer.header = header{maintenance4Properties, unsafe.Pointer(&q.floats)}
	q.floats.header = header{floatControlsProperties, unsafe.Pointer(&q.dots)}
	q.dots.kind = dotProductProperties
	p.instance.function("vkGetPhysicalDeviceProperties2").call(p.handle, uintptr(unsafe.Pointer(&q.all)))

	p.Driver = goString(q.driver.name[:]) + " " + goString(q.driver.info[:])
	p.DriverID = q.driver.id
	p.MixedDotProducts = q.dots.packedMixed != 0
	p.subnormals = q.floats.subnormalWidths()
	p.MaxAllocationBytes = int64(min(uint64(q.allocation.second), uint64(q.buffer.first), 1<<62))
	p.SubgroupSize = int(q.subgroup.size)
	p.setsSubgroupSize = q.sizes.stages&computeStage != 0
	p.SubgroupSizes = []int{p.SubgroupSize}
	if p.setsSubgroupSize {
		p.SubgroupSizes = subgroupSizes(int(q.sizes.least), int(q.sizes.most), int(q.sizes.perWorkgroup))
	}
	const basic, arithmetic, shuffle = 1, 4, 16
	if need := uint32(basic | arithmetic | shuffle); q.subgroup.operations&need != need || p.SubgroupSize < 4 {
		p.Lacks = "subgroup arithmetic"
	} else if !p.setsSubgroupSize && q.sizes.least != q.sizes.most {
		p.Lacks = "subgroups of a fixed size"
	}
}

// subgroupSizes lists the powers of two from least to most that the shaders take, of which a workgroup needs no more
// than the device allows.
func subgroupSizes(least, most, perWorkgroup int) (sizes []int) {
	for size := max(least, 4); size <= min(most, GroupThreads); size *= 2 {
		if size*perWorkgroup >= GroupThreads {
			sizes = append(sizes, size)
		}
	}
	return sizes
}

// Heap returns the size of the largest heap of VRAM, and how much of it is free for this process.
func (p *Physical) Heap() (size, free int64) {
	m := p.memory()
	heap := m.vram()
	size = m.heaps[heap].size
	if m.budget.budgets[heap] == 0 {
		return size, size
	}
	return size, max(0, m.budget.budgets[heap]-m.budget.usages[heap])
}

// Headroom is this process's budget of VRAM less its use. Windows lowers the budget below the use when it has other
// programs to serve, and then keeps the excess in RAM without an error. Linux's drivers give the use plus what is free.
func (p *Physical) Headroom() (bytes int64, known bool) {
	m := p.memory()
	budget := m.budget.budgets[m.vram()]
	return budget - m.budget.usages[m.vram()], budget != 0
}

// The properties of memory.
const (
	deviceLocal, hostVisible, hostCoherent, hostCached = 1, 2, 4, 8
)

type memoryProperties struct {
	header
	typeCount uint32
	types     [32]struct{ flags, heap uint32 }
	heapCount uint32
	heaps     [16]struct {
		size  int64
		flags uint32
	}
	budget struct {
		header
		budgets, usages [16]int64
	}
}

func (p *Physical) memory() *memoryProperties {
	m := &memoryProperties{header: header{kind: memoryProperties2}}
	if slices.Contains(p.extensions, "VK_EXT_memory_budget") {
		m.next = unsafe.Pointer(&m.budget)
		m.budget.kind = memoryBudgetProperties
	}
	p.instance.function("vkGetPhysicalDeviceMemoryProperties2").call(p.handle, uintptr(unsafe.Pointer(m)))
	return m
}

// vram is the index of the largest heap that is local to the device.
func (m *memoryProperties) vram() (largest uint32) {
	for i, heap := range m.heaps[:m.heapCount] {
		best := m.heaps[largest]
		if heap.flags&deviceLocal != 0 && (best.flags&deviceLocal == 0 || heap.size > best.size) {
			largest = uint32(i)
		}
	}
	return largest
}
