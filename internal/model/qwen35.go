package model

func buildQwen35(b *builder)    { buildHybrid(b, b.feedForward) }
func buildQwen35MoE(b *builder) { buildHybrid(b, b.mixture) }

func buildHybrid(b *builder, feed func(prefix string) block) {
	b.eachLayer(func(index int, prefix string) (l layer) {
		l.mixer.connection = b.preNorm(prefix + "attn_norm")
		if b.isRecurrent(index) {
			l.mixer.block = b.deltaNet(prefix, siluGate)
		} else {
			l.mixer.block = b.attention(prefix, attentionKind{normed: true, gated: true})
		}
		l.feed = sublayer{b.preNorm(prefix + "post_attention_norm"), feed(prefix)}
		return l
	})
	b.head = b.preNorm("output_norm")
}
