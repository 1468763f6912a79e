package tokenizer

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"strata/internal/files/gguf"
	"strata/internal/files/gguf/gguftest"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// reference is the output of tools/reference/tokenizer_cases.py.
type reference struct {
	Texts     []string
	ByteLevel struct {
		Tokens, Merges []string
		Types          []int32
		Families       map[string]struct {
			Patterns []string
			IDs      [][]int32
		}
	} `json:"byte_level"`
	SentencePiece []struct { // with byte fallback, and without
		Tokens []string
		Scores []float32
		Types  []int32
		IDs    [][]int32
	}
}

func readJSON[T any](tb testing.TB, path string) (value T) {
	tb.Helper()
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	if err != nil {
		tb.Fatal(err)
	}
	return value
}

func readReference(tb testing.TB) reference {
	tb.Helper()
	return readJSON[reference](tb, "testdata/reference.json")
}

// keys are metadata without their common prefix. A nil value removes its key.
type keys map[string]any

func (k keys) with(changes keys) keys {
	k = maps.Clone(k)
	maps.Copy(k, changes)
	return k
}

func (k keys) metadata() gguf.Metadata {
	meta := gguf.Metadata{}
	for key, value := range k {
		if value != nil {
			meta[keyPrefix+key] = value
		}
	}
	return meta
}

func (k keys) load(tb testing.TB) *Tokenizer {
	tb.Helper()
	tok, err := New(k.metadata())
	if err != nil {
		tb.Fatal(err)
	}
	return tok
}

func (r reference) byteLevel(pre string) keys {
	v := r.ByteLevel
	return keys{"model": "gpt2", "pre": pre, "tokens": v.Tokens, "token_type": v.Types, "merges": v.Merges}
}

func (r reference) sentencePiece(i int) keys {
	v := r.SentencePiece[i]
	return keys{"model": "llama", "tokens": v.Tokens, "token_type": v.Types, "scores": v.Scores}
}

func checkEncodes(t *testing.T, tok *Tokenizer, texts []string, want [][]int32) {
	t.Helper()
	for i, text := range texts {
		if got := tok.Encode(text); !slices.Equal(got, want[i]) {
			t.Errorf("Encode(%+q)\n got %v\nwant %v", text, got, want[i])
		}
	}
}

func TestByteLevelMatchesHuggingFace(t *testing.T) {
	r := readReference(t)
	for pre, family := range r.ByteLevel.Families {
		t.Run(pre, func(t *testing.T) { checkEncodes(t, r.byteLevel(pre).load(t), r.Texts, family.IDs) })
	}
}

func TestSentencePieceMatchesItsLibrary(t *testing.T) {
	r := readReference(t)
	for i, model := range r.SentencePiece {
		checkEncodes(t, r.sentencePiece(i).load(t), r.Texts, model.IDs)
	}
}

func TestFixture(t *testing.T) {
	const dir = "../../../testdata/qwen4exp-tiny/"
	type example struct {
		Text   string
		Tokens []int32
	}
	expected := readJSON[struct {
		Tokenizer, Prompts []example
		Chat               example
	}](t, dir+"expected.json")
	tok, err := New(gguftest.Open(t, dir+"qwen4exp-tiny-00001-of-00002.gguf").Meta)
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range slices.Concat(expected.Tokenizer, expected.Prompts, []example{expected.Chat}) {
		if got := tok.EncodePrompt(e.Text); !slices.Equal(got, e.Tokens) {
			t.Errorf("EncodePrompt(%q) = %v, want %v", e.Text, got, e.Tokens)
		}
		if got := tok.Decode(e.Tokens); got != e.Text {
			t.Errorf("Decode(%v) = %q, want %q", e.Tokens, got, e.Text)
		}
	}
	if got := tok.Decode(tok.StopTokens()); got != "<|endoftext|><|im_end|>" {
		t.Errorf("the stop tokens are %q", got)
	}
	if got := tok.Decode([]int32{-1, int32(tok.Size()) - 1, int32(tok.Size())}); got != "" {
		t.Errorf("padding and unknown ids decode to %q", got)
	}
}

func TestAnyBytesSurviveARoundTrip(t *testing.T) {
	r := readReference(t)
	bytes := r.byteLevel("qwen35").with(keys{"normalizer.nfc": false}).load(t)
	pieces := r.sentencePiece(0).with(keys{"add_space_prefix": false}).load(t)
	rapid.Check(t, func(t *rapid.T) {
		text := string(rapid.SliceOf(rapid.Byte()).Draw(t, "noise")) + mixedText.Draw(t, "text")
		for _, tok := range []*Tokenizer{bytes, pieces} {
			if got := tok.Decode(tok.Encode(text)); got != text {
				t.Fatalf("%+q came back as %+q", text, got)
			}
		}
	})
}

