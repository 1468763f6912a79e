package hardware

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

func memory() (total, available int64) { return memoryUnder(os.DirFS("/")) }

// cgroupFiles says where one version of control groups keeps its figures.
type cgroupFiles struct {
	root, usage, statPrefix string
	limits                  []string
}

var (
	cgroup1 = cgroupFiles{"sys/fs/cgroup/memory", "memory.usage_in_bytes", "total_", []string{"memory.limit_in_bytes"}}
	cgroup2 = cgroupFiles{"sys/fs/cgroup", "memory.current", "", []string{"memory.max", "memory.high"}}
)

func memoryUnder(root fs.FS) (total, available int64) {
	info := figures(root, "proc/meminfo")
	total, available = info["MemTotal:"]<<10, info["MemAvailable:"]<<10
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		files := cgroup2
		switch {
		case len(fields) < 3:
			continue
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			files = cgroup1
		case fields[1] != "":
			continue
		}
		// Each ancestor's limit binds too. In a container only the last of them may be visible.
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			if limit, free, ok := files.room(root, path.Join(files.root, group)); ok {
				total, available = min(total, limit), min(available, free)
			}
			if group == "/" {
				break
			}
		}
	}
	return total, available
}

// room returns a group's limit, and what is left of it if the page cache, which can be dropped, counts as free.
func (c cgroupFiles) room(root fs.FS, folder string) (limit, free int64, limited bool) {
	for _, name := range c.limits {
		if n, ok := figure(root, path.Join(folder, name)); ok && (!limited || n < limit) {
			limit = n
			limited = true
		}
	}
	if !limited {
		return 0, 0, false
	}
	used, _ := figure(root, path.Join(folder, c.usage))
	stat := figures(root, path.Join(folder, "memory.stat"))
	pageCache := stat[c.statPrefix+"active_file"] + stat[c.statPrefix+"inactive_file"]
	return limit, limit - max(used-pageCache, 0), true
}

// figure reads a file that holds one number.
func figure(root fs.FS, name string) (int64, bool) {
	text, _ := fs.ReadFile(root, name)
	n, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return n, err == nil
}

// figures reads a file that has a name and a number on each line.
func figures(root fs.FS, name string) map[string]int64 {
	text, _ := fs.ReadFile(root, name)
	found := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) >= 2 {
			found[fields[0]], _ = strconv.ParseInt(fields[1], 10, 64)
		}
	}
	return found
}
