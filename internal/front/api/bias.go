package api

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"strata/internal/front/generate"
)

// biases reads logit_bias, which is an object or llama.cpp's list of pairs. A token is an id or a text.
func (f *Fields) biases() (biases []generate.Bias) {
	v := f.first("logit_bias")
	var pairs [][2]any
	if Kind(v.raw) == JSONArray {
		pairs = *decode[[][2]any](f, v)
	} else if object := decode[map[string]any](f, v); object != nil {
		for _, key := range slices.Sorted(maps.Keys(*object)) {
			pair := [2]any{key, (*object)[key]}
			if id, err := strconv.Atoi(key); err == nil {
				pair[0] = float64(id)
			}
			pairs = append(pairs, pair)
		}
	}
	for _, pair := range pairs {
		bias, ok := newBias(pair[0], pair[1])
		if !ok {
			f.fail(Invalid(v.name, "must give a number or false for each token id or text"))
			return nil
		}
		biases = append(biases, bias)
	}
	return biases
}

func newBias(token, amount any) (b generate.Bias, ok bool) {
	switch token := token.(type) {
	case float64:
		b.Token = Int(token).Token()
		ok = token == float64(Int(token))
	case string:
		b.Text = token
		ok = token != ""
	}
	switch amount := amount.(type) {
	case float64:
		b.Amount = float32(amount)
		return b, ok && math.Abs(amount) <= math.MaxFloat32
	case bool:
		b.Amount = generate.Banned
		return b, ok && !amount
	}
	return b, ok && amount == nil
}

// bans reads koboldcpp's string of token ids, with commas between them.
func (f *Fields) bans() (bans []generate.Bias) {
	v := f.first("custom_token_bans")
	if isEmpty(v.raw) {
		return nil
	}
	list := *decode[string](f, v)
	if strings.Count(list, ",") >= maxItems {
		f.fail(Invalid(v.name, "may hold at most %d token ids", maxItems))
		return nil
	}
	for word := range strings.FieldsFuncSeq(list, func(c rune) bool { return c == ',' || c == ' ' }) {
		id, err := strconv.Atoi(word)
		if err != nil {
			f.fail(Invalid(v.name, "holds %.40q, which is not a token id", word))
			return nil
		}
		bans = append(bans, generate.Bias{Token: Int(id).Token(), Amount: generate.Banned})
	}
	return bans
}
