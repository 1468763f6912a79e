package arena

import "unsafe"

// View returns bytes as values of T, which must hold no pointers. The bytes must be aligned for it.
func View[T any](bytes []byte) []T {
	var value T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(bytes))), len(bytes)/int(unsafe.Sizeof(value)))
}

// Scratch is memory for values of T that grows on demand. The zero value is empty.
type Scratch[T any] struct{ bytes []byte }

// Take returns room for n values, whose contents are undefined. It invalidates what earlier calls returned.
// Like the Go heap, it panics if the system has no memory left.
func (s *Scratch[T]) Take(n int) []T {
	var value T
	if size := n * int(unsafe.Sizeof(value)); size > len(s.bytes) {
		s.Free()
		// Room to spare costs nothing until it is written, and makes steady growth cheap.
		bytes, err := Alloc(size + size/2)
		if err != nil {
			panic(err)
		}
		s.bytes = bytes
	}
	return View[T](s.bytes)[:n]
}

// Free returns the memory to the system.
func (s *Scratch[T]) Free() {
	Free(s.bytes)
	s.bytes = nil
}
