package arena

import (
	"testing"

	"golang.org/x/sys/windows"
)

// The changes are counted, since wine accepts new limits and goes on reporting the old ones.
func TestLockRaisesTheWorkingSetUntilClose(t *testing.T) {
	const size = 64 << 10
	raised := 0
	system := growWorkingSet
	defer func() { growWorkingSet = system }()
	growWorkingSet = func(bytes int) error {
		raised += bytes
		return system(bytes)
	}
	a, err := New(size)
	if err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if err := a.Lock(); err != nil || raised <= size {
			t.Errorf("raised by %d bytes: %v", raised, err)
		}
	}
	a.Close()
	if raised != 0 {
		t.Errorf("%d bytes are left after Close", raised)
	}
}

func TestAnAllocationWaitsForThePageFileToGrow(t *testing.T) {
	results := []error{windows.ERROR_COMMITMENT_LIMIT, windows.ERROR_COMMITMENT_LIMIT, nil}
	attempts := 0
	_, err := commit(func() (uintptr, error) {
		attempts++
		return 0, results[attempts-1]
	})
	if err != nil || attempts != 3 {
		t.Errorf("after %d attempts: %v", attempts, err)
	}
}
