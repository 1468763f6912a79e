package prefix

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"math/rand/v2"

	"strata/internal/contract"
)

// A prefix is known by its keys, one for each token. A token of text is its own key. Pads are alike in all pictures,
// so their keys are negative numbers, which no token is, drawn from all that the picture's embeddings depend on.

// PictureID names a picture's embeddings.
type PictureID [32]byte

// IdentifyPicture goes by a picture's content and grid, and the identity of the tower that reads it.
func IdentifyPicture(p contract.Picture, tower [32]byte) PictureID {
	text := append(tower[:], p.Digest[:]...)
	text = binary.LittleEndian.AppendUint32(text, uint32(p.Across))
	text = binary.LittleEndian.AppendUint32(text, uint32(p.Down))
	return sha256.Sum256(text)
}

// FillKeys writes the keys of the picture's pads. They are stored, and ChaCha8's output is fixed by its specification.
func (id PictureID) FillKeys(keys []int32) {
	stream := rand.NewChaCha8(id)
	for i := range keys {
		keys[i] = int32(stream.Uint64()) | math.MinInt32
	}
}
