package hardware

import (
	"testing"
	"testing/fstest"
)

func TestMemoryRespectsControlGroups(t *testing.T) {
	const k = 1 << 10
	for name, c := range map[string]struct {
		files            map[string]string
		total, available int64
	}{
		"none": {nil, 1000 * k, 600 * k},
		"no limit": {map[string]string{
			"proc/self/cgroup":           "0::/a\n",
			"sys/fs/cgroup/a/memory.max": "max\n",
		}, 1000 * k, 600 * k},
		"an ancestor's, less the page cache": {map[string]string{
			"proc/self/cgroup":               "0::/a/b\n",
			"sys/fs/cgroup/a/b/memory.max":   "9000\n",
			"sys/fs/cgroup/a/memory.max":     "6000\n",
			"sys/fs/cgroup/a/memory.high":    "5000\n",
			"sys/fs/cgroup/a/memory.current": "4000\n",
			"sys/fs/cgroup/a/memory.stat":    "file 3000\nshmem 1500\nactive_file 500\ninactive_file 1000\n",
		}, 5000, 2500},
		"version 1, in a container": {map[string]string{
			"proc/self/cgroup":                           "5:cpu:/x\n4:memory:/docker/abc\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "8000\n",
			"sys/fs/cgroup/memory/memory.usage_in_bytes": "3000\n",
			"sys/fs/cgroup/memory/memory.stat":           "total_inactive_file 1000\n",
		}, 8000, 6000},
	} {
		const meminfo = "MemTotal:  1000 kB\nMemFree: 5 kB\nMemAvailable:  600 kB\n"
		root := fstest.MapFS{"proc/meminfo": {Data: []byte(meminfo)}}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if total, available := memoryUnder(root); total != c.total || available != c.available {
			t.Errorf("%s: %d of %d, not %d of %d", name, available, total, c.available, c.total)
		}
	}
}
