package model

import "strata/internal/engine/device"

// connection is how a sublayer reads the residual and writes back to it.
type connection interface {
	read(p *batch, residual device.Buffer) (x, gates device.Buffer)
	write(p *batch, residual, y, gates device.Buffer)
}

// preNorm is the usual single stream: a sublayer reads its norm, and adds to it.
type preNorm device.Norm

func (b *builder) preNorm(name string) connection { return preNorm(b.norm(name, b.Width, 1)) }

func (c preNorm) read(p *batch, residual device.Buffer) (x, gates device.Buffer) {
	return p.Norm(residual, device.Norm(c)), device.Buffer{}
}

func (preNorm) write(p *batch, residual, y, _ device.Buffer) { p.Add(residual, y) }

// gatedStreams is several streams, which a sublayer reads and writes through gates that depend on them all.
type gatedStreams struct{ device.GatedRead }

// gatedStreams builds a sublayer's connection, or without writes the head's.
func (b *builder) gatedStreams(prefix string, writes bool) connection {
	rank, wide := b.count("hyper_connection.low_rank"), b.Streams*b.Width
	c := &gatedStreams{device.GatedRead{Norm: b.norm(prefix+"norm", b.Width, b.Streams)}}
	if writes {
		c.Down, c.Inject = b.pair(prefix+"down_inject", wide, 1,
			part{prefix + "down", rank}, part{prefix + "inject", b.Streams})
	} else {
		c.Down = b.matrix(prefix+"down", wide, rank)
	}
	c.Up = b.matrix(prefix+"up", rank, wide)
	return c
}

func (c *gatedStreams) read(p *batch, residual device.Buffer) (x, gates device.Buffer) {
	return p.ReadStreams(residual, &c.GatedRead)
}

func (*gatedStreams) write(p *batch, residual, y, gates device.Buffer) {
	p.WriteStreams(residual, y, gates)
}
