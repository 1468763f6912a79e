package vulkan

import (
	"crypto/sha256"
	"embed"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"strata/internal/engine/device/vulkan/vk"
)

//go:generate sh shaders/compile.sh

//go:embed shaders/spirv/*.spv
var spirv embed.FS

const groupThreads = vk.GroupThreads

var shaderDigest = sync.OnceValue(func() []byte {
	sum := sha256.New()
	files, _ := spirv.ReadDir("shaders/spirv")
	for _, file := range files {
		code, _ := spirv.ReadFile("shaders/spirv/" + file.Name())
		sum.Write(code)
	}
	return sum.Sum(nil)[:8]
})

// constants are a shader's specialisation constants, from number 1 on. Number 0 is the subgroup's size.
type constants [13]int

// byFours lets a shader load four numbers at once if all the given lengths are whole fours: see shaders/output.glsl.
func (c constants) byFours(lengths ...int) constants {
	c[11] = flag(!slices.ContainsFunc(lengths, func(n int) bool { return n%4 != 0 }))
	return c
}

func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}

type variant struct {
	shader    string
	constants constants
}

// pipeline compiles a variant when it is first used.
func (d *Device) pipeline(v variant) vk.Pipeline {
	p, ok := d.pipelines[v]
	if ok || d.err != nil {
		return p
	}
	bytes, err := spirv.ReadFile("shaders/spirv/" + v.shader + ".spv")
	if err != nil {
		panic(err)
	}
	code := make([]uint32, len(bytes)/4)
	for i := range code {
		code[i] = binary.LittleEndian.Uint32(bytes[4*i:])
	}
	values := []uint32{uint32(d.gpu.SubgroupSize)}
	for _, value := range v.constants {
		values = append(values, uint32(value))
	}
	p, err = d.gpu.NewPipeline(code, values)
	if err != nil {
		d.fail(fmt.Errorf("compiling the shader %s: %w", v.shader, err))
		return 0
	}
	d.pipelines[v] = p
	d.config.Compute.Advance(0) // compiling is slow, and the watchdog must see progress
	return p
}
