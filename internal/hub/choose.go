package hub

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"strata/internal/files/gguf"
	"strata/internal/text/units"
)

// file is a file of a repository or a folder.
type file struct {
	// path is relative, with forward slashes.
	path string
	size int64
	// id is the SHA-256 of a large file or the git blob SHA-1 of a small one. Only the hub gives it.
	id string
}

func totalSize(files []file) (size int64) {
	for _, f := range files {
		size += f.size
	}
	return size
}

// variant is one GGUF file, or one set of shards, among the files of a repository or a folder.
type variant struct {
	stem string // its path without the shard's number and the extension
	// quant is the quantisation in its name, in capitals, if there is one.
	quant string
	// label selects this variant and no other: its quant if that will do, and otherwise its stem.
	label  string
	files  []file
	shards int
	// header is what its header says, if that has been read.
	header gguf.Summary
	// companion is set if it goes with a model and is not one.
	companion bool
}

func (v variant) complete() bool { return len(v.files) == v.shards }

var (
	quantPattern = regexp.MustCompile(
		`(?i)(?:^|[-_./ ])((?:UD-)?(?:[IT]?Q\d|(?:MX|NV)FP4|BF16|FP?16|FP?32)(?:_[A-Z0-9]+)*)\b`)
	// unreadablePattern matches quantisations whose tensor types are not supported.
	unreadablePattern = regexp.MustCompile(`^(UD-)?(TQ|Q1_|MXFP|NVFP)`)
)

// preferredQuants orders the choices when none is named: four bits, which lose little, come first.
var preferredQuants = []string{
	"Q4_K_M", "Q4_K_XL", "Q4_K_S", "IQ4_XS", "IQ4_NL", "Q4_0", "Q5_K_M", "Q6_K", "Q8_0", "Q3_K_M", "IQ2_XS",
}

func isGGUF(name string) bool { return strings.EqualFold(path.Ext(name), ".gguf") }

// stem strips the extension and the shard's number from the name of a GGUF file.
func stem(name string) string {
	if shard, ok := gguf.ParseShard(name); ok {
		return shard.Prefix
	}
	if isGGUF(name) {
		return name[:len(name)-len(".gguf")]
	}
	return name
}

// variants groups GGUF files, sorted by path. It tells companions by their names.
func variants(files []file) []variant {
	type set struct {
		stem   string
		shards int
	}
	sets := map[set][]file{}
	for _, f := range files {
		if !isGGUF(f.path) {
			continue
		}
		key := set{stem(f.path), 1}
		if shard, ok := gguf.ParseShard(f.path); ok {
			key.shards = shard.Count
		}
		sets[key] = append(sets[key], f)
	}
	keys := slices.SortedFunc(maps.Keys(sets), func(a, b set) int {
		return cmp.Or(cmp.Compare(a.stem, b.stem), cmp.Compare(a.shards, b.shards))
	})
	var found []variant
	for _, key := range keys {
		v := variant{stem: key.stem, shards: key.shards, files: sets[key]}
		slices.SortFunc(v.files, func(a, b file) int { return cmp.Compare(a.path, b.path) })
		if quants := quantPattern.FindAllStringSubmatch(v.stem, -1); quants != nil {
			v.quant = strings.ToUpper(quants[len(quants)-1][1])
		}
		// Some publishers offer the same model both whole and split.
		if last := len(found) - 1; last < 0 || found[last].stem != v.stem {
			found = append(found, v)
		} else if !found[last].complete() {
			found[last] = v
		}
	}
	classify(found)
	return found
}

func setLabels(found []variant) {
	uses := map[string]int{}
	for _, v := range models(found) {
		uses[v.quant]++
	}
	for i, v := range found {
		found[i].label = v.stem
		if !v.companion && v.quant != "" && uses[v.quant] == 1 {
			found[i].label = v.quant
		}
	}
}

// choose picks the variant that want names, by quantisation, file or folder, or the default if want is empty.
func choose(among []variant, want string) (variant, error) {
	switch matches := matching(among, want); len(matches) {
	case 0:
		return variant{}, fmt.Errorf("there is no quantisation %s, only %s", want, labels(models(among)))
	case 1:
		return matches[0], nil
	default:
		return variant{}, fmt.Errorf("%s fits several models; after the colon name one of %s", want, labels(matches))
	}
}

// matching lists the variants that fit want best. A companion is found by its file's name alone.
func matching(among []variant, want string) []variant {
	candidates := models(among)
	if want == "" {
		if len(candidates) == 0 {
			return nil
		}
		return []variant{preferred(candidates)}
	}
	fileName := func(v variant) string { return path.Base(v.stem) }
	with := func(among []variant, key func(variant) string) []variant {
		return slices.DeleteFunc(slices.Clone(among), func(v variant) bool {
			return !strings.EqualFold(key(v), stem(want))
		})
	}
	for _, key := range []func(variant) string{
		func(v variant) string { return v.stem },
		func(v variant) string { return v.quant },
		func(v variant) string { return strings.TrimPrefix(v.quant, "UD-") },
		fileName,
		func(v variant) string { return path.Dir(v.stem) },
	} {
		if matches := with(candidates, key); len(matches) > 0 {
			return matches
		}
	}
	return with(among, fileName)
}

func preferred(among []variant) variant {
	rank := func(v variant) int {
		if !v.complete() || unreadablePattern.MatchString(v.quant) {
			return len(preferredQuants) + 1
		}
		if i := slices.Index(preferredQuants, strings.TrimPrefix(v.quant, "UD-")); i >= 0 {
			return i
		}
		return len(preferredQuants)
	}
	return slices.MinFunc(among, func(a, b variant) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(totalSize(a.files), totalSize(b.files)))
	})
}

func labels(variants []variant) string {
	list := make([]string, len(variants))
	for i, v := range variants {
		list[i] = fmt.Sprintf("%s (%s)", printable(v.label), units.File(totalSize(v.files)))
	}
	return strings.Join(list, ", ")
}
