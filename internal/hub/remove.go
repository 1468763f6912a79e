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
	files int
	freed int64
	err   error
}

func (r *resolver) remove(name string) (int64, error) {
	last, _ := lastUsed(r.stateDir)
	wasHere := r.isHere(last)
	d := &removal{resolver: r}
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
		d.err = errors.New("there is no such model" + suggestName(name))
	}
	if d.files == 0 && d.err == nil {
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
	needsDraft := func(other Release) bool { return other.draft == release.draft && d.held(other).Bytes > 0 }
	if release.draft != nil && !slices.ContainsFunc(catalogue, needsDraft) {
		d.pinned(*release.draft)
	}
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
	if left, _ := listFolder(root, 1); slices.ContainsFunc(left, func(f file) bool { return isGGUF(f.path) }) {
		return
	}
	for _, commit := range commits {
		source, _ := findCheckpoint(cache.files(commit))
		d.unlink(cache, commit, source)
	}
	d.discard(cache, unfinished)
}

func (d *removal) delete(path string) bool {
	bytes := soleBytes(path)
	if err := os.Remove(path); err != nil {
		d.err = cmp.Or(d.err, fmt.Errorf("%w; if a server is using the model, stop it first", err))
		return false
	}
	d.files++
	d.freed += bytes
	return true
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
		for dir := filepath.Dir(path); dir != cache.dir; dir = filepath.Dir(dir) {
			if os.Remove(dir) != nil {
				break
			}
		}
	}
	if len(cache.commits(mainBranch)) <= 1 && d.err == nil {
		cache.removeIfEmpty()
	}
}

// deleteIfUnused deletes a blob to which no snapshot links.
func (d *removal) deleteIfUnused(cache repoCache, blob file) {
	if cache.uses(blob) {
		return
	}
	store := sharedStore{d.env.cacheDir}
	contents, shared := store.target(cache.blob(blob))
	if !d.delete(cache.blob(blob)) || !shared {
		return
	}
	unlock, err := lock(context.Background(), contents+".lock", func() {})
	if err != nil {
		d.err = cmp.Or(d.err, err)
		return
	}
	defer unlock()
	if !store.mayUse(contents) && d.delete(contents) {
		_ = os.Remove(contents + ".refs")
	}
}

// discard deletes unfinished downloads, unless they are still running.
func (d *removal) discard(cache repoCache, files []file) {
	for _, f := range files {
		l := flock.New(cache.lockFile(f))
		if locked, err := l.TryLock(); err == nil && !locked {
			d.err = cmp.Or(d.err, fmt.Errorf("another process is downloading %s", f.path))
		} else if d.delete(cache.partial(f)) {
			_ = os.Remove(cache.pathNote(f))
		}
		_ = l.Close()
	}
}
