package prefix

import (
	"slices"

	"strata/internal/files/statedir"
)

// Several servers may share a state folder, and its bound. They take no lock, which one that hung would keep. Each
// lists the folder after it has written a save, and deletes what is over the bound, beginning with the others' files.

// reconcile brings the cache's account of the folder up to date with a listing that no write of its own has followed.
func (c *Cache) reconcile(files []statedir.Entry) {
	if len(files) == 0 {
		return // the folder could not be read
	}
	others := map[string]bool{}
	for _, file := range files {
		others[file.Name] = true
	}
	claim := func(name string) (found bool) {
		found = others[name]
		delete(others, name)
		return found
	}
	pageFound := map[*node]bool{}
	var lost []*save
	for _, s := range c.saves {
		if !s.onDisk {
			continue
		}
		hasEntry, hasState := claim(c.saveName(s, "entry")), claim(c.saveName(s, "state"))
		whole := hasEntry && hasState
		for _, n := range s.path {
			if _, seen := pageFound[n]; !seen {
				pageFound[n] = claim(c.pageName(n))
			}
			whole = whole && pageFound[n]
		}
		if !whole && !s.busy {
			lost = append(lost, s)
		}
	}
	for _, name := range c.disk.toDelete {
		claim(name)
	}

	for _, s := range lost {
		s.writeFailed = true // or two servers would replace each other's saves for ever
		c.dropFromDisk(s)
	}
	c.disk.setUnclaimed(slices.DeleteFunc(files, func(file statedir.Entry) bool { return !others[file.Name] }))
	c.trimDisk(nil)
}

// setUnclaimed counts some files as the unclaimed ones, in place of those that were.
func (d *disk) setUnclaimed(files []statedir.Entry) {
	for _, file := range d.unclaimed {
		d.bytes -= file.Size
	}
	oldestFirst := func(a, b statedir.Entry) int { return a.Modified.Compare(b.Modified) }
	d.unclaimed = slices.SortedFunc(slices.Values(files), oldestFirst)
	for _, file := range files {
		d.bytes += file.Size
	}
}
