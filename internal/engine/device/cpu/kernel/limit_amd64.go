package kernel

// limitSums is the number of vectors in a round of the spinning loops.
const limitSums = 12

func (*avx2) Stream(data []byte) {
	const streams, line = 4, 64
	streamFour(&data[0], len(data)/streams, len(data)/streams/line)
}

func (*avx2) Spin(float bool, madds int) {
	if float {
		spinFloats(madds / (limitSums * lanes))
	} else {
		spinIntegers(madds / (limitSums * vectorBytes))
	}
}
