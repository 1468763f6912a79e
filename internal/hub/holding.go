package hub

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Holding is how much of a model is on this machine.
type Holding struct {
	Name string
	// Bytes includes unfinished downloads, and files that other models share.
	Bytes    int64
	Complete bool
}

// Held says how much of a release is here. It sends no request.
func Held(release Release, o Options) Holding { return newResolver(o, os.Getenv).held(release) }

// Others lists the models here that are not in the catalogue, by names that Resolve and Remove take.
func Others(o Options) []Holding { return newResolver(o, os.Getenv).others() }

// Usable lists the downloaded models that can start at once, by names that Local takes. It sends no request.
func Usable(o Options) []Holding { return newResolver(o, os.Getenv).usable() }

// Freeable is what Remove would free. It deletes nothing.
func Freeable(name string, o Options) int64 { return newResolver(o, os.Getenv).freeable(name) }

// LacksTower reports whether Pull would add a vision tower to a release that is here.
func LacksTower(release Release, o Options) bool {
	r := newResolver(o, os.Getenv)
	return release.tower != nil && r.isHere(release.Name) && r.env.pathOf(*release.tower) == ""
}

// Room returns the folder for downloads, and its free bytes if the system will say.
func Room() (dir string, free int64, known bool) {
	dir = readEnvironment(os.Getenv).cacheDir
	free, known = freeSpace(dir)
	return dir, free, known
}

func (r *resolver) held(release Release) Holding {
	if name, ok := release.asCheckpoint(); ok {
		m, ok := r.cached(r.env.cache(name.repo), name)
		if !ok { // what is here is the checkpoint, or a part of it
			return Holding{Name: release.Name, Bytes: r.freeable(release.Name)}
		}
		return Holding{release.Name, importBytes(m.Path), true}
	}
	h := Holding{release.Name, r.env.bytesOf(release.weights), r.env.pathOf(release.weights) != ""}
	if h.Bytes == 0 {
		return h // companions alone came with another release, so this one has not been begun
	}
	for _, p := range release.companions() {
		h.Bytes += r.env.bytesOf(p)
	}
	h.Complete = h.Complete && (release.draft == nil || r.env.pathOf(*release.draft) != "")
	return h
}

func importBytes(path string) int64 {
	return max(sizeOf(path), 0) + max(sizeOf(importedTower(path)), 0)
}

// bytesOf is how much of a model is in the cache, with its unfinished download.
func (env environment) bytesOf(p pinned) int64 {
	cache := env.cache(p.repo)
	files, _ := p.pick(cache.files(p.commit))
	return totalSize(files) + totalSize(cache.unfinished(p.awaits(files)))
}

func (r *resolver) usable() (found []Holding) {
	for _, release := range catalogue {
		if r.isHere(release.Name) {
			found = append(found, r.held(release))
		}
	}
	return append(found, slices.DeleteFunc(r.others(), func(h Holding) bool { return !h.Complete })...)
}

func (p pinned) owns(f file) bool { return slices.Contains(p.names(), path.Base(f.path)) }

// awaits matches the first of the model's files that is not here. Files are downloaded in order, so no other can be
// unfinished, though another edition's file of the same name may be.
func (p pinned) awaits(here []file) func(file) bool {
	names := p.names()
	next := slices.IndexFunc(names, func(name string) bool {
		return !slices.ContainsFunc(here, func(f file) bool { return path.Base(f.path) == name })
	})
	return func(f file) bool { return next >= 0 && path.Base(f.path) == names[next] }
}

func (r *resolver) others() (found []Holding) {
	add := func(name repoName, bytes int64, complete bool) {
		if !slices.ContainsFunc(found, func(h Holding) bool { return h.Name == name.String() }) {
			found = append(found, Holding{printable(name.String()), bytes, complete})
		}
	}
	for _, repo := range reposIn(r.env.cacheDir) {
		for _, v := range r.unlisted(r.env.cache(repo)) {
			add(repoName{repo: repo, quant: v.label}, totalSize(v.files), v.whole)
		}
	}
	for _, repo := range reposIn(filepath.Join(r.stateDir, "imports")) {
		for _, quant := range []string{"", importQuant} {
			name := repoName{repo: repo, quant: quant}
			imports, err := r.imports(r.env.cache(repo).name, quant)
			if err == nil && !slices.Contains(starters, name) {
				if path, _ := imports.current(); path != "" {
					add(name, importBytes(path), true)
				}
			}
		}
	}
	// The checkpoints whose download was cut short.
	isWeights := func(f file) bool { return path.Ext(f.path) == ".safetensors" }
	for _, repo := range reposIn(r.env.cacheDir) {
		isStarter := slices.ContainsFunc(starters, func(name repoName) bool { return name.repo == repo })
		if !isStarter && len(r.env.cache(repo).unfinished(isWeights)) > 0 {
			add(repoName{repo: repo}, r.freeable(repo), false)
		}
	}
	return found
}

// heldVariant is a model with those of its files that are here. whole is set if that is all of them.
type heldVariant struct {
	variant
	whole bool
}

// unlisted returns a repository's GGUF models that are not in the catalogue, the whole ones first.
func (r *resolver) unlisted(cache repoCache) []heldVariant {
	var whole, begun []heldVariant
	listed := func(v variant, commit string) bool {
		return slices.ContainsFunc(catalogue, func(c Release) bool {
			return c.weights.repo == cache.repo && c.weights.owns(v.files[0]) &&
				(commit == "" || c.weights.commit == commit)
		})
	}
	for _, commit := range cache.commits(mainBranch) {
		for _, v := range models(r.variantsIn(cache.snapshot(commit), cache.files(commit))) {
			switch {
			case listed(v, commit):
			case v.complete():
				whole = append(whole, heldVariant{v, true})
			default:
				begun = append(begun, heldVariant{v, false})
			}
		}
	}
	for _, v := range models(variants(cache.unfinished(func(file) bool { return true }))) {
		if !listed(v, "") {
			begun = append(begun, heldVariant{v, false})
		}
	}
	return append(whole, begun...)
}

// reposIn lists the repositories that have a folder in dir.
func reposIn(dir string) (repos []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if rest, ok := strings.CutPrefix(entry.Name(), "models--"); ok && strings.Count(rest, "--") == 1 {
			repos = append(repos, strings.Replace(rest, "--", "/", 1))
		}
	}
	return repos
}
