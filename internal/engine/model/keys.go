package model

import (
	"fmt"
	"math"
	"slices"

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
	// layer is the one being built, for keys that have a value for each.
	layer int
	// drafting is set while that is the draft layer.
	drafting bool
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
	return k.within(name, lookUp(k, name, "an integer", gguf.Metadata.Int), least, most)
}

func (k *keys) within(name string, n, least, most int) int {
	k.check(least <= n && n <= most, "%s%s is %d; it must be from %d to %d", k.prefix, name, n, least, most)
	if k.err != nil {
		return least
	}
	return n
}

func (k *keys) count(name string) int { return k.integer(name, 1, largestCount) }

// isSet reports whether an optional key has a value. Some writers store a zero for one that their source lacks.
func (k *keys) isSet(name string) bool {
	x, isNumber := k.meta.Float(k.prefix + name)
	return k.has(name) && (!isNumber || x != 0)
}

func (k *keys) countOr(name string, fallback int) int {
	if !k.isSet(name) {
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
	if !k.isSet(name) {
		return fallback
	}
	return k.positive(name)
}

// ofLayer reads a key that is one integer for all layers, or an array with an entry for each. Writers often leave
// the draft layer out of an array, or give it a 0. It then has the largest entry, which is that of the layers like it.
func (k *keys) ofLayer(name string) int {
	all, isArray := k.meta.Ints(k.prefix + name)
	switch {
	case !isArray:
		return lookUp(k, name, "an integer", gguf.Metadata.Int)
	case k.layer < len(all) && (all[k.layer] != 0 || !k.drafting):
		return all[k.layer]
	case k.drafting && len(all) > 0:
		return slices.Max(all)
	}
	k.check(false, "%s%s has no entry for layer %d", k.prefix, name, k.layer)
	return 0
}

func (k *keys) layerCount(name string) int { return k.within(name, k.ofLayer(name), 1, largestCount) }

// layerFlag is ofLayer for booleans, which some writers store as integers.
func (k *keys) layerFlag(name string) bool {
	if all, ok := k.meta.Bools(k.prefix + name); ok {
		k.check(k.layer < len(all), "%s%s has no entry for layer %d", k.prefix, name, k.layer)
		return k.err == nil && all[k.layer]
	}
	return k.ofLayer(name) != 0
}
