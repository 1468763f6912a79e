package connect

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

const recordVersion = 1

// record is what Write has done to one file. It is kept in the state folder, so it may be lost.
type record struct {
	Version int      `json:"version"`
	Changes []change `json:"changes"`
}

// change is a setting that was written, and what it replaced.
type change struct {
	Path   []string `json:"path"`
	Wrote  any      `json:"wrote"`
	Listed bool     `json:"listed,omitempty"`
	// Depth is how many of the path's keys existed before. If all did, Old is the value that they had.
	Depth int `json:"depth"`
	Old   any `json:"old,omitempty"`
}

func newChange(before document, s setting) change {
	c := change{Path: s.path, Wrote: s.value, Listed: s.listed}
	c.Old, c.Depth = before.find(s.path...)
	return c
}

func (c change) setting() setting { return setting{path: c.Path, value: c.Wrote, listed: c.Listed} }

// withChanges adds to the earlier changes those that writing settings to a document makes.
func withChanges(changes []change, before document, settings []setting) []change {
	for _, s := range settings {
		if s.listed && before.has(s) {
			continue
		}
		next := newChange(before, s)
		known := false
		for i, earlier := range changes {
			if !slices.Equal(earlier.Path, s.path) {
				continue
			}
			known = true
			if before.has(earlier.setting()) || len(s.path) > 1 && s.path[1] == provider {
				// What is replaced now is ours, so the user's value is still the earlier one.
				next.Old = earlier.Old
				next.Depth = earlier.Depth
			}
			changes[i] = next
		}
		if !known {
			changes = append(changes, next)
		}
	}
	return changes
}

// changesTo returns what has been written to a file, and whether that is on record. Without a record it works that out:
// the settings that look like ours, against the newest backup that has none.
func (c Client) changesTo(f *file, stateDir string) (changes []change, recorded bool) {
	if changes, ok := loadRecord(stateDir, f.path); ok {
		return changes, true
	}
	var before document
	for _, text := range f.backups() {
		if d, err := c.read(text); err == nil && len(c.recognise(d)) == 0 {
			before = d
			break
		}
	}
	for _, server := range c.recognise(f.document) {
		for _, s := range c.settings(server) {
			if f.document.has(s) && (!s.listed || !before.has(s)) {
				changes = append(changes, newChange(before, s))
			}
		}
	}
	return changes, false
}

// recordPath is empty without a state folder.
func recordPath(stateDir, path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	absolute, err := filepath.Abs(path)
	if err != nil || stateDir == "" {
		return ""
	}
	return filepath.Join(stateDir, "connect", fmt.Sprintf("%.16x.json", sha256.Sum256([]byte(absolute))))
}

func loadRecord(stateDir, path string) ([]change, bool) {
	var r record
	text, err := os.ReadFile(recordPath(stateDir, path))
	if err != nil || json.Unmarshal(text, &r) != nil || r.Version != recordVersion {
		return nil, false
	}
	damaged := func(c change) bool {
		_, isText := c.Wrote.(string)
		return len(c.Path) == 0 || c.Depth < 0 || c.Depth > len(c.Path) || c.Listed && !isText
	}
	return r.Changes, !slices.ContainsFunc(r.Changes, damaged)
}

// saveRecord may fail, since the backups tell nearly as much. An outdated record would mislead, so that goes first.
func saveRecord(stateDir, path string, changes []change) {
	name := recordPath(stateDir, path)
	os.Remove(name)
	if text, err := json.Marshal(record{recordVersion, changes}); err == nil && name != "" {
		_ = replace(name, text, 0o600)
	}
}
