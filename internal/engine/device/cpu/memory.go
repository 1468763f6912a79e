package cpu

import (
	"strata/internal/engine/device"
	"strata/internal/sys/arena"
)

type memory struct{ bytes []byte }

func (m *memory) Bytes() []byte { return m.bytes }

func (m *memory) Save(dst []byte) error { return m.SaveAt(dst, 0) }

func (m *memory) SaveAt(dst []byte, offset int) error {
	copy(dst, m.bytes[offset:])
	return nil
}

func (m *memory) Restore(src []byte) error {
	copy(m.bytes, src)
	return nil
}

func (m *memory) Free() {
	arena.Free(m.bytes)
	m.bytes = nil
}

// NewState implements device.Device.
func (d *Device) NewState(bytes int) (device.Memory, error) {
	data, err := arena.Alloc(bytes)
	if err != nil {
		return nil, err
	}
	return &memory{data}, nil
}

// NewPage implements device.Device.
func (d *Device) NewPage(bytes int) (device.Memory, error) { return d.NewState(bytes) }

// CopyPage implements device.Device.
func (d *Device) CopyPage(dst, src device.Memory) { copy(dst.(*memory).bytes, src.(*memory).bytes) }

// state returns a layer's part of a sequence's state.
func state(span *device.Span, offset, bytes int) []float32 {
	return arena.View[float32](span.State.(*memory).bytes[offset:][:bytes])
}

// ring holds the rows of the last few positions. A new sequence's ring is zero, and so are the rows before its start.
type ring struct {
	grid
	length uint32
}

func newRing(values []float32, cols int) ring {
	return ring{grid{values, cols}, uint32(len(values) / cols)}
}

func (r ring) at(position int) []float32 { return r.row(int((uint32(position) + r.length) % r.length)) }
