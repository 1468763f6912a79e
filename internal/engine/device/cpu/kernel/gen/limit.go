package main

// Loops that do nothing but use one of the processor's resources, to measure what kernels could at best reach.

// limitSums are independent, and enough to hide any instruction's latency.
const limitSums = 12

func limitKernels() {
	function("streamFour", "(data *byte, stride, lines int)", func() {
		streams, bases := rowsAt(argument("data"), argument("stride"), 4)
		sums := zeros(len(streams))
		repeat(argument("lines"), func() {
			for i, stream := range streams {
				asm.PREFETCHT0(stream.Offset(streamPrefetchDistance))
				asm.VPOR(stream, sums[i], sums[i])
				asm.VPOR(stream.Offset(vectorBytes), sums[i], sums[i])
			}
			for _, base := range bases {
				advance(base, cacheLine)
			}
		})
	})
	spinFloats("spinFloats")
}

func spinFloats(name string) { spin(name, func(sum, x vec) { mulAdd(sum, x, x) }) }

func spinIntegers(set isa) {
	spin("spinIntegers"+set.name, func(sum, x vec) {
		if set.dotBytes != nil {
			set.dotBytes(sum, x, x)
		} else {
			asm.VPADDW(applyAny(asm.VPMADDUBSW, x, x), sum, sum)
		}
	})
}

func spin(name string, step func(sum, x vec)) {
	function(name, "(rounds int)", func() {
		sums, x := zeros(limitSums), inRegister(eachFloat(0.5))
		repeat(argument("rounds"), func() {
			for _, sum := range sums {
				step(sum, x)
			}
		})
	})
}
