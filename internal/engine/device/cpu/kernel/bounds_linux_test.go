package kernel

import (
	"bytes"
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
)

// fenced returns a copy of data that touches an inaccessible page, before it or after it.
func fenced(t *testing.T, data []byte, after bool) []byte {
	t.Helper()
	page := os.Getpagesize()
	size := (len(data) + page - 1) / page * page
	all, err := unix.Mmap(-1, 0, size+2*page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(all) })
	open := all[page:][:size]
	if err := unix.Mprotect(open, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		t.Fatal(err)
	}
	if after {
		open = open[size-len(data):]
	}
	return open[:copy(open, data)]
}

// A kernel that reads or writes outside its slices crashes this test.
func TestKernelsStayWithinTheirMatrices(t *testing.T) {
	eachType(t, func(t *testing.T, k Set, rng *rand.Rand, typ quant.Type) {
		t.Helper()
		for _, rows := range []int{8, 16, 21, 32} {
			for _, after := range []bool{false, true} {
				const cols = 256
				stored := fenced(t, quanttest.Weights(rng, typ, rows*cols, 1), after)
				unpacked := fenced(t, make([]byte, len(stored)), after)
				m := Matrix{typ, rows, cols, fenced(t, make([]byte, PackedBytes(typ, rows, cols)), after)}
				k.Pack(m, stored)
				multiply(k, m, quanttest.Floats(rng, 7*cols))
				k.Unpack(unpacked, m)
				if !bytes.Equal(unpacked, stored) {
					t.Errorf("%d rows came back changed", rows)
				}
			}
		}
	})
}
