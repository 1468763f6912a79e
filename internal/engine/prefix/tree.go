package prefix

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"strata/internal/engine/device"
	"strata/internal/engine/model"
)

// node is the tokens of one page. A node that has fewer than a full page has no children.
type node struct {
	parent   *node
	children []*node
	start    int // the position of its first token
	tokens   []int32
	// id is a digest of all tokens up to its end, and names its file.
	id    [16]byte
	saves []*save // that end in it

	// The number of saves that end in or below the node: in all, in RAM and on disk.
	users, inRAM, onDisk int
	// page is nil unless one of those is in RAM. Likewise, its file exists only while one of them is on disk.
	page *model.Page
}

// CommonLength is the length of the longest prefix that a and b share.
func CommonLength(a, b []int32) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// grow returns the nodes of tokens below the root n, and adds those that are missing.
func (n *node) grow(tokens []int32) (path []*node) {
	parent := n
	for run := range slices.Chunk(tokens, device.PagePositions) {
		parent = parent.child(run)
		path = append(path, parent)
	}
	return path
}

// child returns the child that has exactly the given tokens, and adds it if there is none.
func (n *node) child(tokens []int32) *node {
	for _, child := range n.children {
		if slices.Equal(child.tokens, tokens) {
			return child
		}
	}
	text, _ := binary.Append(slices.Clone(n.id[:]), binary.LittleEndian, tokens)
	digest := sha256.Sum256(text)
	child := &node{parent: n, start: n.start + len(n.tokens), tokens: slices.Clone(tokens), id: [16]byte(digest[:])}
	n.children = append(n.children, child)
	return child
}

// search calls visit with each save below n that can be resumed with a prefix of tokens, and with that prefix's length.
// It returns the length of the longest prefix that tokens share with any save, whether or not it can be resumed there.
func (n *node) search(tokens []int32, visit func(s *save, length int)) (common int) {
	for _, child := range n.children {
		shared := child.start + CommonLength(child.tokens, tokens[child.start:])
		common = max(common, shared)
		if shared < child.start+device.PagePositions {
			child.visitResumableAt(shared, visit)
			continue
		}
		for _, s := range child.saves {
			visit(s, s.length)
		}
		common = max(common, child.search(tokens, visit))
	}
	return common
}

// visitResumableAt visits the saves in and below n that can be resumed with only their first length tokens.
func (n *node) visitResumableAt(length int, visit func(s *save, length int)) {
	for _, s := range n.saves {
		if s.earliest <= length {
			visit(s, length)
		}
	}
	for _, child := range n.children {
		child.visitResumableAt(length, visit)
	}
}
