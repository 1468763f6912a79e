package kernel

import (
	"math"
	"slices"
	"unsafe"
)

// Without VNNI, many tokens are multiplied by weights that were first expanded to a byte each; see gen/expanded.go.

const (
	expandedTokens, expandedRows = 6, 2 * lanes
	// With fewer than leastExpandedTokens, writing and reading the expanded weights costs more than it saves.
	leastExpandedTokens = 6
	// expandedBytes of weights stay in the second-level cache while all tokens pass over them.
	expandedBytes = 128 << 10
	// laterBytes are prefetched for each column that an expandedKernel takes.
	laterBytes = 4
)

// expandedKernel multiplies two expanded panels by some tokens of a bundle, and prefetches from later on.
type expandedKernel func(
	weights *byte, panelBytes, groups int, codes, trailers *byte, bundle int, out *float32, stride int, later uintptr)

// expansion has a type's kernels.
type expansion struct {
	expand     func(dst, weights *byte, blocks int, table *byte)
	blockBytes int
	// largest is the largest weight, if its products with 8 activations can overflow 16 bits.
	largest  int
	multiply [expandedTokens]expandedKernel
}

// expandedStrip is some rows of a matrix, expanded.
type expandedStrip struct {
	*expansion
	data       []byte
	panelBytes int
	rows, cols int
	// The packed weights from later to end come next. Memory would otherwise be idle during the multiplications.
	later, end uintptr
}

// mulExpanded takes as many rows as it can, which may be none, and returns their number.
func (k *avx2) mulExpanded(out []float32, stride int, m Matrix, x Rounded) int {
	e := &expansions[m.Type]
	if e.expand == nil || x.Tokens < leastExpandedTokens {
		return 0
	}
	k.overflows = k.overflows[:0]
	for token := 0; token < x.Tokens; token += BundleTokens {
		bundle, _ := x.bundle(token, m.Cols)
		k.overflows = append(k.overflows, e.largest > 0 && e.largest*bundle.laneMagnitude(m.Cols) > math.MaxInt16)
	}
	panelBytes := m.Cols / m.Type.BlockValues() * e.blockBytes
	m.Rows -= m.Rows % expandedRows
	step := max(1, expandedBytes/(2*panelBytes)) * expandedRows
	for first := 0; first < m.Rows; first += step {
		strip := m.Strip(first, step)
		expanded := k.expand(strip, panelBytes, min(step, m.Rows-first-strip.Rows))
		for i, overflows := range k.overflows {
			bundle, _ := x.bundle(i*BundleTokens, m.Cols)
			if overflows {
				k.mulBundle(out[i*BundleTokens*stride+first:], stride, strip, bundle)
			} else {
				expanded.mulBundle(out[i*BundleTokens*stride+first:], stride, bundle)
			}
		}
	}
	return m.Rows
}

// expand unpacks m, after which come nextRows more rows.
func (k *avx2) expand(m Matrix, panelBytes, nextRows int) expandedStrip {
	s := expandedStrip{expansion: &expansions[m.Type], panelBytes: panelBytes, rows: m.Rows, cols: m.Cols}
	s.data = aligned(&k.expanded, m.Rows/lanes*panelBytes)
	rowBytes, table := m.Type.RowBytes(m.Cols), k.tables.loads[m.Type]
	for row := 0; row < m.Rows; row += lanes {
		s.expand(&s.data[row/lanes*panelBytes], &m.Data[row*rowBytes], m.Cols/m.Type.BlockValues(), table)
	}
	s.later = address(m.Data) + uintptr(m.Rows*rowBytes)
	s.end = s.later + uintptr(nextRows*rowBytes)
	return s
}

const cacheLine = 64

// aligned returns n bytes of *room that begin on a cache line, and grows it if need be.
func aligned(room *[]byte, n int) []byte {
	*room = slices.Grow((*room)[:0], n+cacheLine)[:n+cacheLine]
	return (*room)[-address(*room)%cacheLine:][:n]
}

func address(data []byte) uintptr { return uintptr(unsafe.Pointer(&data[0])) }

func (s *expandedStrip) mulBundle(out []float32, stride int, x Rounded) {
	groups := s.cols / int(x.Group)
	for t := 0; t < x.Tokens; t += expandedTokens {
		kernel, codes, trailers := s.multiply[min(expandedTokens, x.Tokens-t)-1], &x.codes(t, 0)[0], &x.trailer(t, 0)[0]
		for row := 0; row < s.rows; row += expandedRows {
			weights := &s.data[row/lanes*s.panelBytes]
			kernel(weights, s.panelBytes, groups, codes, trailers, x.Tokens, &out[t*stride+row], stride, s.later)
			s.later = min(s.later+uintptr(laterBytes*s.cols), s.end)
		}
	}
}

// laneMagnitude is the largest sum of the magnitudes of 8 codes that share a 16-bit sum, in a bundle of wide groups.
func (r Rounded) laneMagnitude(cols int) int {
	var largest uint16
	for col := 0; col < cols; col += int(WideGroup) {
		trailers := r.trailer(0, col)[:r.Tokens*wideTrailer]
		for at := magnitudesField; at < len(trailers); at += wideTrailer {
			largest = max(largest, le.Uint16(trailers[at:]), le.Uint16(trailers[at+2:]))
		}
	}
	return int(largest)
}
