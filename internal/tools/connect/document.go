package connect

import (
	"bytes"
	"encoding/json"
	"slices"
)

// document is a decoded settings file.
type document map[string]any

// find returns the value at a path, and how many of the path's keys exist. The value is nil unless all do.
func (d document) find(path ...string) (value any, depth int) {
	value = map[string]any(d)
	for depth, key := range path {
		table, _ := value.(map[string]any)
		next, ok := table[key]
		if !ok {
			return nil, depth
		}
		value = next
	}
	return value, len(path)
}

// has reports whether a setting is in force.
func (d document) has(s setting) bool {
	value, _ := d.find(s.path...)
	if s.listed {
		list, _ := value.([]any)
		return slices.Contains(list, s.value)
	}
	return same(value, s.value)
}

func (d document) text(path ...string) string {
	value, _ := d.find(path...)
	text, _ := value.(string)
	return text
}

func (d document) number(path ...string) int {
	switch value, _ := d.find(path...); value := value.(type) {
	case float64:
		return int(value)
	case int64:
		return int(value)
	}
	return 0
}

func (d document) table(path ...string) map[string]any {
	value, _ := d.find(path...)
	table, _ := value.(map[string]any)
	return table
}

// same compares values by their JSON, since each decoder has its own types of number and list.
func same(a, b any) bool {
	x, errX := json.Marshal(a)
	y, errY := json.Marshal(b)
	return errX == nil && errY == nil && bytes.Equal(x, y)
}
