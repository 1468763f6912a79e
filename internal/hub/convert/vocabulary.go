package convert

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"strata/internal/files/gguf"
)

// The values of tokenizer.ggml.token_type.
const (
	tokenNormal int32 = iota + 1
	tokenUnknown
	tokenControl
	tokenUserDefined
	tokenUnused
	tokenByte
)

var (
	byteToken = regexp.MustCompile(`^<0x[0-9A-F]{2}>$`)
	// Tokens of this form are markup, even where tokenizer.json does not call them special.
	markupToken = regexp.MustCompile(`^<[|｜].*[|｜]>$`)
)

// tokenizerFile is tokenizer.json.
type tokenizerFile struct {
	Added         []addedToken `json:"added_tokens"`
	Normalizer    *step        `json:"normalizer"`
	PreTokenizer  *step        `json:"pre_tokenizer"`
	PostProcessor *step        `json:"post_processor"`
	Model         struct {
		Type string `json:"type"`
		// Vocab's form depends on Type.
		Vocab        json.RawMessage `json:"vocab"`
		Merges       []merge         `json:"merges"`
		Unknown      string          `json:"unk_token"`
		ByteFallback bool            `json:"byte_fallback"`
		IgnoreMerges bool            `json:"ignore_merges"`
		Prefix       string          `json:"continuing_subword_prefix"`
		Suffix       string          `json:"end_of_word_suffix"`
	} `json:"model"`
}

type addedToken struct {
	ID         int    `json:"id"`
	Content    string `json:"content"`
	Special    bool   `json:"special"`
	StripLeft  bool   `json:"lstrip"`
	StripRight bool   `json:"rstrip"`
	SingleWord bool   `json:"single_word"`
}

// merge is two tokens that BPE joins, given as a list or as one string with a space between them.
type merge [2]string

func (m *merge) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return json.Unmarshal(data, (*[2]string)(m))
	}
	var both string
	err := json.Unmarshal(data, &both)
	m[0], m[1], _ = strings.Cut(both, " ")
	return err
}

// vocabulary is a tokenizer on its way into GGUF keys.
type vocabulary struct {
	tokens []string
	types  []int32
	meta   gguf.Metadata
}

// newVocabulary describes a tokenizer, padded to the size of the model's embedding.
func newVocabulary(file *tokenizerFile, settings *tokenizerConfig, size int) (*vocabulary, error) {
	if file.Model.Type != "BPE" && (file.Model.Type != "" || file.Model.Merges == nil) {
		return nil, fmt.Errorf("tokenizer model %.40q is not supported, only BPE", file.Model.Type)
	}
	if file.Model.Prefix != "" || file.Model.Suffix != "" {
		return nil, errors.New("continuing_subword_prefix and end_of_word_suffix are not supported")
	}
	v := &vocabulary{tokens: make([]string, size), types: make([]int32, size)}
	v.meta = gguf.Metadata{tokenizerKey + "tokens": v.tokens, tokenizerKey + "token_type": v.types}
	if err := v.readTokens(file, settings); err != nil {
		return nil, err
	}
	for id, kind := range v.types {
		if kind == 0 {
			v.tokens[id] = fmt.Sprintf("[PAD%d]", id)
			v.types[id] = tokenUnused
		}
	}
	if file.Model.ByteFallback {
		return v, v.describeSentencePiece(file)
	}
	return v, v.describeByteLevel(file)
}

func (v *vocabulary) readTokens(file *tokenizerFile, settings *tokenizerConfig) error {
	var ids map[string]int
	if err := json.Unmarshal(file.Model.Vocab, &ids); err != nil {
		return fmt.Errorf("model.vocab: %w", err)
	}
	for _, text := range slices.Sorted(maps.Keys(ids)) {
		if err := v.set(ids[text], text, tokenNormal); err != nil {
			return err
		}
	}
	var added []addedToken
	for _, id := range slices.Sorted(maps.Keys(settings.Added)) {
		t := settings.Added[id]
		t.ID = id
		added = append(added, t)
	}
	for _, t := range append(added, file.Added...) {
		if t.StripLeft || t.StripRight || t.SingleWord {
			return fmt.Errorf("added token %.40q: lstrip, rstrip and single_word are not supported", t.Content)
		}
		kind := tokenUserDefined
		if t.Special || markupToken.MatchString(t.Content) {
			kind = tokenControl
		}
		if err := v.set(t.ID, t.Content, kind); err != nil {
			return err
		}
	}
	return nil
}

