//go:build !amd64

package kernel

func simdVariants() []Variant { return nil }

// Pause tells the processor that the caller is waiting in a loop.
func Pause() {}
