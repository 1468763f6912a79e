package model

import (
	"fmt"
	"math"

	"strata/internal/files/gguf"
)

// largestCount is far above any model's dimensions, and low enough that their products can't overflow.
const largestCount = 1 << 24

// keys reads the metadata under an architecture's prefix. It keeps the first error, and after it returns values that
// are safe to compute with, so that a model's description needs no error handling of its own.
type keys struct {
	meta   gguf.Metadata
	prefix string
	err    error
}

func (k *keys) check(holds bool, format string, args ...any) {
	if !holds && k.err == nil {
		k.err = fmt.Errorf(format, args...)
	}
}

func (k *keys) has(name string) bool { return k.meta[k.prefix+name] != nil }

// lookUp reads a key that must be there, and be of the given kind.
func lookUp[T any](k *keys, name, kind string, get func(gguf.Metadata, string) (T, bool)) T {
	k.check(k.has(name), "the key %s%s is missing", k.prefix, name)
	value, ok := get(k.meta, k.prefix+name)
	k.check(ok, "the key %s%s is not %s", k.prefix, name, kind)
	return value
}

func (k *keys) integer(name string, least, most int) int {
	n := lookUp(k, name, "an integer", gguf.Metadata.Int)
	k.check(least <= n && n <= most, "%s%s is %d; it must be from %d to %d", k.prefix, name, n, least, most)
	if k.err != nil {
		return least
	}
	return n
}

func (k *keys) count(name string) int { return k.integer(name, 1, largestCount) }

func (k *keys) countOr(name string, fallback int) int {
	if !k.has(name) {
		return fallback
	}
	return k.count(name)
}

func (k *keys) positive(name string) float64 {
	x := lookUp(k, name, "a number", gguf.Metadata.Float)
	k.check(x > 0 && !math.IsInf(x, 0), "%s%s is %g; it must be positive", k.prefix, name, x)
	return x
}

func (k *keys) positiveOr(name string, fallback float64) float64 {
	if !k.has(name) {
		return fallback
	}
	return k.positive(name)
}

// ofLayer reads one layer's entry of an array.
func ofLayer[T any](k *keys, name string, layer int, get func(gguf.Metadata, string) ([]T, bool)) (entry T) {
	all := lookUp(k, name, "an array of the right type", get)
	k.check(layer < len(all), "%s%s has no entry for layer %d", k.prefix, name, layer)
	if k.err != nil {
		return entry
	}
	return all[layer]
}
