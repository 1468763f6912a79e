package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"
)

// Remove deletes a model that was downloaded: a release, or org/repo[:quant]. Files that another model uses stay.
// It returns the bytes that became free.
func Remove(name string, o Options) (freed int64, err error) {
	return newResolver(o, os.Getenv).remove(name)
}

// removal is a deletion in progress. It goes on after a failure, and keeps the first error.
type removal struct {
	*resolver
	// rehearsal is set if nothing is really deleted. The same code then tells what a removal would free.
	rehearsal bool
	// gone has the paths that were deleted.
	gone  map[string]bool
	freed int64
	err   error
}

// freeable is what removing a model would free.
func (r *resolver) freeable(name string) int64 {
	d := &removal{resolver: r, rehearsal: true}
	d.named(name)
	return d.freed
}

func (r *resolver) remove(name string) (int64, error) {
	last, _ := lastUsed(r.stateDir)
	wasHere := r.isHere(last)
	d := &removal{resolver: r}
	d.named(name)
	if len(d.gone) == 0 && d.err == nil {
		d.err = errors.New("it is not on this PC; `strata models` lists what is")
	}
	if wasHere && !r.isHere(last) {
		_ = os.Remove(filepath.Join(r.stateDir, lastModelFile)) // or the next start would fetch it again
	}
	if d.err != nil {
		return d.freed, fmt.Errorf("%s: %w", name, d.err)
	}
	return d.freed, nil
}

func (d *removal) named(name string) {
	d.gone = map[string]bool{}
	release, listed := Find(name)
	repo, remote := parseRepoName(name)
	_, statErr := os.Stat(name)
	switch {
	case listed:
		d.release(release)
	case remote:
		d.repo(repo)
	case statErr == nil:
		d.err = errors.New("only downloaded models are removed, never files of your own")
	default:
		d.err = cmp.Or(wrongQuantisation(name), errors.New("there is no such model"+suggestName(name)))
	}
}

// isHere reports whether name is a downloaded model that can be used at once.
func (r *resolver) isHere(name string) bool {
	if release, ok := Find(name); ok {
		if checkpoint, ok := release.asCheckpoint(); ok {
			return r.isHere(checkpoint.String())
		}
		return r.env.pathOf(release.weights) != ""
	}
	repo, ok := parseRepoName(name)
	if ok {
		_, ok = r.cached(r.env.cache(repo.repo), repo)
	}
	return ok
}

func (d *removal) release(release Release) {
	if name, ok := release.asCheckpoint(); ok {
		d.repo(name)
		return
	}
	d.pinned(release.weights)
	for _, companion := range release.companions() {
		needs := func(other Release) bool {
			return other.Name != release.Name && slices.Contains(other.companions(), companion) &&
				d.env.bytesOf(other.weights) > 0
		}
		// A repository's tower also serves those of its models that are not in the catalogue.
		servesOthers := isTowerName(companion.first) && d.hasModels(d.env.cache(companion.repo))
		if !slices.ContainsFunc(catalogue, needs) && !servesOthers {
			d.pinned(companion)
		}
	}
}

// hasModels reports whether any of a repository's GGUF models is left.
func (d *removal) hasModels(cache repoCache) bool {
	return slices.ContainsFunc(cache.commits(mainBranch), func(commit string) bool {
		left := slices.DeleteFunc(cache.files(commit), func(f file) bool { return d.gone[cache.path(commit, f)] })
		return len(models(d.variantsIn(cache.snapshot(commit), left))) > 0
	})
}

// towers removes a repository's vision towers, unless a model still needs them.
func (d *removal) towers(cache repoCache) {
	needs := func(release Release) bool {
		return release.tower != nil && release.tower.repo == cache.repo && release.weights.repo != cache.repo &&
			d.env.bytesOf(release.weights) > 0
	}
	if d.hasModels(cache) || slices.ContainsFunc(catalogue, needs) {
		return
	}
	for _, commit := range cache.commits(mainBranch) {
		towers := slices.DeleteFunc(cache.files(commit), func(f file) bool { return !isTowerName(f.path) })
		d.unlink(cache, commit, towers)
	}
	d.discard(cache, cache.unfinished(func(f file) bool { return isTowerName(f.path) }))
}

func (d *removal) pinned(p pinned) {
	cache := d.env.cache(p.repo)
	files, _ := p.pick(cache.files(p.commit))
	d.unlink(cache, p.commit, files)
	d.discard(cache, cache.unfinished(p.awaits(files)))
}

