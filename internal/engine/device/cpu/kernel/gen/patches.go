package main

// Kernels for attention over a picture's patches, in which each vector lane is a query.

func patchKernels() {
	function("softmaxPanel", "(weights, scores *float32, count int, sums *float32, width, stride int, state *float32)",
		softmaxPanel)
}

// softmaxPanel takes a running softmax of 16 queries past count more scores each, and writes their weights as a float
// panel. It rescales the width sums of earlier weights to the new highest scores. Rows of scores and of sums are stride
// numbers apart. The state is the 16 highest scores, and then the 16 totals of the weights.
func softmaxPanel() {
	const halves, totalsOffset = floatPanelRows / lanes, 4 * floatPanelRows
	state, stride := argument("state"), strideArgument("stride")
	var highest, factors, totals [halves]vec

	scores := argument("scores")
	for h := range halves {
		highest[h] = inRegister(at(state, h*vectorBytes))
	}
	repeat(argument("count"), func() {
		for h := range halves {
			asm.VMAXPS(at(scores, h*vectorBytes), highest[h], highest[h])
		}
		asm.ADDQ(stride, scores)
	})

	for h := range halves {
		factors[h] = exp(sub(at(state, h*vectorBytes), highest[h]))
		asm.VMOVUPS(highest[h], at(state, h*vectorBytes))
		totals[h] = mul(factors[h], at(state, totalsOffset+h*vectorBytes))
	}
	sums := argument("sums")
	repeat(argument("width"), func() {
		for h := range halves {
			asm.VMOVUPS(mul(factors[h], at(sums, h*vectorBytes)), at(sums, h*vectorBytes))
		}
		asm.ADDQ(stride, sums)
	})

	scores, weights := argument("scores"), argument("weights")
	repeat(argument("count"), func() {
		for h := range halves {
			weight := exp(sub(at(scores, h*vectorBytes), highest[h]))
			asm.VMOVUPS(weight, at(weights, h*vectorBytes))
			asm.VADDPS(weight, totals[h], totals[h])
		}
		asm.ADDQ(stride, scores)
		advance(weights, halves*vectorBytes)
	})
	for h := range halves {
		asm.VMOVUPS(totals[h], at(state, totalsOffset+h*vectorBytes))
	}
}
