package tokenizer

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"strata/internal/files/gguf"
)

// spaceMark stands for a space in a SentencePiece vocabulary.
const spaceMark = '▁'

// sentencePiece merges characters, best score first. A character that has no token falls back to its bytes.
type sentencePiece struct {
	characters map[rune]int32
	bytes      [256]int32 // the unknown token where a byte has none
	unknown    int32
	merges     mergeTable

	spaceFirst bool // a space is put before the text
	spaceLater bool // and after each added token
	spaceOnce  bool // unless one is there already
}

func (t *Tokenizer) readSentencePiece(meta gguf.Metadata, spellings []string) error {
	scores, _ := meta.Floats(keyPrefix + "scores")
	if len(scores) < len(spellings) {
		return fmt.Errorf("the tokenizer has %d tokens but %d scores", len(spellings), len(scores))
	}
	s := &sentencePiece{characters: map[rune]int32{}, spaceFirst: true}
	t.scheme = s
	t.bos, t.eos = noToken, noToken
	t.addBOS = true
	if len(spellings) > 2 {
		t.bos, t.eos = 1, 2 // SentencePiece's own defaults
	}
	if add, ok := meta.Bool(keyPrefix + "add_space_prefix"); ok {
		s.spaceFirst = add
	}
	s.spaceLater = s.spaceFirst
	if when, ok := meta.String(keyPrefix + "metaspace.prepend_scheme"); ok {
		s.spaceFirst = when != "never"
		s.spaceLater = when == "always"
		s.spaceOnce = true
	}

	s.unknown = int32(slices.Index(t.kinds, kindUnknown))
	for b := range s.bytes {
		s.bytes[b] = s.unknown
	}
	ids := make(map[string]int32, len(spellings))
	for id, spelling := range spellings {
		switch t.kinds[id] {
		case kindByte:
			b, err := strconv.ParseUint(strings.Trim(spelling, "<>"), 0, 8)
			if err != nil {
				return fmt.Errorf("the tokenizer's byte token %d, %.40q, is not of the form <0x41>", id, spelling)
			}
			t.pieces[id] = string([]byte{byte(b)})
			s.bytes[b] = int32(id)
		case kindNormal:
			t.pieces[id] = strings.ReplaceAll(spelling, string(spaceMark), " ")
			ids[spelling] = int32(id)
			if r, size := utf8.DecodeRuneInString(spelling); size == len(spelling) {
				s.characters[r] = int32(id)
			}
		default:
		}
	}
	s.merges = mergesByScore(ids, scores)
	return nil
}

// mergesByScore makes a rule of every way to cut a token into two others. Equal scores get equal ranks.
func mergesByScore(ids map[string]int32, scores []float32) mergeTable {
	descending := func(a, b float32) int { return cmp.Compare(b, a) }
	ranked := slices.SortedFunc(slices.Values(scores), descending)
	merges := make(mergeTable, 2*len(ids))
	for spelling, id := range ids {
		rank, _ := slices.BinarySearchFunc(ranked, scores[id], descending)
		for cut := range spelling {
			if left, ok := ids[spelling[:cut]]; ok {
				if right, ok := ids[spelling[cut:]]; ok {
					merges[pair(left, right)] = merge{rank: uint32(rank), result: id}
				}
			}
		}
	}
	return merges
}

func (s *sentencePiece) encode(m *merger, ids []int32, text string, first bool) []int32 {
	spaced := text[0] == ' ' || strings.HasPrefix(text, string(spaceMark))
	if (s.spaceLater || s.spaceFirst && first) && (!s.spaceOnce || !spaced) {
		text = " " + text
	}
	text = strings.ReplaceAll(text, " ", string(spaceMark))
	start := len(ids)
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if id, ok := s.characters[r]; ok && size == utf8.RuneLen(r) {
			ids = append(ids, id)
		} else {
			ids = s.fallBack(ids, text[:size])
		}
		text = text[size:]
	}
	return m.merge(s.merges, ids, start)
}

// fallBack spells a character in byte tokens. Without those, a run of such characters is one unknown token.
func (s *sentencePiece) fallBack(ids []int32, character string) []int32 {
	for i := range len(character) {
		id := s.bytes[character[i]]
		if id != noToken && (id != s.unknown || len(ids) == 0 || ids[len(ids)-1] != id) {
			ids = append(ids, id)
		}
	}
	return ids
}