func (v *vocabulary) set(id int, text string, kind int32) error {
	switch {
	case id < 0 || id >= len(v.tokens):
		return fmt.Errorf("token %.40q has id %d, but the model's vocab_size is %d", text, id, len(v.tokens))
	case text == "":
		return fmt.Errorf("token %d is empty", id)
	case v.types[id] != 0 && v.tokens[id] != text:
		return fmt.Errorf("tokens %.40q and %.40q both have id %d", v.tokens[id], text, id)
	}
	v.tokens[id], v.types[id] = text, kind
	return nil
}

func (v *vocabulary) describeByteLevel(file *tokenizerFile) error {
	normalizer := file.Normalizer.String()
	if normalizer != "" && normalizer != "NFC" {
		return fmt.Errorf("normalizer %.200q is not supported", normalizer)
	}
	name, err := preTokenizerName(file.PreTokenizer, file.Model.IgnoreMerges)
	if err != nil {
		return err
	}
	merges := make([]string, len(file.Model.Merges))
	for i, m := range file.Model.Merges {
		merges[i] = m[0] + " " + m[1]
	}
	v.meta[tokenizerKey+"model"] = "gpt2"
	v.meta[tokenizerKey+"pre"] = name
	v.meta[tokenizerKey+"merges"] = merges
	v.meta[tokenizerKey+"normalizer.nfc"] = normalizer == "NFC"
	return nil
}

// describeSentencePiece turns ranked merges into SentencePiece's scores: the earlier a token is made, the higher.
func (v *vocabulary) describeSentencePiece(file *tokenizerFile) error {
	if file.Model.IgnoreMerges {
		return errors.New("ignore_merges together with byte_fallback is not supported")
	}
	if err := v.setSpacePrefix(file); err != nil {
		return err
	}
	ranks := make(map[string]int, len(v.tokens))
	for rank, m := range slices.Backward(file.Model.Merges) {
		ranks[m[0]+m[1]] = rank
	}
	scores := make([]float32, len(v.tokens))
	for id, text := range v.tokens {
		rank, ok := ranks[text]
		if !ok {
			rank = len(file.Model.Merges)
		}
		scores[id] = float32(-rank)
		if text == file.Model.Unknown {
			v.types[id] = tokenUnknown
		} else if byteToken.MatchString(text) {
			v.types[id] = tokenByte
		}
	}
	v.meta[tokenizerKey+"model"] = "llama"
	v.meta[tokenizerKey+"pre"] = "default"
	v.meta[tokenizerKey+"scores"] = scores
	return nil
}

// setSpacePrefix records when a space is put before the text, which older files say with a normalizer.
func (v *vocabulary) setSpacePrefix(file *tokenizerFile) error {
	const (
		markSpaces = "Replace( → ▁)"
		metaspace  = "Metaspace(▁, "
	)
	steps := strings.Trim(file.Normalizer.String()+stepSeparator+file.PreTokenizer.String(), stepSeparator)
	switch steps {
	case markSpaces, "Prepend(▁)" + stepSeparator + markSpaces:
		v.meta[tokenizerKey+"add_space_prefix"] = steps != markSpaces
	case metaspace + "first)", metaspace + "always)", metaspace + "never)":
		scheme := steps[len(metaspace) : len(steps)-1]
		v.meta[tokenizerKey+"add_space_prefix"] = scheme != "never"
		v.meta[tokenizerKey+"metaspace.prepend_scheme"] = scheme
	default:
		return fmt.Errorf("preparing text with %.200q is not supported for a SentencePiece vocabulary", steps)
	}
	return nil
}
