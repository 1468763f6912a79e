package model

import "strata/internal/engine/device"

// draftLayer is the multi-token-prediction layer. At each position it takes the token and the hidden state of the
// position before, and predicts the next token.
//
// It follows the model through every position, with the model's hidden states, so its cache is a function of the
// sequence's tokens like the rest. To draft, it runs ahead on its own hidden states, which the model's later replace.
type draftLayer struct {
	embedding                 *device.Weight
	embeddingNorm, hiddenNorm device.Norm
	projection                *device.Weight
	delay                     device.Delay
	layer                     layer
	head                      connection
	output                    []*device.Weight
	// followsHead is set if the hidden state is what a head reads, rather than the residual itself.
	followsHead bool
}

// mix runs the layer as far as its attention, and returns the residual.
func (d *draftLayer) mix(p *batch, hidden device.Buffer) device.Buffer {
	earlier := p.Norm(p.Delay(hidden, &d.delay, p.spans), d.hiddenNorm)
	residual := p.Fuse(p.Norm(p.Embed(d.embedding, p.tokens, 1), d.embeddingNorm), earlier, d.projection)
	d.layer.mixer.forward(p, residual)
	return residual
}

// follow fills the layer's cache for the rows that the model has just computed.
func (d *draftLayer) follow(p *batch, m *Model, residual device.Buffer) {
	defer p.Release(p.Mark())
	if d.followsHead {
		residual, _ = m.head.read(p, residual)
	}
	d.mix(p, residual)
}

// predict returns the head's input after one more row of each sequence.
func (d *draftLayer) predict(p *batch, m *Model) device.Buffer {
	// The row's own hidden state is not known yet, so Delay is first given a stand-in of the right shape.
	hidden := d.mix(p, p.Embed(d.embedding, p.tokens, m.Streams))
	d.layer.feed.forward(p, hidden)
	x, _ := d.head.read(p, hidden)
	if d.followsHead {
		hidden = x
	}
	p.Delay(hidden, &d.delay, p.spans)
	return x
}

const (
	// A BPE vocabulary numbers its tokens from the most frequent on, and has the special ones last.
	commonParts device.Shortlist = 1<<12 - 1 | 1<<(device.VocabularyParts-1)
	// recentTokens of a text say which language it is in, and what it is about.
	recentTokens = 2048
)

// shortlist is where a text's next token probably is: among the common ones, or near one of its recent tokens. That
// follows any language: at worst, if its tokens are spread over the whole vocabulary, the shortlist is all of that.
func shortlist(text []int32, vocab int) device.Shortlist {
	parts, size := commonParts, int32(device.PartTokens(vocab))
	for _, token := range text[max(0, len(text)-recentTokens):] {
		parts |= 1 << (token / size)
	}
	return parts
}
