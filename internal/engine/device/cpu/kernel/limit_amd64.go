package kernel

// limitSums is the number of vectors in a round of the spinning loops.
const limitSums = 12

func (*avx2) Stream(data []byte) {
	const streams, line = 4, 64
	streamFour(&data[0], len(data)/streams, len(data)/streams/line)
}

func (k *avx2) Spin(float bool, madds int) {
	switch {
	case float && k.zmmFloats:
		spinFloatsZMM(madds / (limitSums * 2 * lanes))
	case float:
		spinFloats(madds / (limitSums * lanes))
	case k.zmmProducts != nil:
		k.zmmProducts.spin(madds / (limitSums * 2 * vectorBytes))
	default:
		k.products.spin(madds / (limitSums * vectorBytes))
	}
}
