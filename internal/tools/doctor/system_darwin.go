package doctor

import "golang.org/x/sys/unix"

func systemVersion() string {
	version, _ := unix.Sysctl("kern.osproductversion")
	return version
}

func cpuName() string {
	name, _ := unix.Sysctl("machdep.cpu.brand_string")
	return name
}
