package hub

import (
	"cmp"
	"regexp"
	"strings"
)

const mainBranch = "main"

// repoName is org/repo[@revision][:quant].
type repoName struct {
	repo, revision, quant string
}

// Each part starts and ends with a word character, so none can be "..".
const namePart = `\w(?:[\w.-]*\w)?`

var repoPattern = regexp.MustCompile(`^(?:(?:https://)?(?:hf|huggingface)\.co/)?` +
	`(` + namePart + `/` + namePart + `)(?:@(` + namePart + `(?:/` + namePart + `)*))?(?::(.+))?$`)

func parseRepoName(s string) (repoName, bool) {
	m := repoPattern.FindStringSubmatch(s)
	// The cache spells "/" as "--". And models/x.gguf is a mistyped path, not a repository.
	if m == nil || strings.Contains(m[1], "--") || m[1] == s && isGGUF(s) {
		return repoName{}, false
	}
	return repoName{repo: m[1], revision: m[2], quant: m[3]}, true
}

// ref is the branch, tag or commit to ask for.
func (n repoName) ref() string { return cmp.Or(n.revision, mainBranch) }

func (n repoName) String() string { return withQuant(join(n.repo, "@", n.revision), n.quant) }

// model describes the model of this name, which is stored at path.
func (n repoName) model(path string) Resolved {
	return Resolved{Path: path, Name: withQuant(n.repo, n.quant), source: n.String()}
}

func withQuant(name, quant string) string { return join(name, ":", quant) }

func join(name, separator, suffix string) string {
	if suffix == "" {
		return name
	}
	return name + separator + suffix
}
