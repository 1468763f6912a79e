package model

import (
	"fmt"

	"strata/internal/engine/device"
	"strata/internal/files/gguf"
)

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

// HasDraftLayer reports whether files hold a draft layer.
func HasDraftLayer(files *gguf.Files) bool {
	architecture, _ := files.Meta.String("general.architecture")
	blocks, _ := files.Meta.Int(architecture + ".block_count")
	drafts, _ := files.Meta.Int(architecture + ".nextn_predict_layers")
	return drafts > 0 && files.Tensor(fmt.Sprintf("blk.%d.nextn.eh_proj.weight", blocks-drafts)) != nil
}

// addDraftLayer uses the model's embedding and head: a draft file's are copies of those.
func (b *builder) addDraftLayer(architecture string) {
	b.files = b.options.Draft
	b.meta = b.options.Draft.Meta
	name, _ := b.meta.String("general.architecture")
	b.check(b.describeDraft != nil, "the architecture %s has no draft layer", architecture)
	b.check(name == architecture, "this is for the architecture %.40q, and the model is %s", name, architecture)
	b.check(HasDraftLayer(b.files), "there is no draft layer in this file")
	index := len(b.layers)
	b.check(b.count("block_count")-b.count("nextn_predict_layers") == index,
		"this draft layer is not for a model of %d layers", index)
	if b.err != nil {
		return
	}
	prefix, wide := fmt.Sprintf("blk.%d.", index), b.Streams*b.Width
	d := &draftLayer{
		embedding:     b.embedding,
		embeddingNorm: b.norm(prefix+"nextn.enorm", b.Width, 1),
		// One norm over all streams, as in vLLM and SGLang. llama.cpp norms each stream.
		hiddenNorm: b.norm(prefix+"nextn.hnorm", wide, 1),
		projection: b.matrix(prefix+"nextn.eh_proj", 2*b.Width, b.Width),
		delay:      device.Delay{Width: wide},
		output:     b.output,
	}
	d.delay.StateOffset = reserve(&b.StateBytes, d.delay.StateBytes())
	if name := prefix + "nextn.embed_tokens"; b.files.Tensor(name+".weight") != nil {
		d.embedding = b.vocabulary(name)
	}
	if name := prefix + "nextn.shared_head_head"; b.files.Tensor(name+".weight") != nil {
		d.output = []*device.Weight{b.vocabulary(name)}
	}
	b.describeDraft(d, index, prefix)
	d.layer.state = stateRange{d.delay.StateOffset, b.StateBytes}
	b.draft = d
	b.Draft = true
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

// predict returns the logits after one more row of each sequence.
func (d *draftLayer) predict(p *batch, m *Model) ([]float32, error) {
	defer p.Release(p.Mark())
	// The row's own hidden state is not known yet, so Delay is first given a stand-in of the right shape.
	hidden := d.mix(p, p.Embed(d.embedding, p.tokens, m.Streams))
	d.layer.feed.forward(p, hidden)
	x, _ := d.head.read(p, hidden)
	if d.followsHead {
		hidden = x
	}
	p.Delay(hidden, &d.delay, p.spans)
	return p.Read(p.MatMul(x, d.output))
}
