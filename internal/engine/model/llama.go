package model

// buildLlama's converter reorders queries and keys so that rotated pairs are neighbours.
func buildLlama(b *builder) { buildTransformer(b, attentionKind{adjacentPairs: true}) }

func buildQwen3(b *builder) { buildTransformer(b, attentionKind{normed: true}) }

func buildTransformer(b *builder, kind attentionKind) {
	experts, _ := b.meta.Int(b.prefix + "expert_count")
	b.check(experts == 0, "the mixture-of-experts variant of this architecture is not supported")
	b.eachLayer(func(_ int, prefix string) layer {
		return layer{
			mixer: sublayer{b.preNorm(prefix + "attn_norm"), b.attention(prefix, kind)},
			feed:  sublayer{b.preNorm(prefix + "ffn_norm"), b.feedForward(prefix)},
		}
	})
	b.head = b.preNorm("output_norm")
}
