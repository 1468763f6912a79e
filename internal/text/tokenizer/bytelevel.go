package tokenizer

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"strata/internal/files/gguf"
)

// byteLevel is GPT-2's scheme: cut the text into words, and merge each word's bytes.
type byteLevel struct {
	family
	bytes  [256]int32
	merges mergeTable
	words  map[string]int32 // by piece; only for a family that takes whole words
}

// byteSpellings holds the printable character that stands for each byte in a vocabulary, and spelledBytes the reverse.
var byteSpellings, spelledBytes = func() (spellings [256]rune, bytes [512]int16) {
	for i := range bytes {
		bytes[i] = -1
	}
	spare := rune(256)
	for b := range rune(256) {
		spellings[b] = b
		if b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad {
			spellings[b] = spare
			spare++
		}
		bytes[spellings[b]] = int16(b)
	}
	return spellings, bytes
}()

// unspell returns the bytes that a vocabulary entry stands for. An entry with other characters stands for itself.
func unspell(spelling string) string {
	piece := make([]byte, 0, 64)
	for _, r := range spelling {
		if int(r) >= len(spelledBytes) || spelledBytes[r] < 0 {
			return spelling
		}
		piece = append(piece, byte(spelledBytes[r]))
	}
	if utf8.RuneCountInString(spelling) == len(spelling) {
		return spelling
	}
	return string(piece)
}

func (t *Tokenizer) readByteLevel(meta gguf.Metadata, spellings []string) error {
	name := familyName(meta, spellings)
	family, ok := familyNamed(name)
	if !ok {
		return fmt.Errorf("pre-tokenizer %q (tokenizer.ggml.pre) is not supported", name)
	}
	if nfc, ok := meta.Bool(keyPrefix + "normalizer.nfc"); ok {
		family.nfc = nfc
	}
	s := &byteLevel{family: family}
	t.scheme = s
	t.bos, t.eos = noToken, noToken
	t.addBOS = family.addBOS

	ids := make(map[string]int32, len(spellings))
	if s.wholeWords {
		s.words = make(map[string]int32, len(spellings))
	}
	for id, spelling := range spellings {
		if t.kinds[id] == kindNormal || t.kinds[id] == kindByte {
			t.pieces[id] = unspell(spelling)
			ids[spelling] = int32(id)
			if s.wholeWords {
				s.words[t.pieces[id]] = int32(id)
			}
		} else if _, taken := ids[spelling]; !taken {
			ids[spelling] = int32(id) // an added token may also be a step of some merge
		}
	}
	for b, spelling := range byteSpellings {
		s.bytes[b] = noToken
		if id, ok := ids[string(spelling)]; ok {
			s.bytes[b] = id
		}
	}

	rules, ok := meta.Strings(keyPrefix + "merges")
	if !ok {
		return errors.New("the tokenizer has no merges: tokenizer.ggml.merges is missing")
	}
	s.merges = make(mergeTable, len(rules))
	var joined []byte
	for rank, rule := range rules {
		leftText, rightText, ok := strings.Cut(rule, " ")
		if !ok {
			return fmt.Errorf("the tokenizer's merge %d, %.40q, is not a pair of tokens", rank, rule)
		}
		joined = append(append(joined[:0], leftText...), rightText...)
		left, hasLeft := ids[leftText]
		right, hasRight := ids[rightText]
		result, hasResult := ids[string(joined)]
		if hasLeft && hasRight && hasResult { // a pruned vocabulary keeps merges that can never apply
			s.merges[pair(left, right)] = merge{rank: uint32(rank), result: result}
		}
	}
	return nil
}

func (s *byteLevel) encode(m *merger, ids []int32, text string, _ bool) []int32 {
	if s.nfc {
		text = toNFC(text)
	}
	split(s.patterns, text, func(word string) {
		if id, ok := s.words[word]; ok {
			ids = append(ids, id)
			return
		}
		start := len(ids)
		for i := range len(word) {
			// Some vocabularies lack a few control bytes. Their models were trained with those dropped.
			if id := s.bytes[word[i]]; id != noToken {
				ids = append(ids, id)
			}
		}
		ids = m.merge(s.merges, ids, start)
	})
	return ids
}
