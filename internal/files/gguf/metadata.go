package gguf

import (
	"math"
	"reflect"
)

// Metadata holds a file's keys. A value is a sized integer, float32, float64, bool or string,
// a slice of one of these, or a []any of such slices.
//
// Writers disagree about widths, so a getter accepts any width that holds the value.
// It reports false if the key is absent or holds something else. Callers must not modify a returned slice.
type Metadata map[string]any

// Int returns an integer.
func (m Metadata) Int(key string) (int, bool) { return asInt(reflect.ValueOf(m[key])) }

// Float returns a number, whether stored as a float or as an integer.
func (m Metadata) Float(key string) (float64, bool) { return asFloat(reflect.ValueOf(m[key])) }

// Bool returns a boolean.
func (m Metadata) Bool(key string) (bool, bool) {
	v, ok := m[key].(bool)
	return v, ok
}

// String returns a string.
func (m Metadata) String(key string) (string, bool) {
	v, ok := m[key].(string)
	return v, ok
}

// Ints returns an array of integers.
func (m Metadata) Ints(key string) ([]int, bool) { return asSlice(m[key], asInt) }

// Uint64s returns an array of integers, none of them negative.
func (m Metadata) Uint64s(key string) ([]uint64, bool) { return asSlice(m[key], asUint64) }

// Floats returns an array of numbers.
func (m Metadata) Floats(key string) ([]float32, bool) {
	return asSlice(m[key], func(v reflect.Value) (float32, bool) {
		f, ok := asFloat(v)
		return float32(f), ok
	})
}

// Bools returns an array of booleans.
func (m Metadata) Bools(key string) ([]bool, bool) {
	v, ok := m[key].([]bool)
	return v, ok
}

// Strings returns an array of strings.
func (m Metadata) Strings(key string) ([]string, bool) {
	v, ok := m[key].([]string)
	return v, ok
}

func asInt(v reflect.Value) (int, bool) {
	switch {
	case v.CanInt():
		return int(v.Int()), true
	case v.CanUint() && v.Uint() <= math.MaxInt:
		return int(v.Uint()), true
	}
	return 0, false
}

func asUint64(v reflect.Value) (uint64, bool) {
	switch {
	case v.CanUint():
		return v.Uint(), true
	case v.CanInt() && v.Int() >= 0:
		return uint64(v.Int()), true
	}
	return 0, false
}

func asFloat(v reflect.Value) (float64, bool) {
	if v.CanFloat() {
		return v.Float(), true
	}
	n, ok := asInt(v)
	return float64(n), ok
}

func asSlice[T any](value any, convert func(reflect.Value) (T, bool)) ([]T, bool) {
	if s, ok := value.([]T); ok {
		return s, true
	}
	v := reflect.ValueOf(value)
	if v.Kind() != reflect.Slice {
		return nil, false
	}
	s := make([]T, v.Len())
	for i := range s {
		element, ok := convert(v.Index(i))
		if !ok {
			return nil, false
		}
		s[i] = element
	}
	return s, true
}
