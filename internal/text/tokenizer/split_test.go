package tokenizer

import (
	"slices"
	"strings"
	"testing"

	"github.com/dlclark/regexp2/v2"
	"golang.org/x/text/unicode/norm"
	"pgregory.net/rapid"
)

// mixedText has a character of every class that a pattern tells apart, and the letters of contractions.
var mixedText = rapid.StringOfN(rapid.RuneFrom([]rune(
	"   '''\n\r\t\u00a0\u0085\u3000\x1fstrevmldSTRELAéǅʰ你한नЖ"+
		"\u0301\u0323\u094d\u1161\u11ab\u1112\u212b123٣½Ⅳ.,/$_。🙂\u200d",
)), 0, 40, -1)

func splitByRegexp(t *rapid.T, patterns []*regexp2.Regexp, text string) (words []string) {
	if text == "" {
		return nil
	}
	if len(patterns) == 0 {
		return []string{text}
	}
	match, err := patterns[0].FindStringMatch(text)
	if err != nil {
		t.Fatal(err)
	}
	if match == nil {
		return splitByRegexp(t, patterns[1:], text)
	}
	before := string([]rune(text)[:match.RuneIndex])
	words = append(splitByRegexp(t, patterns[1:], before), splitByRegexp(t, patterns[1:], match.String())...)
	return append(words, splitByRegexp(t, patterns, text[len(before)+len(match.String()):])...)
}

func TestSplittersMatchTheirRegularExpressions(t *testing.T) {
	for pre, reference := range readReference(t).ByteLevel.Families {
		var patterns []*regexp2.Regexp
		for _, source := range reference.Patterns {
			patterns = append(patterns, regexp2.MustCompile(source))
		}
		family, _ := familyNamed(pre)
		t.Run(pre, rapid.MakeCheck(func(t *rapid.T) {
			for _, text := range rapid.SliceOfN(mixedText, 20, 20).Draw(t, "texts") {
				var got []string
				split(family.patterns, text, func(word string) { got = append(got, word) })
				if want := splitByRegexp(t, patterns, text); !slices.Equal(got, want) {
					t.Fatalf("%+q\n got %+q\nwant %+q", text, got, want)
				}
			}
		}))
	}
}

func TestNFC(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(mixedText, 5, 5).Draw(t, "texts"), "\xff")
		if got, want := toNFC(text), norm.NFC.String(text); got != want {
			t.Fatalf("toNFC(%+q) = %+q, want %+q", text, got, want)
		}
	})
}

// Random rules need not be in the order that training gives, so a merge may make a pair of a lower rank.
func TestLongWordsMergeLikeShortOnes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const tokens = 6
		table := mergeTable{}
		for i := range int32(tokens * tokens) {
			if rank := rapid.Uint32Range(0, 30).Draw(t, "rank"); rank < 20 {
				table[pair(i/tokens, i%tokens)] = merge{rank: rank, result: int32(rank % tokens)}
			}
		}
		word := rapid.SliceOfN(rapid.Int32Range(0, tokens-1), shortWord+1, 200).Draw(t, "word")

		want := slices.Clone(word)
		for {
			at, best := -1, merge{rank: noRank}
			for i := range len(want) - 1 {
				if rule := table.rule(want[i], want[i+1]); rule.rank < best.rank {
					at, best = i, rule
				}
			}
			if at < 0 {
				break
			}
			want = slices.Replace(want, at, at+2, best.result)
		}
		if got := new(merger).merge(table, word, 0); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
