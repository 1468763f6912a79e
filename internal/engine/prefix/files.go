package prefix

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"

	"strata/internal/files/statedir"
)

// A save is three kinds of file in the state folder. Its entry is written last, so an entry implies the rest.
//
//	prefix/MODEL-NODE.page            a node's page
//	prefix/MODEL-NODE-EARLIEST.state  a snapshot
//	prefix/MODEL-NODE-EARLIEST.entry  little-endian int32: the kind, earliest, and then the tokens
//
// The version of pages and states changes with the order of their bytes in any back end.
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

type entry struct {
	kind     Kind
	earliest int
	tokens   []int32
}

func (e entry) encode() []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, append([]int32{int32(e.kind), int32(e.earliest)}, e.tokens...))
	return data
}

func decodeEntry(data []byte) (entry, error) {
	words := make([]int32, len(data)/4)
	_, err := binary.Decode(data, binary.LittleEndian, words)
	if err != nil || len(words) < 3 || Kind(words[0]) > Opening || words[1] < 0 || int(words[1]) > len(words)-2 {
		return entry{}, errors.New("it is malformed")
	}
	return entry{Kind(words[0]), int(words[1]), words[2:]}, nil
}
