// Package tower is the vision tower of Qwen3.5 and its successors, which turns a picture into one embedding for each
// square of its grid. It is written against device.Tower, and so runs on any back end.
//
// Open reads only a header. An Encoder has the memory and the weights, and a Job takes one picture through it in
// short steps.
package tower

import (
	"fmt"

	"strata/internal/engine/device"
	"strata/internal/files/gguf"
	"strata/internal/files/storage"
)

// channels are red, green and blue.
const channels = 3

// Tower is a tower's description. Any goroutine may use it.
type Tower struct {
	// Identity changes whenever the tower's file may have changed.
	Identity [32]byte
	// Width is the size of a token's embedding.
	Width int

	files   *gguf.Files
	weights []*device.Weight

	patchSide int // in pixels
	mergeSide int // of a token, in patches
	heads     int
	hidden    int // the size of a patch's row
	inner     int // the widest row within a feed-forward sublayer
	ropeBase  float64
	mean, std [channels]float32

	patches device.Linear
	// table has the embeddings of tableSide² positions, which are stretched over a picture.
	table     *gguf.Tensor
	tableSide int
	layers    []layer
	merger    feedForward
}

type layer struct {
	norm                   device.LayerNorm
	query, key, value, out device.Linear
	feedForward            feedForward
}

type feedForward struct {
	norm     device.LayerNorm
	up, down device.Linear
}

// Open reads and checks the header of an mmproj file, or of a model's file that holds its own tower, as ollama's do.
// The text model's embeddings have textWidth numbers. The file stays open until Close.
func Open(fsys storage.FS, path string, textWidth int) (*Tower, error) {
	files, err := gguf.Open(fsys, path)
	if err != nil {
		return nil, err
	}
	t, err := build(files)
	if err == nil && t.Width != textWidth {
		err = fmt.Errorf("this vision tower is another model's: "+
			"its embeddings have %d numbers, and the model's have %d", t.Width, textWidth)
	}
	if err != nil {
		_ = files.Close() // it was only read
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// Close closes the file. An encoder that has loaded its weights goes on working.
func (t *Tower) Close() { _ = t.files.Close() }

// TokenSide is the side, in pixels, of the square that becomes one token.
func (t *Tower) TokenSide() int { return t.patchSide * t.mergeSide }

func (t *Tower) tokenPatches() int { return t.mergeSide * t.mergeSide }
func (t *Tower) patchNumbers() int { return channels * t.patchSide * t.patchSide }

// HeadWidth is the size of an attention head.
func (t *Tower) HeadWidth() int { return t.hidden / t.heads }

// StoredBytes is the total that Encoder.Load reports.
func (t *Tower) StoredBytes() int64 {
	return t.table.Size() + (&device.Inventory{Weights: t.weights}).StoredBytes()
}

// WeightBytes is the device's memory for the weights.
func (t *Tower) WeightBytes() int64 { return device.TowerBytes(t.weights) }

// WorkspaceBytes is the rest of the device's memory for an encoder of pictures of up to so many tokens. It allows for a
// back end's temporaries as large as one slice of the widest rows.
func (t *Tower) WorkspaceBytes(tokens int) int64 {
	w := t.layOut(tokens)
	return 4 * int64(w.numbers+w.wide.Numbers())
}

// HostBytes is the RAM that such an encoder needs on any device: the position table, a picture's pixels and
// embeddings, and a slice's inputs.
func (t *Tower) HostBytes(tokens int) int64 {
	pixels := tokens * t.tokenPatches() * t.patchNumbers()
	slice := t.layOut(tokens).wide.Numbers()
	return int64(pixels + 4*(t.table.Rows()*t.hidden+tokens*t.Width+slice))
}

// Work is the number of multiply-adds for a picture of so many tokens.
func (t *Tower) Work(tokens int) (total int64) {
	for _, s := range t.stages(tokens) {
		total += int64(s.rows) * s.rowWork
	}
	return total
}
