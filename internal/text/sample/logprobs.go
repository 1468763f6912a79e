package sample

import "math"

// Finite reports whether no logit is infinite or NaN.
func Finite(logits []float32) bool {
	// Only an exponent of all ones carries into the sign bit.
	const exponent, one, sign = 0x7f800000, 0x00800000, 0x80000000
	var carries uint32
	for _, logit := range logits {
		carries |= math.Float32bits(logit)&exponent + one
	}
	return carries&sign == 0
}

// Logprobs returns the log-probability of token, and the top likeliest tokens, likeliest first. The logits must be
// finite, and are left alone.
func Logprobs(logits []float32, token int32, top int) (float32, []Logprob) {
	best := float64(logits[argmax(logits)])
	var total uint64
	for _, logit := range logits {
		total += weight(best - float64(logit))
	}
	logTotal := math.Log(float64(total) / fullWeight)
	logprob := func(logit float32) float32 { return float32(float64(logit) - best - logTotal) }

	var alternatives []Logprob
	top = min(top, len(logits))
	if top > 0 {
		alternatives = make([]Logprob, top)
		for i, c := range likeliest(make([]candidate, 0, top), logits, top) {
			alternatives[i] = Logprob{Token: c.id, Logprob: logprob(c.logit)}
		}
	}
	return logprob(logits[token]), alternatives
}

// Likeliest returns the likeliest token and its probability. Tokens far less likely are left out of the sum.
func Likeliest(logits []float32) (token int32, probability float32) {
	const reach = 12 // logits further below the best are left out
	token = argmax(logits)
	best := logits[token]
	var total uint64
	for _, logit := range logits {
		if logit > best-reach {
			total += weight(float64(best - logit))
		}
	}
	return token, fullWeight / float32(max(total, fullWeight))
}
