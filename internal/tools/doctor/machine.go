package doctor

import (
	"cmp"
	"os"
	"runtime"

	features "golang.org/x/sys/cpu"

	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/files/storage"
	"strata/internal/hub"
	"strata/internal/plan"
	"strata/internal/sys/hardware"
	"strata/internal/text/units"
)

// CPU is the processor.
type CPU struct {
	Name     string   `json:"name"`
	Cores    int      `json:"cores"`
	Logical  int      `json:"logical_cpus"`
	Features []string `json:"features"`
	Kernels  string   `json:"kernels"`
}

// Memory is the RAM that this process may use.
type Memory struct {
	Total int64 `json:"total_bytes"`
	Free  int64 `json:"free_bytes"`
}

// Folder is one that strata writes to.
type Folder struct {
	Use  string `json:"use"`
	Path string `json:"path"`
	// Free is nil if the system won't say.
	Free *int64 `json:"free_bytes"`
}

func (r *Report) examineCPU(threads int) {
	r.CPU = CPU{
		Name: cmp.Or(cpuName(), runtime.GOARCH), Cores: cpu.DefaultThreads(), Logical: runtime.NumCPU(),
		Features: []string{}, Kernels: kernel.Variants()[0].Name,
	}
	x86, arm := &features.X86, &features.ARM64
	for _, f := range []struct {
		name string
		has  bool
	}{
		{"AVX2", x86.HasAVX2}, {"FMA", x86.HasFMA}, {"AVX-VNNI", x86.HasAVXVNNI}, {"AVX-512", x86.HasAVX512},
		{"AVX-512 VNNI", x86.HasAVX512VNNI}, {"NEON", arm.HasASIMD}, {"DotProd", arm.HasASIMDDP},
	} {
		if f.has {
			r.CPU.Features = append(r.CPU.Features, f.name)
		}
	}
	if r.CPU.Kernels == kernel.Plain.Name {
		r.find(Slow, "use a model that fits in VRAM; in a virtual machine, pass the host's CPU features through",
			"the fast CPU kernels need an x86 processor with AVX2, so the CPU computes over 20 times slower")
	}
	if threads > r.CPU.Logical {
		r.find(Slow, "leave out --threads and --pool-workers",
			"%d threads were asked for, and %d can run at once", threads, r.CPU.Logical)
	}
}

func (r *Report) examineMemory(m plan.Machine) {
	r.Memory = Memory{m.TotalRAM, m.RAM}
	if m.RAM < m.TotalRAM/2 {
		r.find(Note, "if that is not strata itself, close other programs before starting it",
			"only %s of the %s of RAM is free, and the plan makes do with that",
			units.Memory(m.RAM), units.Memory(m.TotalRAM))
	}
}

func (r *Report) examineFolders(stateDir string) {
	downloads, free, known := hub.Room()
	r.addFolder("downloads", downloads, free, known)
	if stateDir == "" {
		r.find(Slow, "name one with --state-dir", "there is no state folder, so every start is cold")
		return
	}
	if err := tryWriting(stateDir); err != nil {
		r.find(Slow, "name another with --state-dir",
			"the state folder can't be written (%v), so every start is cold", err)
	}
	free, known = hardware.FreeSpace(stateDir)
	r.addFolder("state", stateDir, free, known)
}

func (r *Report) addFolder(use, path string, free int64, known bool) {
	folder := Folder{Use: use, Path: path}
	if known {
		folder.Free = &free
	}
	r.Folders = append(r.Folders, folder)
}

func tryWriting(dir string) error {
	var probe *os.File
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		probe, err = os.CreateTemp(dir, ".doctor-")
	}
	if err == nil {
		_, err = probe.WriteString("x")
		err = cmp.Or(err, probe.Close(), os.Remove(probe.Name()))
	}
	return storage.Cause(err)
}
