package picture

import (
	"cmp"
	"fmt"
	"math"

	"strata/internal/files/gguf"
)

// These are Qwen's, for a file that does not state its own.
const (
	defaultPatch     = 16
	defaultMerge     = 2
	defaultMinPixels = 256 * 256
	defaultMaxPixels = 4096 * 4096
	// maxCell is far above any tower's.
	maxCell = 1024
)

// Sizing decides how many tokens a picture becomes.
type Sizing struct {
	// Cell is the side, in pixels, of the square that one token covers.
	Cell int
	// MinPixels and MaxPixels are the tower's range of areas. Rounding may take a thin picture outside it.
	MinPixels, MaxPixels int
	// MaxTokens is the user's limit, which nothing passes.
	MaxTokens int
}

// ReadSizing reads the keys of an mmproj file, or of a model file in which ollama has put the tower.
func ReadSizing(meta gguf.Metadata, maxTokens int) (Sizing, error) {
	architecture, _ := meta.String("general.architecture")
	key := func(name string) int {
		value, _ := meta.Int(architecture + ".vision." + name)
		return value
	}
	patch := cmp.Or(key("patch_size"), defaultPatch)
	merge := cmp.Or(key("spatial_merge_size"), defaultMerge)
	s := Sizing{
		Cell:      patch * merge,
		MinPixels: cmp.Or(key("image_min_pixels"), key("min_pixels"), key("shortest_edge"), defaultMinPixels),
		MaxPixels: cmp.Or(key("image_max_pixels"), key("max_pixels"), key("longest_edge"), defaultMaxPixels),
		MaxTokens: maxTokens,
	}
	if min(patch, merge, s.MinPixels, s.MaxPixels) < 1 || max(patch, merge, s.Cell) > maxCell {
		return s, fmt.Errorf("the vision tower's sizes are not valid: patches of %d, merged by %d, %d to %d pixels",
			patch, merge, s.MinPixels, s.MaxPixels)
	}
	return s, nil
}

// Grid returns the tokens across and down that a picture is stretched to. It is transformers' smart_resize.
func (s Sizing) Grid(width, height int) (across, down int) {
	w, h, cell := float64(width), float64(height), float64(s.Cell)
	most := min(float64(s.MaxPixels), float64(s.MaxTokens)*cell*cell)
	least := min(float64(s.MinPixels), most)
	shrunk := func() (across, down int) {
		factor := math.Sqrt(w * h / most)
		return max(int(w/factor/cell), 1), max(int(h/factor/cell), 1)
	}

	across, down = int(math.RoundToEven(w/cell)), int(math.RoundToEven(h/cell))
	if area := float64(across*down) * cell * cell; area > most {
		across, down = shrunk()
	} else if area < least {
		factor := math.Sqrt(least / (w * h))
		across, down = int(math.Ceil(w*factor/cell)), int(math.Ceil(h*factor/cell))
	}
	if across*down > s.MaxTokens { // by rounding up, or because a side can't have less than one token
		across, down = shrunk()
	}
	return min(across, s.MaxTokens), min(down, s.MaxTokens)
}
