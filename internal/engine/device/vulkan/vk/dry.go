package vk

import (
	"math"
	"slices"
	"unsafe"
)

const statisticsExtension = "VK_KHR_pipeline_executable_properties"

// The values of header.kind, and the pipeline's flag, for that extension.
const (
	statisticsFeatures, executableInfo, executableStatistic = 1000269000, 1000269003, 1000269004

	captureStatistics = 0x40
)

// Statistics are the whole numbers that a driver's compiler reports of a pipeline, by its own names for them.
type Statistics map[string]int64

// DryRun is a layer that compiles pipelines and runs nothing: all work seems done as soon as it is submitted. So the
// driver may be one whose card is absent, as under Mesa's drm-shim, where real work would never finish.
//
// Each pipeline is compiled once, however many devices ask for it. Only one goroutine at a time may ask.
type DryRun struct {
	// Statistics has every pipeline so far.
	Statistics map[Pipeline]Statistics

	physical *Physical
	code     string // of the last shader module
	known    map[string]Pipeline
}

// StartDryRun affects every device that is opened from now on, all of which must be this one.
func (p *Physical) StartDryRun() *DryRun {
	r := &DryRun{Statistics: map[Pipeline]Statistics{}, physical: p, known: map[string]Pipeline{}}
	layer = r.call
	return r
}

func (r *DryRun) call(f function, args []uintptr) uintptr {
	switch f.name {
	case "vkQueueSubmit", "vkWaitSemaphores", "vkSignalSemaphore", "vkDeviceWaitIdle",
		"vkCmdBindPipeline", "vkCmdDispatch", "vkDestroyPipeline":
		return 0
	case "vkGetSemaphoreCounterValue":
		*pointer[uint64](args, 2) = math.MaxInt64
		return 0
	case "vkCreateDevice":
		enableStatistics(pointer[deviceInfo](args, 1))
	case "vkCreateShaderModule":
		source := pointer[struct {
			header
			_    uint32
			size int
			code *byte
		}](args, 1)
		r.code = string(unsafe.Slice(source.code, source.size))
	case "vkCreateComputePipelines":
		return r.compile(f, args)
	}
	return invoke(f.address, args...)
}

func enableStatistics(info *deviceInfo) {
	info.next = unsafe.Pointer(&struct {
		header
		has uint32
	}{header{statisticsFeatures, info.next}, 1})
	extensions := slices.Clone(unsafe.Slice(info.extensions, info.extensionCount))
	extensions = append(extensions, cString(statisticsExtension))
	info.extensions = &extensions[0]
	info.extensionCount++
}

// compile gives the caller a number in place of the pipeline, which it destroys once it has the statistics.
func (r *DryRun) compile(create function, args []uintptr) uintptr {
	device, info, pipeline := args[0], pointer[pipelineInfo](args, 3), pointer[Pipeline](args, 5)
	key := r.code + string(unsafe.Slice(info.stage.constants.data, info.stage.constants.size))
	if r.known[key] == 0 {
		info.flags |= captureStatistics
		if result := invoke(create.address, args...); Result(result) != 0 {
			return result
		}
		r.known[key] = Pipeline(len(r.known) + 1)
		r.Statistics[r.known[key]] = r.statistics(device, *pipeline)
		invoke(r.physical.instance.function("vkDestroyPipeline").address, device, uintptr(*pipeline), 0)
	}
	*pipeline = r.known[key]
	return 0
}

func (r *DryRun) statistics(device uintptr, p Pipeline) Statistics {
	info := struct {
		header
		pipeline Pipeline
		_        uint32
	}{header: header{kind: executableInfo}, pipeline: p}
	list := make([]struct {
		header
		name, _ [256]byte
		format  uint32
		value   int64
	}, 64)
	for i := range list {
		list[i].kind = executableStatistic
	}
	count := uint32(len(list))
	get := r.physical.instance.function("vkGetPipelineExecutableStatisticsKHR")
	get.call(device, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(&list[0])))

	const signed, unsigned = 1, 2
	statistics := Statistics{}
	for _, s := range list[:count] {
		if s.format == signed || s.format == unsigned {
			statistics[goString(s.name[:])] = s.value
		}
	}
	return statistics
}
