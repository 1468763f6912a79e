//go:build !linux

package arena

// UseHugePages does nothing here: Windows gives large pages only to accounts with a privilege that few have.
func UseHugePages(_, _ []byte) {}
