package gguf

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
)

// valueTypes gives the Go type of each GGUF value type, by its number.
var valueTypes = []reflect.Type{
	0:          reflect.TypeFor[uint8](),
	1:          reflect.TypeFor[int8](),
	2:          reflect.TypeFor[uint16](),
	3:          reflect.TypeFor[int16](),
	4:          reflect.TypeFor[uint32](),
	5:          reflect.TypeFor[int32](),
	6:          reflect.TypeFor[float32](),
	7:          reflect.TypeFor[bool](),
	typeString: reflect.TypeFor[string](),
	typeArray:  reflect.TypeFor[any](),
	10:         reflect.TypeFor[uint64](),
	11:         reflect.TypeFor[int64](),
	12:         reflect.TypeFor[float64](),
}

const (
	typeString = 8
	typeArray  = 9

	// maxNesting bounds the recursion into arrays of arrays.
	maxNesting = 8

	// The least that a string (its length) and an array (its type and length) take in a file.
	minStringBytes = 8
	minArrayBytes  = 12
)

var le = binary.LittleEndian

// valueType reads the number of a value type.
func (d *decoder) valueType() uint32 {
	typ := d.uint32()
	if typ >= uint32(len(valueTypes)) {
		d.corrupt("%s has the unknown value type %d", d.place, typ)
		return 0
	}
	return typ
}

// value reads a type and a value of that type.
func (d *decoder) value() any {
	typ := d.valueType()
	switch typ {
	case typeString:
		return d.string()
	case typeArray:
		return d.array(1)
	default:
		return d.numbers(typ, 1).Index(0).Interface()
	}
}

func (d *decoder) array(depth int) any {
	typ := d.valueType()
	switch typ {
	case typeString:
		return d.strings(d.count(minStringBytes, "strings"))
	case typeArray:
		if depth == maxNesting {
			d.corrupt("%s nests more than %d arrays", d.place, maxNesting)
		}
		arrays := []any{}
		for n := d.count(minArrayBytes, "arrays"); n > 0 && d.err == nil; n-- {
			arrays = append(arrays, d.array(depth+1))
		}
		return arrays
	default:
		return d.numbers(typ, d.count(int(valueTypes[typ].Size()), "values")).Interface()
	}
}

// numbers reads a slice of n values of a fixed-size type.
func (d *decoder) numbers(typ uint32, n int) reflect.Value {
	data := d.take(n * int(valueTypes[typ].Size()))
	values := reflect.MakeSlice(reflect.SliceOf(valueTypes[typ]), n, n)
	if d.err == nil && n > 0 {
		_, d.err = binary.Decode(data, le, values.Interface())
	}
	return values
}

// strings reads n strings into one allocation, since a vocabulary has hundreds of thousands.
func (d *decoder) strings(n int) []string {
	start := d.pos
	for i := 0; i < n && d.err == nil; i++ {
		d.take(d.count(1, "bytes"))
	}
	if d.err != nil {
		return nil
	}
	all := string(d.buf[start:d.pos])
	strings := make([]string, n)
	for i, at := 0, 0; i < n; i++ {
		text := at + minStringBytes
		at = text + int(le.Uint64(d.buf[start+at:]))
		strings[i] = all[text:at]
	}
	return strings
}

func appendString(b []byte, s string) []byte {
	return append(le.AppendUint64(b, uint64(len(s))), s...)
}

// appendValue appends the type of v, then v.
func appendValue(b []byte, v any) ([]byte, error) {
	t := reflect.TypeOf(v)
	if t != nil && t.Kind() == reflect.Slice {
		return appendArray(le.AppendUint32(b, typeArray), v)
	}
	typ := slices.Index(valueTypes, t)
	if typ < 0 {
		return nil, unstorable(v)
	}
	b = le.AppendUint32(b, uint32(typ))
	if s, ok := v.(string); ok {
		return appendString(b, s), nil
	}
	return binary.Append(b, le, v)
}

func appendArray(b []byte, v any) ([]byte, error) {
	array := reflect.ValueOf(v)
	if array.Kind() != reflect.Slice {
		return nil, unstorable(v)
	}
	typ := slices.Index(valueTypes, array.Type().Elem())
	if typ < 0 {
		return nil, unstorable(v)
	}
	b = le.AppendUint64(le.AppendUint32(b, uint32(typ)), uint64(array.Len()))
	switch v := v.(type) {
	case []string:
		for _, s := range v {
			b = appendString(b, s)
		}
		return b, nil
	case []any:
		for _, inner := range v {
			var err error
			b, err = appendArray(b, inner)
			if err != nil {
				return nil, err
			}
		}
		return b, nil
	default:
		return binary.Append(b, le, v)
	}
}

func unstorable(v any) error {
	return fmt.Errorf("GGUF cannot store a %T here; an integer needs a width, as in uint32", v)
}
