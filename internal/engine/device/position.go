package device

import (
	"math"
	"sort"
)

// Coordinates are a token's place in time, height and width, by which a rope turns it. Until a sequence's first picture
// all three equal its position. Everything else goes by the position: causality, the cache, and the indexer's blocks.
type Coordinates [3]int

// Picture is a run of a sequence's tokens that stand for the cells of a grid, row by row.
type Picture struct {
	At           int // the position of its first token
	Across, Down int
	time         int // the coordinates of that token
}

// End is the position after its last token.
func (p Picture) End() int { return p.At + p.Across*p.Down }

// Pictures are those of a sequence, in order. Append makes them.
type Pictures []Picture

// Append adds a picture that begins at or after the end of the last.
func (all Pictures) Append(at, across, down int) Pictures {
	return append(all, Picture{at, across, down, all.Locate(at)[0]})
}

// Locate gives the coordinates of the token at a position. A picture's tokens share one time, to which their row and
// column are added. The text after it goes on from the largest of those coordinates.
func (all Pictures) Locate(position int) Coordinates {
	begun := sort.Search(len(all), func(i int) bool { return all[i].At > position })
	if begun == 0 {
		return Coordinates{position, position, position}
	}
	p := all[begun-1]
	if cell := position - p.At; position < p.End() {
		return Coordinates{p.time, p.time + cell/p.Across, p.time + cell%p.Across}
	}
	time := p.time + max(p.Across, p.Down) + position - p.End()
	return Coordinates{time, time, time}
}

// Rope turns pair i of a head by one of its token's coordinates times Frequencies[i].
type Rope struct {
	Frequencies []float32
	// Sections has how many pairs go by each coordinate. Pairs take the three in turn, and go by time once the height's
	// or the width's section is used up.
	Sections  [3]int
	Adjacent  bool    // pair i is (2i, 2i+1) rather than (i, i+len(Frequencies))
	Magnitude float32 // scales the turned numbers
}

// Turn gives the cosine and sine of a pair's angle, times the magnitude.
func (r *Rope) Turn(pair int, at Coordinates) (cos, sin float32) {
	axis := pair % 3
	if pair/3 >= r.Sections[axis] {
		axis = 0
	}
	// The angle is rounded to float32 because it was in training.
	s, c := math.Sincos(float64(float32(at[axis]) * r.Frequencies[pair]))
	return float32(c) * r.Magnitude, float32(s) * r.Magnitude
}
