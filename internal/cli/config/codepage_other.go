//go:build !windows

package config

// fromCodePage fails, since only Windows says which code page a text is likely to be in.
func fromCodePage([]byte) ([]byte, bool) { return nil, false }
