// Package spelling finds the word that someone meant.
package spelling

import "strings"

// Nearest returns the candidate that is a slip or two away from word, if there is one. Case is no difference.
func Nearest(word string, candidates []string) (nearest string, ok bool) {
	typed := []rune(strings.ToLower(word))
	least := min(len(typed)/4+1, 3) + 1
	for _, candidate := range candidates {
		if d := distance(typed, []rune(strings.ToLower(candidate))); d < least {
			nearest, least, ok = candidate, d, true
		}
	}
	return nearest, ok
}

// distance counts insertions, deletions, substitutions and swaps of neighbours.
func distance(a, b []rune) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range a {
		older, old, row = old, row, older
		row[0] = i + 1
		for j := range b {
			row[j+1] = min(old[j], old[j+1], row[j]) + 1
			if a[i] == b[j] {
				row[j+1] = old[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
