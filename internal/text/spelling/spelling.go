// Package spelling finds the word that someone meant.
package spelling

import (
	"strings"
	"unicode/utf8"

	"github.com/hbollon/go-edlib"
)

// Nearest returns the candidate that is closest to word, if it is within one to three typing errors, depending on the
// word's length. Swapping two neighbours counts as one error, and case is ignored.
func Nearest(word string, candidates []string) (nearest string, ok bool) {
	word = strings.ToLower(word)
	limit := min(utf8.RuneCountInString(word)/4+1, 3)
	for _, candidate := range candidates {
		if d := edlib.OSADamerauLevenshteinDistance(word, strings.ToLower(candidate)); d <= limit {
			nearest, ok = candidate, true
			limit = d - 1
		}
	}
	return nearest, ok
}
