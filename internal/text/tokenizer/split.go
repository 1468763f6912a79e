package tokenizer

import (
	"strings"
	"unicode/utf8"
)

// The models' own tokenizers cut text with regular expressions that need look-ahead, which Go's regexp lacks. These
// are the same expressions as code. None looks at a character more than a few times, so splitting takes linear time.

// pattern returns the length of its match at the start of text, or 0 if there is none. text is never empty.
type pattern func(text string) int

// split cuts text at both ends of each match of the first pattern, and passes all the pieces on to the others.
func split(patterns []pattern, text string, yield func(word string)) {
	if len(patterns) == 0 {
		yield(text)
		return
	}
	done := 0
	for i := 0; i < len(text); {
		length := patterns[0](text[i:])
		if length == 0 {
			_, size := utf8.DecodeRuneInString(text[i:])
			i += size
			continue
		}
		if done < i {
			split(patterns[1:], text[done:i], yield)
		}
		split(patterns[1:], text[i:i+length], yield)
		i += length
		done = i
	}
	if done < len(text) {
		split(patterns[1:], text[done:], yield)
	}
}

// runOf is [set]{1,limit}.
func runOf(set class, limit int) pattern {
	return func(text string) int { return skipAtMost(text, 0, set, limit) }
}

// spacedRunOf is \s?[set]+.
func spacedRunOf(set class) pattern {
	return func(text string) int { return runAfter(text, skipAtMost(text, 0, space, 1), set) }
}

// runAfter returns the end of the run from set at start, or 0 if there is none.
func runAfter(text string, start int, set class) int {
	if end := skip(text, start, set); end > start {
		return end
	}
	return 0
}

// matchEastAsian is [\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+.
func matchEastAsian(text string) int {
	return len(text) - len(strings.TrimLeftFunc(text, func(r rune) bool {
		return r >= 0x800 && r <= 0x9fa5 || r >= 0xac00 && r <= 0xd7ff
	}))
}

// matchGPT2 is 's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+.
func matchGPT2(text string) int {
	if length := contraction(text, false); length > 0 {
		return length
	}
	start := leadingSpace(text)
	for _, set := range [...]class{letter, number, ^(space | letter | number)} {
		if end := runAfter(text, start, set); end > 0 {
			return end
		}
	}
	return spaces(text, skip(text, 0, space))
}

// wordRules are the choices within the pattern that GPT-4 brought in, which is, for Llama 3:
//
//	(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}
//	| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+
type wordRules struct {
	word     class  // what words are made of, and runs of symbols are not
	byCase   bool   // a word ends where lower case turns to upper, and contractions do not stand alone
	suffixes bool   // such a word takes a contraction with it
	digits   int    // the most in one piece
	trailers string // the characters that join the symbols before them
}

func (w wordRules) match(text string) int {
	if end := w.matchWord(text); end > 0 {
		return end
	}
	if end := skipAtMost(text, 0, number, w.digits); end > 0 {
		return end
	}
	if end := runAfter(text, leadingSpace(text), ^(space | w.word | number)); end > 0 {
		return len(text) - len(strings.TrimLeft(text[end:], w.trailers))
	}
	end := skip(text, 0, space)
	if last := strings.LastIndexAny(text[:end], "\r\n"); last >= 0 {
		return last + 1
	}
	return spaces(text, end)
}

func (w wordRules) matchWord(text string) int {
	lead := skipAtMost(text, 0, ^(newline | letter | number), 1)
	if !w.byCase {
		if length := contraction(text, true); length > 0 {
			return length
		}
		if end := runAfter(text, lead, w.word); end > 0 {
			return end
		}
		return skip(text, 0, w.word) // the lead may be a mark, and a word by itself
	}

	end := lowerWord(text, lead)
	if end == 0 && lead > 0 {
		end = lowerWord(text, 0)
	}
	if end == 0 {
		end = runAfter(text, lead, upper)
	}
	if end > 0 && w.suffixes {
		end += contraction(text[end:], true)
	}
	return end
}

// lowerWord returns the end of [\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+ at i, or 0.
func lowerWord(text string, i int) (end int) {
	for {
		c, size := classAt(text, i)
		switch {
		case c == lower:
			return skip(text, i, lower|caseless|mark)
		case c&(caseless|mark) != 0:
			end = i + size
		case c != upper:
			return end
		}
		i += size
	}
}

// contraction returns the length of 's|'t|'re|'ve|'m|'ll|'d at the start of text, or 0.
func contraction(text string, anyCase bool) int {
	rest, ok := strings.CutPrefix(text, "'")
	if !ok {
		return 0
	}
	for _, suffix := range [...]string{"s", "t", "re", "ve", "m", "ll", "d"} {
		if n := len(suffix); n <= len(rest) && (rest[:n] == suffix || anyCase && strings.EqualFold(rest[:n], suffix)) {
			return 1 + n
		}
	}
	if anyCase && strings.HasPrefix(rest, "ſ") { // the long s folds to s
		return len("'ſ")
	}
	return 0
}

// leadingSpace is " ?".
func leadingSpace(text string) int {
	if text[0] == ' ' {
		return 1
	}
	return 0
}

// spaces is \s+(?!\S)|\s+, given where the white space ends: its last character is left to the word that follows.
func spaces(text string, end int) int {
	if _, size := utf8.DecodeLastRuneInString(text[:end]); end < len(text) && end > size {
		return end - size
	}
	return end
}
