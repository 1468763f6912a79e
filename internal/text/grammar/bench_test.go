package grammar_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"strata/internal/files/gguf"
	"strata/internal/files/storage"
	"strata/internal/text/grammar"
	"strata/internal/text/markup"
	"strata/internal/text/tokenizer"
)

var vocabularyFile = flag.String("vocabulary", "",
	"a GGUF file whose vocabulary the benchmarks use, in place of a generated one")

const vocabularySize = 248_320

// generatePieces imitates the make-up of Qwen's vocabulary: mostly words, in several scripts, with some thousands of
// runs of punctuation and white space, and of broken characters. The words of the text are among them.
func generatePieces(text string) []string {
	rng := rand.New(rand.NewPCG(1, 1))
	pieces := map[string]bool{}
	fill := func(count int, piece func() string) {
		for goal := min(len(pieces)+count, vocabularySize-256-7); len(pieces) < goal; {
			if p := piece(); len(p) > 1 {
				pieces[p] = true
			}
		}
	}
	run := func(alphabet []rune, longest int) string {
		letters := make([]rune, 1+rng.IntN(longest))
		for i := range letters {
			letters[i] = alphabet[int(float64(len(alphabet))*rng.Float64()*rng.Float64())]
		}
		return string(letters)
	}
	script := func(first rune, size int) (letters []rune) {
		for i := range rune(size) {
			letters = append(letters, first+i)
		}
		return letters
	}
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r|0x20 < 'a' || r|0x20 > 'z' }) {
		pieces[" "+word] = true
		if len(word) > 1 {
			pieces[word] = true
		}
	}
	for length := 2; length <= 128; length++ {
		pieces[strings.Repeat(" ", length)] = true
	}
	latin, punctuation := []rune("etaoinsrlcdumhpgfbyvwkxzjqSCTPAM"), []rune(`)(".;,'}{=:>-/*[]<\_$#`)
	han, cyrillic, thai := script(0x4e00, 6000), script('а', 32), script(0xe01, 46)
	fill(8000, func() string { return pick(rng, "", " ") + run(punctuation, 4) + pick(rng, "", "", "\n", "\n\n") })
	fill(1500, func() string { return pick(rng, "\t", "<", `"`, `\`, ">") + run(latin, 7) })
	fill(1200, func() string { p := run(han, 2); return p[:len(p)-1] })
	fill(55000, func() string { return run(han, 4) })
	fill(35000, func() string { return pick(rng, "", " ") + run(pick(rng, cyrillic, thai), 7) })
	fill(vocabularySize, func() string { return pick(rng, "", "", " ", " ", " ", ".", "_") + run(latin, 9) })
	return slices.Sorted(maps.Keys(pieces))
}

// sourceCode is the text that the benchmarks write.
var sourceCode = sync.OnceValue(func() string {
	text, err := os.ReadFile("vocabulary.go")
	if err != nil {
		panic(err)
	}
	return string(text)
})

var largeVocabulary = sync.OnceValues(func() (*tokenizer.Tokenizer, error) {
	if *vocabularyFile == "" {
		return tokenizer.New(byteLevelVocabulary(generatePieces(sourceCode())))
	}
	file, err := gguf.OpenFile(storage.FS{}, *vocabularyFile)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	file.Meta["tokenizer.ggml.pre"] = "qwen35" // only the pieces matter here
	return tokenizer.New(file.Meta)
})

func loadVocabulary(b *testing.B) *tokenizer.Tokenizer {
	b.Helper()
	tok, err := largeVocabulary()
	if err != nil {
		b.Fatal(err)
	}
	return tok
}

// longestFirst cuts text into tokens without merges, which a generated vocabulary lacks.
func longestFirst(tok *tokenizer.Tokenizer, text string) (answer []int32) {
	ids := make(map[string]int32, tok.Size())
	for id := range int32(tok.Size()) {
		ids[tok.Piece(id)] = id
	}
	for text != "" {
		for length := min(len(text), 32); ; length-- {
			if id, ok := ids[text[:length]]; ok {
				answer = append(answer, id)
				text = text[length:]
				break
			}
		}
	}
	return answer
}

func hundredTools() (tools []grammar.Tool) {
	for i := range 100 {
		tools = append(tools, grammar.Tool{Name: fmt.Sprint("tool_", i), Schema: fmt.Appendf(nil, `{
			"type": "object", "description": "%d %s", "required": ["path"], "properties": {
			"path": {"type": "string"}, "content": {"type": "string"}, "summary": {"type": "string", "maxLength": 400},
			"slug": {"type": "string", "pattern": "^[a-zA-Z0-9_-]+$", "maxLength": 64},
			"due": {"type": "string", "format": "date-time"}, "all": {"type": "boolean"},
			"limit": {"type": "integer", "exclusiveMinimum": 0, "maximum": 9007199254740991},
			"todos": {"type": "array", "maxItems": 9, "items": {"type": "object", "additionalProperties": false,
				"properties": {"text": {"type": "string"}, "status": {"enum": ["pending", "completed"]}}}}}}`,
			i, strings.Repeat("What the tool does. ", 100))})
	}
	return tools
}

// timeMasks reports the mean and the worst time that a token takes, from the start of a request on.
func timeMasks(b *testing.B, compiler *grammar.Compiler, spec grammar.Spec, answer []int32, size int) {
	logits := make([]float32, max(size, vocabularySize))
	best := slices.Repeat([]time.Duration{time.Hour}, len(answer)) // over the rounds, to leave out the machine's noise
	var total time.Duration
	for b.Loop() {
		m, err := compiler.Start(&spec)
		if err != nil {
			b.Fatal(err)
		}
		for i, id := range answer {
			began := time.Now()
			m.Mask(logits)
			if err := m.Accept(id); err != nil {
				b.Fatal(err)
			}
			took := time.Since(began)
			total += took
			best[i] = min(best[i], took)
		}
	}
	b.ReportMetric(total.Seconds()*1e3/float64(b.N*len(answer)), "ms/token")
	var undisturbed time.Duration
	for _, took := range best {
		undisturbed += took
	}
	b.ReportMetric(undisturbed.Seconds()*1e3/float64(len(answer)), "best-ms/token")
	b.ReportMetric(slices.Max(best).Seconds()*1e3, "worst-ms")
}

func BenchmarkMask(b *testing.B) {
	tok, code := loadVocabulary(b), sourceCode()
	compiler, tools := grammar.NewCompiler(tok), hundredTools()
	todo := object{"text": "Index the tokens by their length", "status": "pending"}
	for _, c := range []struct {
		name      string
		arguments object
	}{
		{"file", object{"path": "internal/text/grammar/vocabulary.go", "content": code}},
		{"short", object{"path": "README.md", "limit": 200, "all": true}},
		{"nested", object{"path": "a", "todos": []any{todo, todo, todo}, "due": "2026-03-01T12:00:00Z"}},
		{"maxLength", object{"path": "a", "summary": code[:400]}},
		{"pattern", object{"path": "a", "slug": "index-the-tokens-by-their-length"}},
	} {
		for _, format := range []markup.Form{markup.XML, markup.JSON} {
			b.Run(c.name+"/"+formatNames[format], func(b *testing.B) {
				text := writeCall(rand.New(rand.NewPCG(1, 1)), format, "tool_42", c.arguments)
				timeMasks(b, compiler, grammar.Spec{Tools: tools, Format: format}, longestFirst(tok, text), tok.Size())
			})
		}
	}
	b.Run("reasoning", func(b *testing.B) {
		spec := grammar.Spec{Tools: tools, Reasoning: grammar.Reasoning{Start: grammar.ReasoningOpen, Budget: 1 << 20}}
		timeMasks(b, compiler, spec, longestFirst(tok, code), tok.Size())
	})
}

// BenchmarkReady is a request with 100 tools that were never seen, up to the first mask inside a call.
func BenchmarkReady(b *testing.B) {
	tok := loadVocabulary(b)
	compiler, logits := grammar.NewCompiler(tok), make([]float32, tok.Size())
	head, spec := longestFirst(tok, "<tool_call>\n<function=tool_42>\n"), grammar.Spec{Tools: hundredTools()}
	if _, err := compiler.Start(&spec); err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		spec.Tools[42].Schema = append(spec.Tools[42].Schema, ' ') // so that it is not in the cache
		m, _ := compiler.Start(&spec)
		for _, id := range head {
			m.Mask(logits)
			if m.Accept(id) != nil {
				b.Fatal("the call is refused")
			}
		}
		m.Mask(logits)
	}
}

// BenchmarkIndex is what a model's loading adds, once, in the background.
func BenchmarkIndex(b *testing.B) {
	tok := loadVocabulary(b)
	for b.Loop() {
		if _, err := grammar.NewCompiler(tok).Start(&grammar.Spec{}); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkHostile reports the worst step, compilation included, of the first 30 tokens of a random call.
func BenchmarkHostile(b *testing.B) {
	tok, schemas := loadVocabulary(b), hostileSchemas()
	compiler, logits := grammar.NewCompiler(tok), make([]float32, tok.Size())
	for _, name := range slices.Sorted(maps.Keys(schemas)) {
		b.Run(name, func(b *testing.B) {
			spec, least := forced([]byte(schemas[name])), time.Hour
			for b.Loop() {
				spec.Tools[0].Schema = append(spec.Tools[0].Schema, ' ')
				m, err := compiler.Start(&spec)
				if err != nil {
					b.Fatal(err)
				}
				var worst time.Duration
				rng := rand.New(rand.NewPCG(1, 1))
				for range 30 {
					for id := range logits {
						logits[id] = rng.Float32()
					}
					began := time.Now()
					m.Mask(logits)
					worst = max(worst, time.Since(began))
					if err := m.Accept(int32(slices.Index(logits, slices.Max(logits)))); err != nil {
						b.Fatal(err)
					}
				}
				least = min(least, worst)
			}
			b.ReportMetric(least.Seconds()*1e3, "worst-ms")
		})
	}
}
