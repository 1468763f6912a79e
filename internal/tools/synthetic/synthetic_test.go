package synthetic

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"strata/internal/contract"
	"strata/internal/files/gguf"
	"strata/internal/files/quant"
	"strata/internal/files/storage"
	"strata/internal/front/chat"
	"strata/internal/hub"
)

func mustNew(t *testing.T, name string, o Options) *Model {
	t.Helper()
	m, err := New(name, o)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// open reads the header of a model's shards.
func open(t *testing.T, m *Model) *gguf.Files {
	t.Helper()
	s, fsys := m.Apply(contract.Settings{})
	files, err := gguf.Open(fsys, s.Model)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { files.Close() })
	return files
}

// publishedExpertBytes are upstream Strata's figures, from the headers of the real files.
var publishedExpertBytes = map[string]map[quant.Type]int64{
	"q2_0": {quant.Q2_0: 33973862400},
	"iq2_xs": {
		quant.IQ1_M: 1101004800, quant.IQ2_S: 18271436800, quant.IQ2_XXS: 4757913600, quant.Q2_0: 11324620800,
	},
	"iq3_xxs": {
		quant.IQ2_S: 5373952000, quant.IQ2_XS: 4849664000, quant.IQ2_XXS: 3892838400, quant.IQ3_S: 9371648000,
		quant.IQ3_XXS: 3853516800, quant.IQ4_NL: 8493465600, quant.Q2_0: 7077888000,
	},
	"coder": {
		quant.IQ2_S: 5373952000, quant.IQ3_S: 3604480000, quant.IQ3_XXS: 5459148800, quant.IQ4_NL: 9201254400,
		quant.IQ4_XS: 445644800, quant.Q2_0: 1061683200,
	},
	"ud-iq4_xs": {quant.IQ3_S: 33882112000, quant.IQ4_NL: 20289945600, quant.IQ4_XS: 891289600, quant.Q8_0: 4456448000},

	"ud-q4_k_xl": {quant.Q4_K: 44354764800, quant.Q5_1: 27053260800, quant.Q5_K: 1153433600, quant.Q8_0: 4456448000},
}

func expertBytes(m *Model) map[quant.Type]int64 {
	sizes := map[quant.Type]int64{}
	for _, t := range m.shards[0].tensors {
		if strings.HasSuffix(t.name, "_exps.weight") {
			sizes[t.typ] += t.size()
		}
	}
	return sizes
}

func TestEveryReleaseHasItsPublishedSize(t *testing.T) {
	if testing.Short() {
		t.Skip("long arithmetic on one goroutine")
	}
	for _, release := range hub.Catalogue() {
		if !strings.HasPrefix(release.Name, family) {
			continue
		}
		m := mustNew(t, release.Name, Options{})
		if want := release.Bytes - release.TowerBytes; math.Abs(float64(m.Bytes())/float64(want)-1) > 0.002 {
			t.Errorf("%s takes %d bytes, and the real one %d", release.Name, m.Bytes(), want)
		}
		if want, ok := publishedExpertBytes[shortName(release.Name)]; ok && !maps.Equal(expertBytes(m), want) {
			t.Errorf("%s has experts of %v, and the real one %v", release.Name, expertBytes(m), want)
		}
	}
}

func TestTheFilesAreLaidOutLikeThePublishedOnes(t *testing.T) {
	m := mustNew(t, "coder", Options{})
	files := open(t, m)
	sizes, _ := files.Meta.Uint64s("qwen4exp.ple.head_vocab_sizes")
	if len(files.Tensors) != 1224 || sizes[0] != 20000003 || sizes[15] != 20000171 {
		t.Errorf("%d tensors, and heads of %v rows", len(files.Tensors), sizes)
	}
	if got := m.shards[1].Size(); got != 28800138432 {
		t.Errorf("the table's shard takes %d bytes", got)
	}
	// The draft layer has 512 experts even here.
	if got := m.draft.Size(); math.Abs(float64(got)/2786568256-1) > 0.002 {
		t.Errorf("the draft layer takes %d bytes", got)
	}
}

func TestFewerLayersAndASmallerTable(t *testing.T) {
	for tableBytes, want := range map[int64]float64{0: 2.4e9, 100e6: 100e6, 1e15: 28.8e9} {
		m := mustNew(t, "IQ2_XS", Options{Layers: 4, TableBytes: tableBytes})
		if got := m.shards[1].Size(); math.Abs(float64(got)/want-1) > 0.01 {
			t.Errorf("asked for a table of %d bytes, and got %d", tableBytes, got)
		}
		files := open(t, m)
		if files.Tensor("output.weight").Rows() != 20736 || files.Tensor("blk.4.ffn_gate_inp.weight") != nil {
			t.Error("this is not a twelfth of the model")
		}
		if got := expertBytes(m); len(got) != len(publishedExpertBytes["iq2_xs"]) {
			t.Errorf("a type is missing from %v", got)
		}
	}
}

