package cpu

import "strata/internal/engine/device"

// rotation is a rope's cosines and sines at one token.
type rotation struct {
	rope     *device.Rope
	at       device.Coordinates
	cos, sin []float32
}

// moveTo costs nothing if the rotation is there already, as it is for each layer of a decode step but the first.
func (r *rotation) moveTo(rope *device.Rope, at device.Coordinates) {
	if r.rope == rope && r.at == at {
		return
	}
	r.rope, r.at = rope, at
	cosines, sines := sized(&r.cos, len(rope.Frequencies)), sized(&r.sin, len(rope.Frequencies))
	for i := range rope.Frequencies {
		cosines[i], sines[i] = rope.Turn(i, at)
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
