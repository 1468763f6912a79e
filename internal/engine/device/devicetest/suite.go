// Package devicetest checks every operation and tensor type of a back end against the plain CPU device. It does not
// need the testing package, so that users can run it on their own hardware.
package devicetest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
	"strata/internal/sys/arena"
)

// Tolerances, as shares of the root mean square of the right result.
const (
	// exact allows for another order of float32 sums.
	exact = 2e-4
	// halves allows for factors in float16, as matrix units and the KV cache have them.
	halves = 6e-3
	// rounded allows for activations that are rounded to int8 in other groups, or that round the other way.
	rounded = 8e-2
)

// Check is one comparison.
type Check struct {
	Name      string
	tolerance float64
	// chooses is set if the operation picks among scores. Then one row may be off, as when two scores all but tie.
	chooses bool
	run     func(t *trial)
}

// Suite is some checks, and the random weights that they need.
type Suite struct {
	Checks []Check
	device.Inventory
	rng *rand.Rand
}

// New returns the checks of all operations, and those of products with the given types.
func New(types []quant.Type) *Suite {
	s := &Suite{rng: rand.New(rand.NewPCG(1, 2))}
	s.addRows()
	s.addProducts()
	s.addMixtures()
	s.addRecurrent()
	s.addAttention()
	for _, t := range types {
		s.addType(t)
	}
	return s
}

// OfTypes returns only the checks of products with the given types.
func OfTypes(types []quant.Type) *Suite {
	s := &Suite{rng: rand.New(rand.NewPCG(1, 2))}
	for _, t := range types {
		s.addType(t)
	}
	return s
}

func (s *Suite) add(name string, tolerance float64, run func(t *trial)) *Check {
	s.Checks = append(s.Checks, Check{Name: name, tolerance: tolerance, run: run})
	return &s.Checks[len(s.Checks)-1]
}

func (s *Suite) keep(w device.Weight, stored []byte) *device.Weight {
	w.Source = bytes.NewReader(stored)
	w.Stride = int64(len(stored) / w.Count)
	return s.Add(w)
}

func (s *Suite) weight(form device.Form, t quant.Type, rows, cols, count int, size float32) *device.Weight {
	stored := quanttest.Weights(s.rng, t, count*rows*cols, size)
	return s.keep(device.Weight{Form: form, Type: t, Rows: rows, Cols: cols, Count: count}, stored)
}

// matrices are scaled so that their results are about as large as their inputs.
func (s *Suite) matrices(t quant.Type, rows, cols, count int) *device.Weight {
	return s.weight(device.Matrix, t, rows, cols, count, float32(1/math.Sqrt(float64(cols))))
}

func (s *Suite) matrix(t quant.Type, rows, cols int) *device.Weight {
	return s.matrices(t, rows, cols, 1)
}

func (s *Suite) vector(size int) *device.Weight {
	return s.weight(device.Vector, quant.F32, 1, size, 1, 1)
}

func (s *Suite) norm(width, groups int) device.Norm {
	return device.Norm{Weight: s.vector(groups * width), Width: width, Epsilon: 1e-2}
}

// Session is a device that has loaded a suite's weights, beside the reference.
type Session struct {
	subject, reference device.Device
	ram                [][]byte
}

// Load readies d, which has loaded nothing, for the suite's checks. The session closes it.
func (s *Suite) Load(ctx context.Context, d device.Device) (*Session, error) {
	session := &Session{subject: d, reference: cpu.New(kernel.Plain, 1, nil)}
	for _, d := range []device.Device{session.subject, session.reference} {
		ram, err := arena.Alloc(int(d.RAMBytes(&s.Inventory)) + 1)
		if err == nil {
			session.ram = append(session.ram, ram)
			err = d.Load(ctx, &s.Inventory, ram, func(int64) {})
		}
		if err != nil {
			session.Close()
			return nil, err
		}
	}
	return session, nil
}

// Close closes the devices.
func (s *Session) Close() {
	s.subject.Close()
	s.reference.Close()
	for _, ram := range s.ram {
		arena.Free(ram)
	}
}

// Run makes a check. The error begins with its name.
func (s *Session) Run(c Check) error {
	got, want := attempt(s.subject, c), attempt(s.reference, c)
	if err := cmp.Or(got.err, want.err); err != nil {
		return fmt.Errorf("%s: %w", c.Name, err)
	}
	if len(got.rows) != len(want.rows) {
		return fmt.Errorf("%s: %d rows, not %d", c.Name, len(got.rows), len(want.rows))
	}
	mayExcuseRow := c.chooses
	for i, right := range want.rows {
		err := compare(got.rows[i], right.values, c.tolerance*right.size)
		if err == nil {
			continue
		}
		if !mayExcuseRow {
			return fmt.Errorf("%s: row %d: %w", c.Name, i, err)
		}
		mayExcuseRow = false
	}
	return nil
}

func compare(got row, want []float32, tolerance float64) error {
	if len(got.values) != len(want) {
		return fmt.Errorf("%d numbers, not %d", len(got.values), len(want))
	}
	for i, value := range got.values {
		if !(math.Abs(float64(value-want[i])) <= tolerance) {
			return fmt.Errorf("number %d is %g, not %g ± %.2g", i, value, want[i], tolerance)
		}
	}
	return nil
}

// trial is a check's run on one device. Its random numbers are the same on each.
type trial struct {
	device.Device
	rng  *rand.Rand
	rows []row
	err  error
}

type row struct {
	values []float32
	size   float64 // the root mean square of the row, or of its buffer if that is more
}

func attempt(d device.Device, c Check) *trial {
	t := &trial{Device: d, rng: rand.New(rand.NewPCG(3, 4))}
	defer t.Release(t.Mark())
	c.run(t)
	return t
}

// must notes the first error, and reports whether there has been none.
func (t *trial) must(err error) bool {
	t.err = cmp.Or(t.err, err)
	return t.err == nil
}

// random uploads normally distributed numbers.
func (t *trial) random(rows, cols int) device.Buffer {
	return t.Upload(quanttest.Floats(t.rng, rows*cols), cols)
}

// whole uploads numbers that int8 holds exactly, in groups of 32 and of 256 alike. Every other run of 32 has only 0
// and one magnitude, so that runs differ in scale.
func (t *trial) whole(rows, cols int) device.Buffer {
	values := make([]float32, rows*cols)
	for row := range slices.Chunk(values, cols) {
		unit := float32(math.Ldexp(1, -6-t.rng.IntN(2)))
		for n, run := range slices.Collect(slices.Chunk(row, 32)) {
			size := 1 + t.rng.IntN(127)
			for i := range run {
				run[i] = unit * float32(t.rng.IntN(255)-127)
				if n%2 == 1 {
					run[i] = unit * float32(size*(t.rng.IntN(3)-1))
				}
			}
			if n%2 == 0 {
				run[t.rng.IntN(len(run))] = 127 * unit
			}
		}
	}
	return t.Upload(values, cols)
}

func rootMeanSquare(values []float32) float64 {
	var squares float64
	for _, v := range values {
		squares += float64(v) * float64(v)
	}
	return math.Sqrt(squares / float64(len(values)))
}

// compare notes a buffer's values as results.
func (t *trial) compare(b device.Buffer) {
	values, err := t.Read(b)
	if !t.must(err) {
		return
	}
	size := rootMeanSquare(values)
	for r := range slices.Chunk(slices.Clone(values), b.Cols) {
		t.rows = append(t.rows, row{r, max(size, rootMeanSquare(r))})
	}
}
