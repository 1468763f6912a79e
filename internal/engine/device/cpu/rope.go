package cpu

import (
	"math"

	"strata/internal/engine/device"
)

// rotation is a rope's cosines and sines at one position.
type rotation struct {
	rope     *device.Rope
	position int
	cos, sin []float32
}

// moveTo costs nothing if the rotation is there already, as it is for each layer of a decode step but the first.
func (r *rotation) moveTo(rope *device.Rope, position int) {
	if r.rope == rope && r.position == position {
		return
	}
	r.rope, r.position = rope, position
	cosines, sines := sized(&r.cos, len(rope.Frequencies)), sized(&r.sin, len(rope.Frequencies))
	for i, frequency := range rope.Frequencies {
		// The angle is rounded to float32 because it was in training.
		sin, cos := math.Sincos(float64(float32(position) * frequency))
		cosines[i] = float32(cos) * rope.Magnitude
		sines[i] = float32(sin) * rope.Magnitude
	}
}

func (r *rotation) turn(head []float32) {
	step, gap := 1, len(r.cos)
	if r.rope.Adjacent {
		step, gap = 2, 1
	}
	for i, cos := range r.cos {
		a, b, sin := head[i*step], head[i*step+gap], r.sin[i]
		head[i*step], head[i*step+gap] = a*cos-b*sin, b*cos+a*sin
	}
}