func (d *removal) repo(name repoName) {
	cache := d.env.cache(name.repo)
	commits := cache.commits(name.ref())
	unfinished := cache.unfinished(func(file) bool { return true })
	all := slices.Clone(unfinished)
	for _, commit := range commits {
		all = append(all, cache.files(commit)...)
	}
	found := variants(all)
	for _, commit := range commits {
		readHeaders(d.fsys, cache.snapshot(commit), found)
	}
	here := models(found)
	if len(here) == 0 && len(matching(found, name.quant)) == 0 {
		d.checkpoint(cache, name, commits, unfinished)
		return
	}
	if len(here) > 1 && name.quant == "" {
		d.err = fmt.Errorf("several of its models are here; after a colon name one of %s", labels(here))
		return
	}
	v, err := choose(found, name.quant)
	if err != nil {
		d.err = err
		return
	}
	foreign := func(f file) bool { return stem(f.path) != v.stem }
	for _, commit := range commits {
		d.unlink(cache, commit, slices.DeleteFunc(cache.files(commit), foreign))
	}
	d.discard(cache, slices.DeleteFunc(unfinished, foreign))
	if !v.companion {
		d.towers(cache)
	}
}

// checkpoint removes an import. If no other import of the repository is left, it removes the checkpoint too.
func (d *removal) checkpoint(cache repoCache, name repoName, commits []string, unfinished []file) {
	root := filepath.Join(d.stateDir, "imports", cache.name)
	stores := []string{name.quant}
	if name.quant == "" {
		stores = append(stores, importQuant)
	}
	for _, quant := range stores {
		imports, err := d.imports(cache.name, quant)
		if err != nil {
			d.err = err
			return
		}
		files, _ := listFolder(imports.dir, 0)
		for _, f := range files {
			d.delete(filepath.Join(imports.dir, f.path))
		}
	}
	left, _ := listFolder(root, 1)
	if slices.ContainsFunc(left, func(f file) bool { return isGGUF(f.path) && !d.gone[filepath.Join(root, f.path)] }) {
		return
	}
	for _, commit := range commits {
		files := cache.files(commit)
		source, _ := findCheckpoint(files)
		d.unlink(cache, commit, slices.Concat(source, processorFiles(files)))
	}
	d.discard(cache, unfinished)
}

func (d *removal) delete(path string) bool {
	if d.gone[path] {
		return false
	}
	bytes := d.soleBytes(path)
	if !d.rehearsal {
		if err := os.Remove(path); err != nil {
			d.err = cmp.Or(d.err, fmt.Errorf("%w; if a server is using the model, stop it first", err))
			return false
		}
	}
	d.gone[path] = true
	d.freed += bytes
	return true
}

// soleBytes is what deleting path would free: nothing if it is a symbolic link, or if the file has another name.
func (d *removal) soleBytes(path string) int64 {
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		return 0
	}
	names := hardLinks(path)
	for other := range d.gone { // in a rehearsal these are still there
		if otherInfo, err := os.Lstat(other); err == nil && os.SameFile(info, otherInfo) {
			names--
		}
	}
	if names > 1 {
		return 0
	}
	return info.Size()
}

// unlink takes files out of a snapshot, and deletes the blobs that no snapshot then uses.
func (d *removal) unlink(cache repoCache, commit string, files []file) {
	for _, f := range files {
		path := cache.path(commit, f)
		blob, linked := cache.blobOf(path)
		if d.delete(path) && linked {
			d.deleteIfUnused(cache, blob)
		}
		// Remove the folders above it for as long as they are empty.
		for dir := filepath.Dir(path); dir != cache.dir && !d.rehearsal; dir = filepath.Dir(dir) {
			if os.Remove(dir) != nil {
				break
			}
		}
	}
	if len(cache.commits(mainBranch)) <= 1 && d.err == nil && !d.rehearsal {
		cache.removeIfEmpty()
	}
}

// deleteIfUnused deletes a blob to which no snapshot links.
func (d *removal) deleteIfUnused(cache repoCache, blob file) {
	if cache.uses(blob, d.gone) {
		return
	}
	store := sharedStore{d.env.cacheDir}
	contents, shared := store.target(cache.blob(blob))
	if !d.delete(cache.blob(blob)) || !shared {
		return
	}
	if !d.rehearsal {
		unlock, err := lock(context.Background(), contents+".lock", func() {})
		if err != nil {
			d.err = cmp.Or(d.err, err)
			return
		}
		defer unlock()
	}
	if !store.mayUse(contents, d.gone) && d.delete(contents) && !d.rehearsal {
		_ = os.Remove(contents + ".refs")
	}
}

// discard deletes unfinished downloads, unless they are still running.
func (d *removal) discard(cache repoCache, files []file) {
	for _, f := range files {
		if d.rehearsal {
			d.delete(cache.partial(f))
			continue
		}
		l := flock.New(cache.lockFile(f))
		if locked, err := l.TryLock(); err == nil && !locked {
			d.err = cmp.Or(d.err, fmt.Errorf("another process is downloading %s", f.path))
		} else if d.delete(cache.partial(f)) {
			_ = os.Remove(cache.pathNote(f))
		}
		_ = l.Close()
	}
}
