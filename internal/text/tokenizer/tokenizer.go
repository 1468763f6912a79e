// Package tokenizer turns text into a model's tokens and back.
//
// It reads the two kinds of vocabulary that GGUF files of the supported architectures hold: byte-level BPE and
// SentencePiece BPE. Both first cut out the added tokens, then merge the rest pair by pair.
package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"strata/internal/files/gguf"
)

const (
	keyPrefix = "tokenizer.ggml."
	noToken   = -1
)

// kind is a value of tokenizer.ggml.token_type.
type kind uint8

const (
	kindNormal kind = iota + 1
	kindUnknown
	kindControl
	kindUserDefined
	kindUnused
	kindByte
)

// added reports whether tokens of this kind are found by their text, rather than made by merges.
func (k kind) added() bool { return k == kindUnknown || k == kindControl || k == kindUserDefined }

// endings are added tokens that end a turn or a document. A file names one of them, but its model may write any.
var endings = []string{
	"<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|end|>", "<|eot|>", "<|EOT|>",
	"<end_of_turn>", "</s>", "<｜end▁of▁sentence｜>",
}

// scheme encodes the text between added tokens. first tells whether nothing came before it.
type scheme interface {
	encode(m *merger, ids []int32, text string, first bool) []int32
}

// Tokenizer is a model's vocabulary. It is safe for concurrent use.
type Tokenizer struct {
	pieces []string
	kinds  []kind
	added  addedTokens
	markup addedTokens // those that Quote marks
	scheme scheme

	bos, eos int32
	addBOS   bool
	stop     []int32
}

// New reads the tokenizer that a GGUF file describes.
func New(meta gguf.Metadata) (*Tokenizer, error) {
	name, _ := meta.String(keyPrefix + "model")
	spellings, _ := meta.Strings(keyPrefix + "tokens")
	if name == "" || len(spellings) == 0 {
		return nil, errors.New("the file has no tokenizer: tokenizer.ggml.model or tokenizer.ggml.tokens is missing")
	}
	if err := checkUnapplied(meta); err != nil {
		return nil, err
	}
	kinds, err := readKinds(meta, spellings)
	if err != nil {
		return nil, err
	}
	t := &Tokenizer{pieces: make([]string, len(spellings)), kinds: kinds}
	for id, spelling := range spellings {
		if kinds[id].added() {
			t.pieces[id] = spelling
			t.added.insert(spelling, int32(id))
			if isMarkup(kinds[id], spelling) {
				t.markup.insert(spelling, int32(id))
			}
		}
	}

	switch name {
	case "gpt2":
		err = t.readByteLevel(meta, spellings)
	case "llama":
		err = t.readSentencePiece(meta, spellings)
	default:
		err = fmt.Errorf("tokenizer %q is not supported; gpt2 and llama are", name)
	}
	if err != nil {
		return nil, err
	}
	if err := t.readBoundaries(meta); err != nil {
		return nil, err
	}
	return t, nil
}

// checkUnapplied refuses keys that would change the tokens, and that are not applied.
func checkUnapplied(meta gguf.Metadata) error {
	for _, key := range []string{"normalizer.lowercase", "normalizer.strip_accents", "suppress_tokens"} {
		set, _ := meta.Bool(keyPrefix + key)
		if list, _ := meta.Ints(keyPrefix + key); set || len(list) > 0 {
			return fmt.Errorf("the key %s%s changes the model's tokens, and is not supported", keyPrefix, key)
		}
	}
	return nil
}

func readKinds(meta gguf.Metadata, spellings []string) ([]kind, error) {
	kinds := slices.Repeat([]kind{kindNormal}, len(spellings))
	types, ok := meta.Ints(keyPrefix + "token_type")
	if ok && len(types) < len(spellings) {
		return nil, fmt.Errorf("the tokenizer has %d tokens but %d token types", len(spellings), len(types))
	}
	for id, spelling := range spellings {
		if ok && types[id] >= int(kindNormal) && types[id] <= int(kindByte) {
			kinds[id] = kind(types[id])
		}
		// Some converters type an ending as normal, and no answer would stop. Only "</s>" may really be so: it is HTML.
		if kinds[id] == kindNormal && spelling != "</s>" && slices.Contains(endings, spelling) {
			kinds[id] = kindControl
		}
	}
	return kinds, nil
}

