package prefix

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"strata/internal/engine/device"
	"strata/internal/engine/model"
)

// node is a page's worth of tokens. One with fewer has no children.
type node struct {
	parent   *node
	children []*node
	start    int // the position of its first token
	tokens   []int32
	// id is a digest of all tokens up to its end, and names its file.
	id    [16]byte
	saves []*save // that end in it

	// page is in RAM while any save in or below the node is, and on disk likewise.
	page *model.Page
	// The number of those saves: in all, in RAM and on disk.
	users, inRAM, onDisk int
}

// CommonLength counts the tokens that a and b begin with alike.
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
		i := slices.IndexFunc(parent.children, func(child *node) bool { return slices.Equal(child.tokens, run) })
		if i < 0 {
			text, _ := binary.Append(slices.Clone(parent.id[:]), binary.LittleEndian, run)
			digest := sha256.Sum256(text)
			i = len(parent.children)
			parent.children = append(parent.children,
				&node{parent: parent, start: len(path) * device.PagePositions, tokens: slices.Clone(run), id: [16]byte(digest[:])})
		}
		parent = parent.children[i]
		path = append(path, parent)
	}
	return path
}

// leave takes a save's hold off a node, and the node out of the tree if it was the last.
func (n *node) leave() {
	if n.users--; n.users == 0 {
		n.parent.children = slices.DeleteFunc(n.parent.children, func(child *node) bool { return child == n })
	}
}

// search calls visit with each save below n that can stand for some of tokens, and with how many. It returns the most
// of tokens that any save begins with.
func (n *node) search(tokens []int32, visit func(s *save, length int)) (common int) {
	for _, child := range n.children {
		agreed := child.start + CommonLength(child.tokens, tokens[child.start:])
		if common = max(common, agreed); agreed < child.start+device.PagePositions {
			child.offer(agreed, visit)
			continue
		}
		for _, s := range child.saves {
			visit(s, s.length)
		}
		common = max(common, child.search(tokens, visit))
	}
	return common
}

// offer visits the saves in and below n that can be taken back to agreed tokens.
func (n *node) offer(agreed int, visit func(s *save, length int)) {
	for _, s := range n.saves {
		if s.earliest <= agreed {
			visit(s, agreed)
		}
	}
	for _, child := range n.children {
		child.offer(agreed, visit)
	}
}
