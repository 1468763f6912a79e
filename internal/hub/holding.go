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

// Room returns the folder for downloads, and its free bytes if the system will say.
func Room() (dir string, free int64, known bool) {
	dir = readEnvironment(os.Getenv).cacheDir
	free, known = freeSpace(dir)
	return dir, free, known
}

func (r *resolver) held(release Release) Holding {
	h := Holding{Name: release.Name, Complete: true}
	if name, ok := release.asCheckpoint(); ok {
		m, ok := r.cached(r.env.cache(name.repo), name)
		return Holding{release.Name, max(sizeOf(m.Path), 0), ok}
	}
	var weightBytes int64
	for _, p := range release.parts() {
		cache := r.env.cache(p.repo)
		files, all := p.pick(cache.files(p.commit))
		h.Bytes += totalSize(files) + totalSize(cache.unfinished(p.awaits(files)))
		h.Complete = h.Complete && all
		if p == release.weights {
			weightBytes = h.Bytes
		}
	}
	if weightBytes == 0 {
		h.Bytes = 0 // a draft layer alone came with another release, so this one has not been begun
	}
	return h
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
	add := func(name repoName, bytes int64) {
		if !slices.ContainsFunc(found, func(h Holding) bool { return h.Name == name.String() }) {
			found = append(found, Holding{printable(name.String()), bytes, true})
		}
	}
	for _, repo := range reposIn(r.env.cacheDir) {
		cache := r.env.cache(repo)
		for _, commit := range cache.commits(mainBranch) {
			for _, v := range models(r.variantsIn(cache.snapshot(commit), cache.files(commit))) {
				listed := slices.ContainsFunc(catalogue, func(c Release) bool {
					return c.weights.commit == commit && c.weights.owns(v.files[0])
				})
				if v.complete() && !listed {
					add(repoName{repo: repo, quant: v.label}, totalSize(v.files))
				}
			}
		}
	}
	for _, repo := range reposIn(filepath.Join(r.stateDir, "imports")) {
		for _, quant := range []string{"", importQuant} {
			name := repoName{repo: repo, quant: quant}
			imports, err := r.imports(r.env.cache(repo).name, quant)
			if err == nil && !slices.Contains(starters, name) {
				if path, _ := imports.current(); path != "" {
					add(name, sizeOf(path))
				}
			}
		}
	}
	return found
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
