package tower

import "math"

// picture gives the tower's inputs for each patch. Patches are numbered token by token, with the tokens row by row,
// and likewise within each token.
type picture struct {
	*Tower
	pixels       []byte
	across, down int // in tokens
}

// place is a patch's row and column, in patches.
func (p picture) place(patch int) (row, col int) {
	token, within := patch/p.tokenPatches(), patch%p.tokenPatches()
	return token/p.across*p.mergeSide + within/p.mergeSide, token%p.across*p.mergeSide + within%p.mergeSide
}

// patch gives the normalised pixels, by channel, row and column.
func (p picture) patch(dst []float32, patch int) {
	row, col := p.place(patch)
	side, width := p.patchSide, p.across*p.TokenSide()
	for y := range side {
		line := p.pixels[channels*((row*side+y)*width+col*side):]
		for x := range side {
			for c := range channels {
				dst[(c*side+y)*side+x] = (float32(line[channels*x+c])/255 - p.mean[c]) / p.std[c]
			}
		}
	}
}

// position blends the four nearest entries of the table, whose corners lie on the picture's corner patches.
func (p picture) position(dst []float32, patch int, table []float32) {
	row, col := p.place(patch)
	clear(dst)
	for _, y := range p.neighbours(row, p.down*p.mergeSide) {
		for _, x := range p.neighbours(col, p.across*p.mergeSide) {
			share := y.share * x.share
			for i, v := range table[(y.index*p.tableSide+x.index)*p.hidden:][:len(dst)] {
				dst[i] += share * v
			}
		}
	}
}

type neighbour struct {
	index int
	share float32
}

// neighbours gives the table's rows or columns on either side of patch i of n.
func (p picture) neighbours(i, n int) [2]neighbour {
	whole, fraction := math.Modf(float64(i*(p.tableSide-1)) / float64(max(n-1, 1)))
	return [2]neighbour{
		{int(whole), float32(1 - fraction)},
		{min(int(whole)+1, p.tableSide-1), float32(fraction)},
	}
}

// turns gives the cosines and then the sines of a head's pairs. The first half of the pairs turn by the patch's row,
// and the second by its column.
func (p picture) turns(dst []float32, patch int) {
	row, col := p.place(patch)
	pairs, n := len(dst)/2, len(dst)/4
	for i := range n {
		frequency := float32(math.Pow(p.ropeBase, -float64(i)/float64(n)))
		for axis, position := range [...]int{row, col} {
			// The angle is rounded to float32 because it was in training.
			sin, cos := math.Sincos(float64(float32(position) * frequency))
			dst[axis*n+i] = float32(cos)
			dst[pairs+axis*n+i] = float32(sin)
		}
	}
}