func TestSequenceStart(t *testing.T) {
	r := readReference(t)
	spm := r.sentencePiece(0)
	bos := slices.Index(r.ByteLevel.Tokens, "<|im_start|>")
	llama3 := r.byteLevel("llama-bpe").with(keys{"bos_token_id": uint32(bos)})
	for _, c := range []struct {
		keys       keys
		text, want string
	}{
		{spm, "the</s>the", "<s> the</s> the"},
		{spm, "<s>the", "<s> the"},
		{spm, "", "<s>"},
		{spm.with(keys{"add_bos_token": false}), " the", "  the"},
		{spm.with(keys{"metaspace.prepend_scheme": "first"}), "the</s>the", "<s> the</s>the"},
		{spm.with(keys{"metaspace.prepend_scheme": "always"}), " the</s>the", "<s> the</s> the"},
		{llama3, "the", "<|im_start|>the"},
		{llama3.with(keys{"pre": "qwen2"}), "the", "the"},
	} {
		tok := c.keys.load(t)
		if got := tok.Decode(tok.EncodePrompt(c.text)); got != c.want {
			t.Errorf("the prompt of %q reads %q, want %q", c.text, got, c.want)
		}
	}
}

func TestStopTokens(t *testing.T) {
	named := keys{"eot_token_id": uint32(9), "eos_token_ids": []int32{9, 7, 5000}}
	tok := readReference(t).sentencePiece(0).with(named).load(t)
	if got := tok.StopTokens(); !slices.Equal(got, []int32{2, 7, 9}) {
		t.Errorf("the stop tokens are %v, want </s> and those named", got)
	}
}

func TestKeysAsOtherWritersLeaveThem(t *testing.T) {
	r := readReference(t)
	v := r.ByteLevel
	llama3 := keys{
		"tokens":     append(slices.Clone(v.Tokens), "<|start_header_id|>", "<|eot_id|>"),
		"token_type": append(slices.Clone(v.Types), 3, 3),
	}
	for _, c := range []struct {
		architecture, like string
		keys               keys
	}{
		{"qwen3", "qwen2", r.byteLevel("default")},
		{"qwen35moe", "qwen35", r.byteLevel("").with(keys{"pre": nil})},
		{"llama", "llama-bpe", r.byteLevel("default").with(llama3)},
		{"llama", "gpt-2", r.byteLevel("default")},
		{"llama", "gpt-2", r.byteLevel("trillion")},
		{"llama", "gpt-4o", r.byteLevel("kanana2")},
		{"qwen3", "qwen2", r.byteLevel("kormo").with(keys{"normalizer.nfc": true})},
		{"qwen3", "qwen2", r.byteLevel("qwen2").with(keys{"token_type": append(slices.Clone(v.Types), 5)})},
	} {
		meta := c.keys.metadata()
		meta["general.architecture"] = c.architecture
		tok, err := New(meta)
		if err != nil {
			t.Fatal(err)
		}
		checkEncodes(t, tok, r.Texts, v.Families[c.like].IDs)
	}
}

func TestAnEndingTypedAsNormalStops(t *testing.T) {
	r := readReference(t)
	v := r.ByteLevel
	tok := r.byteLevel("qwen2").with(keys{
		"tokens":     append(slices.Clone(v.Tokens), "<|eot_id|>", "</s>"),
		"token_type": append(slices.Clone(v.Types), 1, 1),
	}).load(t)
	ending := int32(len(v.Tokens))
	if got := tok.Encode("<|eot_id|>"); !slices.Equal(got, []int32{ending}) || !tok.IsStop(ending) {
		t.Errorf("the ending is encoded as %v, and the stop tokens are %v", got, tok.StopTokens())
	}
	if tok.IsStop(ending + 1) {
		t.Error("an HTML tag ends an answer")
	}
}

func TestBadMetadataIsRefusedByName(t *testing.T) {
	r := readReference(t)
	bpe, spm := r.byteLevel("qwen2"), r.sentencePiece(0)
	for want, k := range map[string]keys{
		"has no tokenizer":       {},
		`tokenizer "bert"`:       bpe.with(keys{"model": "bert"}),
		`pre-tokenizer "viking"`: bpe.with(keys{"pre": "viking"}),
		"but 1 token types":      bpe.with(keys{"token_type": []int32{1}}),
		"has no merges":          bpe.with(keys{"merges": nil}),
		`merge 0, "ab"`:          bpe.with(keys{"merges": []string{"ab"}}),
		"eos_token_id is 5000":   bpe.with(keys{"eos_token_id": uint32(5000)}),
		"normalizer.lowercase":   bpe.with(keys{"normalizer.lowercase": true}),
		"suppress_tokens":        bpe.with(keys{"suppress_tokens": []int32{4}}),
		"but 0 scores":           spm.with(keys{"scores": nil}),
		`byte token 0, "x"`: spm.with(keys{
			"tokens": []string{"x"}, "token_type": []int32{6}, "scores": []float32{0},
		}),
	} {
		if _, err := New(k.metadata()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}

func TestConcurrentUse(t *testing.T) {
	r := readReference(t)
	tok := r.byteLevel("qwen35").load(t)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() { checkEncodes(t, tok, r.Texts, r.ByteLevel.Families["qwen35"].IDs) })
	}
	group.Wait()
}

// BenchmarkOneWord encodes text without spaces. If time is linear, the rate is about the same for every size.
func BenchmarkOneWord(b *testing.B) {
	tok := readReference(b).byteLevel("qwen35").load(b)
	for _, size := range []int{1 << 16, 1 << 18, 1 << 20} {
		rng := rand.New(rand.NewPCG(1, 2))
		var text strings.Builder
		for text.Len() < size {
			text.WriteString([]string{"the", "river", "boats", "a", "你好", "Привет"}[rng.IntN(6)])
		}
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			b.SetBytes(int64(text.Len()))
			for b.Loop() {
				tok.Encode(text.String())
			}
		})
	}
}
