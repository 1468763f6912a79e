package prefix

import (
	"slices"
	"testing"

	"strata/internal/contract"
)

func TestAPicturesKeysAreNoTokensAndNoOtherPicturesKeys(t *testing.T) {
	keysOf := func(p contract.Picture, tower byte) []int32 {
		keys := make([]int32, p.Tokens())
		IdentifyPicture(p, [32]byte{tower}).FillKeys(keys)
		return keys
	}
	first := keysOf(contract.Picture{Across: 4, Down: 3}, 0)
	if moved := keysOf(contract.Picture{At: 9, Across: 4, Down: 3}, 0); !slices.Equal(moved, first) {
		t.Errorf("the same picture has %v and %v", first, moved)
	}
	all := slices.Concat(first,
		keysOf(contract.Picture{Across: 3, Down: 4}, 0),
		keysOf(contract.Picture{Across: 4, Down: 3, Digest: [32]byte{31: 1}}, 0),
		keysOf(contract.Picture{Across: 4, Down: 3}, 1))
	slices.Sort(all)
	if slices.Max(all) >= 0 || len(slices.Compact(slices.Clone(all))) != len(all) {
		t.Errorf("got %v", all)
	}
}
