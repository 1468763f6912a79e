package model

func buildQwen35(b *builder)    { buildHybrid(b, b.feedForward) }
func buildQwen35MoE(b *builder) { buildHybrid(b, b.mixture) }

func buildHybrid(b *builder, feed func(prefix string) block) {
	b.takesPictures = true
	attention := func(prefix string) block { return b.attention(prefix, attentionKind{normed: true, gated: true}) }
	build := func(prefix string, mixer block) layer {
		return layer{
			mixer: sublayer{b.preNorm(prefix + "attn_norm"), mixer},
			feed:  sublayer{b.preNorm(prefix + "post_attention_norm"), feed(prefix)},
		}
	}
	b.eachLayer(func(_ int, prefix string) layer {
		if b.isRecurrent() {
			return build(prefix, b.deltaNet(prefix, siluGate))
		}
		return build(prefix, attention(prefix))
	})
	b.head = b.preNorm("output_norm")
	b.describeDraft = func(d *draftLayer, names draftNames) {
		d.layer = build(names.layer, attention(names.layer))
		d.head = b.head
		if b.stores(names.headNorm) {
			d.head = preNorm(b.draftNorm(names, names.headNorm, b.Width))
		}
		d.followsHead = true
	}
}
