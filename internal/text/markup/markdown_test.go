package markup

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/text"
)

// inCodeByReference reports whether a CommonMark parser finds the byte at an offset in code.
func inCodeByReference(t *testing.T, source string, offset int) (found bool) {
	t.Helper()
	holds := func(s text.Segment) bool { return s.Start <= offset && offset < s.Stop }
	document := goldmark.DefaultParser().Parse(text.NewReader([]byte(source)))
	err := ast.Walk(document, func(node ast.Node, _ bool) (ast.WalkStatus, error) {
		switch node := node.(type) {
		case *ast.CodeBlock, *ast.FencedCodeBlock:
			for i := range node.Lines().Len() {
				found = found || holds(node.Lines().At(i))
			}
		case *ast.Text:
			found = found || node.Parent().Kind() == ast.KindCodeSpan && holds(node.Segment)
		}
		return ast.WalkContinue, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func pick(rng *rand.Rand, of ...string) string { return of[rng.IntN(len(of))] }

// drawBlocks returns the lines of some blocks, nested to a depth. An X marks each place that the test looks at.
func drawBlocks(rng *rand.Rand, depth int) (lines []string) {
	for range 1 + rng.IntN(3) {
		kind := rng.IntN(4 + 2*min(depth, 1))
		switch kind {
		case 0:
			lines = append(lines, pick(rng, "X", "a `X` X", "``X ` X`` X", "a \\`X", "```X``` X", "a `X\\` X", "1X"))
			lines = append(lines, pick(rng, "X", "    X", "~~X", "#X", "===", "a `X\nX` X"))
		case 1:
			fence := pick(rng, "```", "````", "~~~", "~~~~~")
			inside := pick(rng, "", "``", "~~", fence+" a", "    "+fence, "> X", "- X")
			lines = append(lines, fence+pick(rng, "", "go", " a b"), "X", inside, "X", fence+pick(rng, "", fence, " "))
		case 2:
			lines = append(lines, pick(rng, "___", "# a", "\na\n")) // so that no list item takes the indent
			lines = append(lines, pick(rng, "    X", "      X", "\t\tX", "    ```"), "    X")
		case 3:
			lines = append(lines, pick(rng, "# X `X`", "___", "###### X"))
		default:
			first := pick(rng, "> ", "- ", "1. ", "*   ", "1)  ", "+ ")
			rest := strings.Repeat(" ", len(first))
			if first == "> " {
				rest = first
			}
			inner := strings.Trim(strings.Join(drawBlocks(rng, depth-1), "\n"), "\n")
			if inner[0] == ' ' || inner[0] == '\t' {
				inner = "# a\n" + inner
			}
			lines = append(lines, first+strings.ReplaceAll(inner, "\n", "\n"+rest))
		}
		if rng.IntN(2) == 0 {
			lines = append(lines, "")
		}
	}
	return lines
}

func TestCodeIsWhatCommonMarkSays(t *testing.T) {
	verdicts := map[bool]int{}
	for seed := range uint64(1000) {
		source := strings.Join(drawBlocks(rand.New(rand.NewPCG(seed, 1)), 3), "\n")
		var m markdown
		for i := range len(source) {
			m.read(source[i])
			if source[i] != 'X' {
				continue
			}
			want := inCodeByReference(t, source, i)
			if got := m.inBlock() || m.inSpan(); got != want {
				t.Fatalf("in code is %v, want %v, at the end of\n%s", got, want, source[:i+1])
			}
			verdicts[want]++
		}
	}
	if min(verdicts[true], verdicts[false]) < 1000 {
		t.Errorf("too few to tell: %v", verdicts)
	}
}
