package storage

import (
	"errors"

	"golang.org/x/sys/windows"
)

// IsDiskFull reports whether a write failed for lack of room.
func IsDiskFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL)
}
