package hub

import (
	"cmp"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"strata/internal/files/gguf"
	"strata/internal/text/shell"
)

// A tower of another model with the same width loads without complaint, and the model then sees nonsense. No key ties a
// tower to its model, so one that merely lies nearby is taken on the evidence of the two files' names and headers.

// mostTowerBytes is twice the size of the largest known tower in F32. Larger files are not opened.
const mostTowerBytes = 4e9

// nearbyTower is a file that has the right kind and width for a model.
type nearbyTower struct {
	path string
	// likeness is 0 if none of its names is like one of the model's, and grows with the length of what they share.
	likeness int
	// named is set if both it and the model have a name.
	named bool
	// precision is its place in preferredPrecisions.
	precision int
}

// preferredPrecisions has the published weights' own type first, and the only lossy one last.
var preferredPrecisions = []string{"BF16", "F16", "F32", "Q8_0"}

// precisionOfFileType names the values of general.file_type.
var precisionOfFileType = map[int]string{32: "BF16", 1: "F16", 0: "F32", 7: "Q8_0"}

func precisionRank(precision string) int {
	if i := slices.Index(preferredPrecisions, precision); i >= 0 {
		return i
	}
	return len(preferredPrecisions)
}

func betterTower(a, b nearbyTower) int {
	return cmp.Or(cmp.Compare(b.likeness, a.likeness), cmp.Compare(a.precision, b.precision))
}

// towerBeside returns the best tower near a model's file, or nothing.
func (r *resolver) towerBeside(model *gguf.Files) string {
	modelPath, err := filepath.Abs(model.Path)
	if err != nil {
		return ""
	}
	dirs, oneRepo := nearbyFolders(modelPath)
	found, refusal := r.towersIn(model, dirs...)
	if len(found) == 0 {
		if refusal != nil {
			r.report.note("not using a vision tower: %v", refusal)
		}
		return ""
	}
	slices.SortStableFunc(found, betterTower)
	if found[0].likeness > 0 {
		return found[0].path
	}
	for _, tower := range found {
		ownFolder := filepath.Dir(tower.path) == filepath.Dir(modelPath)
		if (oneRepo || ownFolder && !tower.named) && r.isOnlyModel(modelPath) {
			return tower.path
		}
	}
	r.report.note("not using the vision tower %s, since nothing shows that it is this model's; "+
		"if it is, add --mmproj %s", filepath.Base(found[0].path), shell.Quote(found[0].path))
	return ""
}

// nearbyFolders lists where a model's tower may be. oneRepo is set if they are one repository's, in the hub's cache.
func nearbyFolders(modelPath string) (dirs []string, oneRepo bool) {
	dir := filepath.Dir(modelPath)
	dirs = []string{dir}
	// Publishers give each quantisation's shards a subfolder, and keep the tower above.
	if quantPattern.MatchString(filepath.Base(dir)) {
		dir = filepath.Dir(dir)
		dirs = append(dirs, dir)
	}
	snapshots := filepath.Dir(dir)
	if filepath.Base(snapshots) != "snapshots" || !isCommit(filepath.Base(dir)) {
		return dirs, false
	}
	cache := repoCache{dir: filepath.Dir(snapshots)}
	for _, commit := range cache.commits(mainBranch) {
		if other := cache.snapshot(commit); other != dir {
			dirs = append(dirs, other)
		}
	}
	return dirs, true
}

// towersIn lists the towers in some folders that fit a model, and says why the first of the others does not.
func (r *resolver) towersIn(model *gguf.Files, dirs ...string) (found []nearbyTower, refusal error) {
	modelNames := namesOf(model.Path, model.Meta)
	for _, path := range r.projectorsIn(dirs) {
		meta, err := openTower(r.fsys, path, model)
		if err != nil {
			refusal = cmp.Or(refusal, err)
			continue
		}
		fileType, _ := meta.Int("general.file_type")
		names := namesOf(path, meta)
		found = append(found, nearbyTower{
			path:      path,
			likeness:  likeness(names, modelNames),
			named:     len(names) > 0 && len(modelNames) > 0,
			precision: precisionRank(precisionOfFileType[fileType]),
		})
	}
	return found, refusal
}

// projectorsIn goes by the files' headers, whatever they are called.
func (r *resolver) projectorsIn(dirs []string) (paths []string) {
	for _, dir := range dirs {
		files, _ := listFolder(dir, 0)
		for _, f := range files {
			if path := filepath.Join(dir, f.path); isGGUF(path) && f.size <= mostTowerBytes && r.isProjector(path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

func (r *resolver) isProjector(path string) bool {
	f, err := r.fsys.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	return gguf.Architecture(f) == "clip"
}

// isOnlyModel reports whether every model in the folder that could have a tower is this one, in any quantisation.
func (r *resolver) isOnlyModel(modelPath string) bool {
	dir := filepath.Dir(modelPath)
	files, _ := listFolder(dir, 0)
	own := plainName(stem(filepath.Base(modelPath)))
	return !slices.ContainsFunc(models(r.variantsIn(dir, files)), func(v variant) bool {
		return slices.Contains(seeing, v.header.Architecture) && plainName(path.Base(v.stem)) != own
	})
}

// namesOf lists what a file's name and header call its model.
func namesOf(path string, meta gguf.Metadata) (names []string) {
	key := func(name string) string {
		value, _ := meta.String("general." + name)
		return value
	}
	all := []string{stem(filepath.Base(path)), key("name"), key("base_model.0.name")}
	if key("basename") != "" && key("size_label") != "" {
		all = append(all, key("basename")+" "+key("size_label"))
	}
	for _, name := range all {
		if name = plainName(name); name != "" && !isCommit(name) {
			names = append(names, name)
		}
	}
	return names
}

var (
	notAlphanumeric = regexp.MustCompile(`[^\pL\pN]+`)
	// emptyWords say nothing of which model a file is. Converters name a model after its folder.
	emptyWords = []string{"mmproj", "model", "gguf", "ggml", "hf", "vision", "projector", "tower", "merged"}
)

// plainName reduces a name to its letters and digits, without the quantisation and the empty words.
func plainName(name string) string {
	words := notAlphanumeric.Split(strings.ToLower(quantPattern.ReplaceAllString(name, " ")), -1)
	isEmpty := func(word string) bool { return slices.Contains(emptyWords, word) }
	return strings.Join(slices.DeleteFunc(words, isEmpty), "")
}

// likeness scores the best pair of names that are equal, or of which one holds the other, as a fine-tune's holds its
// base model's.
func likeness(a, b []string) (best int) {
	// A shorter name, such as "qwen35", is a whole family's.
	const shortestPart = 7
	for _, x := range a {
		for _, y := range b {
			shared := min(len(x), len(y))
			switch {
			case x == y:
				best = max(best, shared+1)
			case shared >= shortestPart && (strings.Contains(x, y) || strings.Contains(y, x)):
				best = max(best, shared)
			}
		}
	}
	return best
}
