package prefix

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"

	"strata/internal/files/statedir"
)

// A save is three kinds of file in the state folder. Its entry is written last and deleted first, so an entry
// implies the rest.
//
//	prefix/MODEL-NODE.page            a node's page
//	prefix/MODEL-NODE-EARLIEST.state  a snapshot
//	prefix/MODEL-NODE-EARLIEST.entry  little-endian int32: the kind, earliest, and then the tokens' keys
//
// The version of pages and states must change whenever any back end changes the order of their bytes.
const folder = "prefix"

var (
	pageFile  = statedir.Kind{Name: "prefix page", Version: 1}
	stateFile = statedir.Kind{Name: "prefix state", Version: 1}
	entryFile = statedir.Kind{Name: "prefix entry", Version: 1}
)

// namePrefix begins the names of this model's files.
func (c *Cache) namePrefix() string {
	return folder + "/" + hex.EncodeToString(c.options.Identity[:8]) + "-"
}

func (c *Cache) pageName(n *node) string { return fmt.Sprintf("%s%x.page", c.namePrefix(), n.id) }

func (c *Cache) saveName(s *save, extension string) string {
	return fmt.Sprintf("%s%x-%d.%s", c.namePrefix(), s.last().id, s.earliest, extension)
}

// entry is what the cache must know of a stored save before it reads the rest.
type entry struct {
	kind     Kind
	earliest int
	tokens   []int32
}

func (e entry) encode() []byte {
	words := append([]int32{int32(e.kind), int32(e.earliest)}, e.tokens...)
	data, _ := binary.Append(nil, binary.LittleEndian, words)
	return data
}

func decodeEntry(data []byte) (e entry, ok bool) {
	words := make([]int32, len(data)/4)
	if _, err := binary.Decode(data, binary.LittleEndian, words); err != nil || len(words) < 3 {
		return entry{}, false
	}
	e = entry{Kind(words[0]), int(words[1]), words[2:]}
	return e, e.kind <= Opening && 0 <= e.earliest && e.earliest <= len(e.tokens)
}
