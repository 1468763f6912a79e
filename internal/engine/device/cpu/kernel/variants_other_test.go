//go:build !amd64

package kernel

func allWidths() []Variant { return nil }
