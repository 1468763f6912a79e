package hub

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"strata/internal/files/gguf"
)

// Release is a model of the catalogue. Its name keeps its meaning for ever.
type Release struct {
	Name string
	// Bytes is what it takes to download, to three digits.
	Bytes int64
	// TowerBytes is the part of that which is a separate vision tower.
	TowerBytes int64

	// weights are GGUF files or, if no file is named, a checkpoint to import.
	weights pinned
	// draft and tower are files that several releases share. Either may be nil.
	draft, tower *pinned
}

// pinned is one GGUF model of a repository. The commit fixes its contents, and the hub gives their hashes.
type pinned struct {
	repo, commit string
	// first is the name of its file or its first shard, in whichever folder.
	first string
}

const (
	flashNext = "qwen3.8-flash-next"

	istaRepo   = "ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-GGUF"
	istaCommit = "ed59f92082b1e93c0e96d60a8b11aab089b52f09"

	coderRepo   = "ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-Coder-GGUF"
	coderCommit = "bba88856f8c3c0c9e40e45f82d05e228b814ac43"

	unslothRepo      = "unsloth/Qwen3.8-Flash-Next-GGUF"
	unslothCommit    = "38bb39ee97821de2c9009abb7e93950eec396e66"
	unslothV31Commit = "d96201194f103c906994f283f504209dc8d2a10c"

	qwen36Repo   = "unsloth/Qwen3.6-35B-A3B-MTP-GGUF"
	qwen36Commit = "5bc3e238d916f48a861bac2f8a1990a0e9b7e98d"

	draftBytes = 2.79e9
	towerBytes = 0.9e9
)

var (
	flashNextDraft = pinned{unslothRepo, unslothCommit, "mtp-Qwen3.8-Flash-Next-shared-Q8_0.gguf"}
	// Unsloth's mmproj-BF16.gguf has the same tensors.
	flashNextTower = pinned{istaRepo, istaCommit, "mmproj-Qwen3.8-Flash-Next-BF16.gguf"}
	qwen36Tower    = pinned{qwen36Repo, qwen36Commit, "mmproj-F16.gguf"}
)

var catalogue = []Release{
	ista("Q2_0", 66.4e9),
	ista("IQ2_XS", 68.0e9),
	ista("IQ3_XXS", 75.8e9),
	ista("IQ3_S", 83.6e9),
	withDraft(flashNext+"-coder", pinned{coderRepo, coderCommit, istaFile("IQ1_M")}, 58.4e9),
	unsloth("UD-IQ1_M", "", unslothV31Commit, 3, 68.0e9),
	unsloth("UD-Q2_0", "", unslothV31Commit, 3, 70.5e9),
	unsloth("UD-IQ2_XS", "", unslothV31Commit, 3, 75.8e9),
	unsloth("UD-Q2_K_XL", "", unslothV31Commit, 4, 79.6e9),
	unsloth("UD-IQ3_XXS", "", unslothV31Commit, 4, 83.6e9),
	unsloth("UD-Q3_K_XL", "", unslothV31Commit, 4, 89.5e9),
	unsloth("UD-IQ4_XS", "", unslothCommit, 3, 93.7e9),
	unsloth("UD-IQ4_XS", "-v3.1", unslothV31Commit, 4, 93.7e9),
	unsloth("UD-Q4_K_XL", "", unslothCommit, 4, 111.3e9),
	unsloth("UD-Q4_K_XL", "-v3.1", unslothV31Commit, 4, 111.3e9),
	unsloth("UD-Q5_K_XL", "", unslothCommit, 6, 158.3e9),
	unsloth("UD-Q6_K_XL", "", unslothCommit, 6, 169.2e9),
	unsloth("Q8_0", "", unslothCommit, 6, 188.2e9),
	qwen36("UD-Q4_K_XL", 22.9e9),
	qwen36("UD-Q6_K_XL", 32.6e9),
	qwen36("Q8_0", 37.8e9),
	checkpoint("qwen3.5-0.8b", starters[0], 1.75e9),
	checkpoint("qwen3-0.6b", starters[1], 1.5e9),
	checkpoint("smollm2-135m", starters[2], 0.27e9),
}

// shortNames stand for a family's usual release.
var shortNames = map[string]string{flashNext: flashNext + ":iq2_xs", "qwen3.6-35b-a3b": "qwen3.6-35b-a3b:ud-q4_k_xl"}

func withDraft(name string, weights pinned, bytes int64) Release {
	return Release{
		Name: strings.ToLower(name), Bytes: bytes + draftBytes + towerBytes, TowerBytes: towerBytes,
		weights: weights, draft: &flashNextDraft, tower: &flashNextTower,
	}
}

func istaFile(quant string) string {
	return "Qwen3.8-Flash-Next-GSQ-RCO-" + quant + "-00001-of-00002.gguf"
}

func ista(quant string, bytes int64) Release {
	return withDraft(withQuant(flashNext, quant), pinned{istaRepo, istaCommit, istaFile(quant)}, bytes)
}

func unsloth(quant, edition, commit string, shards int, bytes int64) Release {
	first := fmt.Sprintf("Qwen3.8-Flash-Next-%s-00001-of-%05d.gguf", quant, shards)
	return withDraft(withQuant(flashNext, quant+edition), pinned{unslothRepo, commit, first}, bytes)
}

// qwen36 has its draft layer inside.
func qwen36(quant string, bytes int64) Release {
	return Release{
		Name: strings.ToLower("qwen3.6-35b-a3b:" + quant), Bytes: bytes + towerBytes, TowerBytes: towerBytes,
		weights: pinned{qwen36Repo, qwen36Commit, "Qwen3.6-35B-A3B-" + quant + ".gguf"}, tower: &qwen36Tower,
	}
}

func checkpoint(name string, source repoName, bytes int64) Release {
	return Release{Name: name, Bytes: bytes, weights: pinned{repo: source.repo}}
}

// Catalogue lists the models that have a name of their own.
func Catalogue() []Release { return slices.Clone(catalogue) }

// Find returns the release with a name, in either case. Upstream Strata's hyphen may stand for the colon.
func Find(name string) (Release, bool) {
	name = strings.ToLower(name)
	for _, r := range catalogue {
		if r.Name == name || r.Name == shortNames[name] || strings.Replace(r.Name, ":", "-", 1) == name {
			return r, true
		}
	}
	return Release{}, false
}

// asCheckpoint returns the name under which the release is imported, if it is.
func (r Release) asCheckpoint() (repoName, bool) {
	return repoName{repo: r.weights.repo, quant: importQuant}, r.weights.first == ""
}

// companions lists the files that the release shares with others.
func (r Release) companions() (parts []pinned) {
	for _, p := range []*pinned{r.draft, r.tower} {
		if p != nil {
			parts = append(parts, *p)
		}
	}
	return parts
}

// names lists the model's files, without their folder.
func (p pinned) names() []string {
	shard, ok := gguf.ParseShard(p.first)
	if !ok {
		return []string{p.first}
	}
	names := make([]string, shard.Count)
	for i := range names {
		names[i] = shard.Path(i + 1)
	}
	return names
}

// pick returns those of the model's files that are among files, in order, and whether that is all of them.
func (p pinned) pick(files []file) (picked []file, all bool) {
	names := p.names()
	for _, name := range names {
		i := slices.IndexFunc(files, func(f file) bool {
			return path.Base(f.path) == name && (picked == nil || path.Dir(f.path) == path.Dir(picked[0].path))
		})
		if i >= 0 {
			picked = append(picked, files[i])
		}
	}
	return picked, len(picked) == len(names)
}
