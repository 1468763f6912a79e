package hub

import (
	"os"
	"regexp"
)

var (
	// nameLike is one word with a mark that models' names have and a language's words lack.
	nameLike = regexp.MustCompile(`^[\w.@-]*(?:[0-9/\\:_][\w./\\:@+-]*|-\w+-[\w.-]*)$`)
	pathLike = regexp.MustCompile(`^(?:[.~]*[/\\]|[A-Za-z]:[/\\])`)
)

// MayBeModel reports whether text names a model, or was probably meant to.
func MayBeModel(text string) bool {
	_, missing := os.Stat(text)
	_, listed := Find(text)
	return missing == nil || listed || isGGUF(text) || nameLike.MatchString(text) || pathLike.MatchString(text) ||
		suggestName(text) != ""
}