func TestNames(t *testing.T) {
	for name, want := range map[string]string{
		"iq3_s":                      family + ":iq3_s",
		"UD-IQ4_XS-v3.1":             family + ":ud-iq4_xs-v3.1",
		"Coder":                      family + "-coder",
		"qwen3.8-flash-next":         family + ":iq2_xs",
		"qwen3.8-flash-next-q2_0":    family + ":q2_0",
		"qwen3.8-flash-next:ud-q2_0": family + ":ud-q2_0",
	} {
		if got, _, err := findRecipe(name); got != want || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	for name, want := range map[string]string{
		"":                     `has no release ""`,
		"iq9":                  `has no release "iq9"; a synthetic model can be any of q2_0, iq2_xs, `,
		"qwen3.6-35b-a3b:q8_0": "qwen3.6-35b-a3b:q8_0 is not a release of Qwen3.8-Flash-Next",
		"smollm2-135m":         "smollm2-135m is not a release of Qwen3.8-Flash-Next",
	} {
		if _, err := New(name, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", name, err)
		}
	}
	if _, err := New("q2_0", Options{Layers: 3}); err == nil {
		t.Error("a model without an attention layer was made")
	}
}

func TestWeightsHaveTheWantedSizeAndEachBlockAMeanNearZero(t *testing.T) {
	types := map[quant.Type]bool{}
	for name := range recipes {
		for _, tensor := range flashNextTrunk(recipes[name], narrow).tensors {
			types[tensor.typ] = true
		}
	}
	const n, rms = 64 << 10, 0.01
	for typ := range types {
		values := make([]float32, n)
		typ.Decode(values, randomWeights(rand.New(rand.NewPCG(1, 2)), typ, n, rms))
		// The sum of 256 independent values is 16 times the size of one.
		var squares, squaredSums float64
		for block := range slices.Chunk(values, 256) {
			var sum float64
			for _, value := range block {
				sum += float64(value)
				squares += float64(value * value)
			}
			squaredSums += sum * sum
		}
		size, sums := math.Sqrt(squares/n)/rms, math.Sqrt(squaredSums/(n/256))/rms
		if !(math.Abs(size-1) < 0.02 && sums < 1.35*16) {
			t.Errorf("%v: values are %.3f of the wanted size, and sums %.1f", typ, size, sums)
		}
	}
}

func TestAFileIsWhatTheGGUFWriterMakesOfItsTensors(t *testing.T) {
	b := newBuilder("odd", recipe{}, narrow)
	b.constant("padded", 3, 5)
	b.matrix("pieces", quant.Q6_K, 1, 256, 11)
	b.tensors = append(b.tensors, routerTensor("router", quant.BF16, 50, 70, 2))
	var sources []gguf.Source
	for _, tensor := range b.tensors {
		data := make([]byte, tensor.size())
		tensor.read(data, 0)
		write := func(w io.Writer) error {
			_, err := w.Write(data)
			return err
		}
		sources = append(sources, gguf.Source{Name: tensor.name, Type: tensor.typ, Shape: tensor.dims, Write: write})
	}
	var want bytes.Buffer
	f, err := newFile("f", b.meta, b.tensors)
	if err := errors.Join(err, gguf.Write(&want, b.meta, sources)); err != nil {
		t.Fatal(err)
	}
	// This reads in small pieces, and at every offset.
	if err := iotest.TestReader(io.NewSectionReader(f, 0, f.Size()), want.Bytes()); err != nil {
		t.Errorf("%.200v", err)
	}
	if n, err := f.ReadAt(make([]byte, 10), f.Size()-3); n != 3 || !errors.Is(err, io.EOF) {
		t.Errorf("a read past the end gave %d, %v", n, err)
	}
}

func TestWrittenFilesHaveTheSameBytesAndCanChat(t *testing.T) {
	m, dir := scaledDown(t, "coder", narrow), filepath.Join(t.TempDir(), "new")
	var done int64
	paths, err := m.Write(t.Context(), dir, func(bytes int64) { done = bytes })
	if err != nil || len(paths) != 3 || done != m.Bytes() {
		t.Fatalf("wrote %d bytes to %v: %v", done, paths, err)
	}
	for i, f := range m.files() {
		got, _ := os.ReadFile(paths[i])
		if want, _ := io.ReadAll(io.NewSectionReader(f, 0, f.Size())); !bytes.Equal(got, want) {
			t.Errorf("%s differs", paths[i])
		}
	}

	files, err := gguf.Open(storage.FS{}, paths[0])
	if err != nil {
		t.Fatal(err)
	}
	defer files.Close()
	text, err := chat.New(files.Meta, slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	prompt, err := text.Prompt(chat.Conversation{Messages: []chat.Message{{Role: chat.RoleUser, Content: "Ça va?"}}})
	if err != nil {
		t.Fatal(err)
	}
	const want = "<|im_start|>user\nÇa va?<|im_end|>\n<|im_start|>assistant\n<think>\n"
	if got := text.Tokenizer.Decode(prompt.Tokens); got != want {
		t.Errorf("got %q", got)
	}
	if !text.HasPictureTokens() {
		t.Error("the model can't be served with a vision tower")
	}

	prompt, err = text.Prompt(chat.Conversation{
		Tools: []chat.Tool{{Name: "read", Description: "Reads a file", Parameters: []byte(`{"type":"object"}`)}},
		Messages: []chat.Message{
			{Role: chat.RoleUser, Content: "Go"},
			{Role: chat.RoleAssistant, ToolCalls: []chat.ToolCall{{ID: "1", Name: "read"}}},
			{Role: chat.RoleTool, ToolCallID: "1", Content: "The result"},
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"Reads a file", `<tool_call>{"name": "read"`, "tool\nThe result"} {
		if got := text.Tokenizer.Decode(prompt.Tokens); !strings.Contains(got, want) {
			t.Errorf("%q is not in %q", want, got)
		}
	}
}

func TestAWriteThatCannotFinishLeavesNothing(t *testing.T) {
	m, dir := scaledDown(t, "coder", narrow), t.TempDir()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	if _, err := m.Write(ctx, dir, func(int64) { interrupt() }); !errors.Is(err, context.Canceled) {
		t.Errorf("after an interrupt: %v", err)
	}
	m.draft.offsets[len(m.draft.tensors)] = 1 << 60
	if _, err := m.Write(ctx, dir, nil); err == nil || !strings.Contains(err.Error(), " free; --layers") {
		t.Errorf("without room: %v", err)
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}