// readBoundaries finds the tokens that begin and end a sequence. The scheme has set its own defaults for them.
func (t *Tokenizer) readBoundaries(meta gguf.Metadata) error {
	var eot, eom int32 = noToken, noToken
	for _, field := range []struct {
		key string
		id  *int32
	}{{"bos_token_id", &t.bos}, {"eos_token_id", &t.eos}, {"eot_token_id", &eot}, {"eom_token_id", &eom}} {
		id, ok := meta.Int(keyPrefix + field.key)
		switch {
		case !ok:
		case id == noToken || uint32(id) == 1<<32-1:
			*field.id = noToken
		case id < 0 || id >= t.Size():
			return fmt.Errorf("%s%s is %d, but the tokenizer has %d tokens", keyPrefix, field.key, id, t.Size())
		default:
			*field.id = int32(id)
		}
	}
	if add, ok := meta.Bool(keyPrefix + "add_bos_token"); ok {
		t.addBOS = add
	}

	t.stop = []int32{t.eos, eot, eom}
	more, _ := meta.Ints(keyPrefix + "eos_token_ids")
	for _, id := range more {
		if id >= 0 && id < t.Size() {
			t.stop = append(t.stop, int32(id))
		}
	}
	for _, text := range endings {
		if id, ok := t.Added(text); ok {
			t.stop = append(t.stop, id)
		}
	}
	slices.Sort(t.stop)
	t.stop = slices.DeleteFunc(slices.Compact(t.stop), func(id int32) bool { return id == noToken })
	return nil
}

// Encode returns the tokens of text, in which added tokens such as <|im_end|> stand for themselves. It adds none.
func (t *Tokenizer) Encode(text string) []int32 { return t.encode(text, nil) }

// encode is Encode, except that no added token may begin at an offset that barred marks.
func (t *Tokenizer) encode(text string, barred []bool) []int32 {
	ids := make([]int32, 0, len(text)/3+1)
	var m merger
	for at := 0; at < len(text); {
		start, end, id := t.added.find(text, at, barred)
		if start > at {
			ids = t.scheme.encode(&m, ids, text[at:start], at == 0)
		}
		if id != noToken {
			ids = append(ids, id)
		}
		at = end
	}
	return ids
}

// EncodePrompt is Encode for the start of a sequence: the result begins with one BOS token if the model wants that.
func (t *Tokenizer) EncodePrompt(text string) []int32 { return t.withBOS(t.Encode(text)) }

func (t *Tokenizer) withBOS(ids []int32) []int32 {
	if t.addBOS && t.bos != noToken && (len(ids) == 0 || ids[0] != t.bos) {
		ids = slices.Insert(ids, 0, t.bos)
	}
	return ids
}

// Piece returns a token's bytes, which need not be whole UTF-8 characters. Padding and unknown ids have none.
func (t *Tokenizer) Piece(id int32) string {
	if !t.has(id) {
		return ""
	}
	return t.pieces[id]
}

// Decode joins the pieces of tokens, control tokens included.
func (t *Tokenizer) Decode(ids []int32) string {
	var text strings.Builder
	for _, id := range ids {
		text.WriteString(t.Piece(id))
	}
	return text.String()
}

// Added returns the added token that is spelled text, if there is one.
func (t *Tokenizer) Added(text string) (int32, bool) {
	length, id := t.added.longest(text)
	return id, id != noToken && length == len(text)
}

// IsControl reports whether a token structures a conversation, and is not meant to be shown as text.
func (t *Tokenizer) IsControl(id int32) bool {
	return t.has(id) && (t.kinds[id] == kindControl || t.kinds[id] == kindUnknown)
}

// Size returns the number of tokens.
func (t *Tokenizer) Size() int { return len(t.pieces) }

func (t *Tokenizer) has(id int32) bool { return id >= 0 && int(id) < len(t.pieces) }

// BOS returns the token that begins a sequence, if there is one.
func (t *Tokenizer) BOS() (int32, bool) { return t.bos, t.bos != noToken }

// EOS returns the token that ends a sequence, if there is one.
func (t *Tokenizer) EOS() (int32, bool) { return t.eos, t.eos != noToken }

// StopTokens returns the tokens that end generation.
func (t *Tokenizer) StopTokens() []int32 { return slices.Clone(t.stop) }

// IsStop reports whether a token is among StopTokens.
func (t *Tokenizer) IsStop(id int32) bool { return slices.Contains(t.stop, id) }
