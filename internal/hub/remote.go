package hub

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"strata/internal/hub/convert"
	"strata/internal/text/units"
)

// updateWait is how long a model that is already here waits for word of a newer revision.
const updateWait = 5 * time.Second

// held is a complete model in the cache.
type held struct {
	Resolved
	commit, quant string
}

// remote resolves the name of a repository.
func (r *resolver) remote(ctx context.Context, name repoName) (Resolved, error) {
	cache := r.env.cache(name.repo)
	have, ok := r.cached(cache, name)
	if !ok {
		return r.firstFetch(ctx, cache, name)
	}
	if r.unnamed || r.env.offline || have.commit == name.revision {
		return have.Resolved, nil
	}
	if name.quant == "" {
		name.quant = have.quant
	}
	m, err := r.update(ctx, cache, name, have.commit)
	if err != nil && ctx.Err() == nil && !r.pulling {
		r.report.note("using the cached copy of %s: %v", have.Name, err)
		return have.Resolved, nil
	}
	return m, err
}

// cached looks for a model that can be used at once.
func (r *resolver) cached(cache repoCache, name repoName) (held, bool) {
	for _, commit := range cache.commits(name.ref()) {
		found := slices.DeleteFunc(variants(cache.files(commit)), func(v variant) bool { return !v.complete() })
		if len(found) == 0 {
			continue
		}
		if v, err := choose(found, name.quant); err == nil {
			// A label is only unique among the files here; the user's choice was made among all.
			if name.quant == "" {
				name.quant = v.label
			}
			return held{name.model(cache.path(commit, v.files[0])), commit, name.quant}, true
		}
	}
	imports, err := r.imports(cache.name, name.quant)
	if err != nil {
		return held{}, false
	}
	path, commit := imports.current()
	name.quant = imports.quant
	return held{name.model(path), commit, name.quant}, path != "" && (name.ref() == mainBranch || commit == cache.commit(name.ref()))
}

// firstFetch gets a model of which there is no usable copy.
func (r *resolver) firstFetch(ctx context.Context, cache repoCache, name repoName) (Resolved, error) {
	list, err := r.client.list(ctx, name, listAttempts)
	if err == nil {
		return r.fetch(ctx, cache, name, list, r.unnamed)
	}
	// Another tool may have left the checkpoint here.
	for _, commit := range cache.commits(name.ref()) {
		if source, ok := findCheckpoint(cache.files(commit)); ok && ctx.Err() == nil {
			if !r.env.offline {
				r.report.note("using the cached checkpoint of %s: %v", name.repo, err)
			}
			imports, err := r.imports(cache.name, name.quant)
			if err != nil {
				return Resolved{}, err
			}
			return r.importSnapshot(ctx, cache, name, imports, commit, source)
		}
	}
	return Resolved{}, err
}

// update gets the hub's revision of a model of which the given commit is here.
func (r *resolver) update(ctx context.Context, cache repoCache, name repoName, commit string) (Resolved, error) {
	brief, cancel := context.WithTimeoutCause(ctx, updateWait, fmt.Errorf("%s gave no answer in %v", r.client.host(), updateWait))
	defer cancel()
	list, err := r.client.list(brief, name, 1)
	if err != nil {
		return Resolved{}, err
	}
	// Publishers do replace files, and someone who is starting a server does not expect 40 GB of them.
	return r.fetch(ctx, cache, name, list, list.commit != commit && name.revision == "" && !r.pulling)
}

// fetch completes the model that name selects from a listing.
func (r *resolver) fetch(ctx context.Context, cache repoCache, name repoName, list listing, unasked bool) (Resolved, error) {
	found := variants(list.files)
	if len(found) == 0 {
		return r.fetchCheckpoint(ctx, cache, name, list, unasked)
	}
	v, err := choose(found, name.quant)
	if err != nil {
		return Resolved{}, err
	}
	if !v.complete() {
		return Resolved{}, fmt.Errorf("the repository has only %d of the %d shards of %s", len(v.files), v.shards, printable(v.stem))
	}
	name.quant = v.label
	if err := r.admit(cache, name, list, v.files, unasked); err != nil {
		return Resolved{}, err
	}
	if err := r.download(ctx, cache, name.String(), list.commit, v.files); err != nil {
		return Resolved{}, err
	}
	cache.setRef(name.ref(), list.commit)
	return name.model(cache.path(list.commit, v.files[0])), nil
}

func (r *resolver) fetchCheckpoint(ctx context.Context, cache repoCache, name repoName, list listing, unasked bool) (Resolved, error) {
	source, ok := findCheckpoint(list.files)
	if !ok {
		return Resolved{}, errNoModel
	}
	imports, err := r.imports(cache.name, name.quant)
	if err != nil {
		return Resolved{}, err
	}
	name.quant = imports.quant
	if path := imports.path(list.commit, source); exists(path) {
		return name.model(path), nil
	}
	if err := r.admit(cache, name, list, source, unasked); err != nil {
		return Resolved{}, err
	}
	// The configuration alone says whether the weights are worth having.
	if err := r.download(ctx, cache, name.String(), list.commit, source[:1]); err != nil {
		return Resolved{}, err
	}
	config, err := os.ReadFile(cache.path(list.commit, source[0]))
	if err != nil {
		return Resolved{}, err
	}
	if err := convert.Check(config); err != nil {
		return Resolved{}, err
	}
	if err := r.download(ctx, cache, name.String(), list.commit, source[1:]); err != nil {
		return Resolved{}, err
	}
	cache.setRef(name.ref(), list.commit)
	return r.importSnapshot(ctx, cache, name, imports, list.commit, source)
}

func (r *resolver) importSnapshot(ctx context.Context, cache repoCache, name repoName, imports importStore, commit string, source []file) (Resolved, error) {
	name.quant = imports.quant
	m := name.model(imports.path(commit, source))
	return m, imports.build(ctx, r.fsys, m.Path, cache.snapshot(commit), name.repo, r.report)
}

// admit decides, before any byte is fetched, whether files may be downloaded.
func (r *resolver) admit(cache repoCache, name repoName, list listing, files []file, unasked bool) error {
	for _, f := range files {
		if err := list.check(f); err != nil {
			return err
		}
	}
	need := cache.missingBytes(list.commit, files)
	if unasked && need > unaskedLimit {
		if !r.unnamed {
			name.revision = mainBranch
		}
		return fmt.Errorf("the hub's revision takes a download of %s; ask for it with --model %s", units.File(need), name)
	}
	return checkRoom(cache.dir, need, "HF_HUB_CACHE")
}
