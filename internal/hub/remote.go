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

// updateWait is how long the hub gets to say whether a cached model has a newer revision.
const updateWait = 5 * time.Second

// cachedModel is a complete model in the cache.
type cachedModel struct {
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
	if r.unnamed || r.env.offline || have.commit == name.revision && !r.pulling {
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
func (r *resolver) cached(cache repoCache, name repoName) (cachedModel, bool) {
	for _, commit := range cache.commits(name.ref()) {
		found := r.variantsIn(cache.snapshot(commit), cache.files(commit))
		found = slices.DeleteFunc(found, func(v variant) bool { return !v.complete() })
		if v, err := choose(found, name.quant); err == nil {
			// The user's quant is kept if there is one: a label is only unique among the cached files.
			if name.quant == "" {
				name.quant = v.label
			}
			return cachedModel{name.model(cache.path(commit, v.files[0])), commit, name.quant}, true
		}
	}
	imports, err := r.imports(cache.name, name.quant)
	if err != nil {
		return cachedModel{}, false
	}
	path, commit := imports.current()
	name.quant = imports.quant
	usable := path != "" && (name.ref() == mainBranch || commit == cache.commit(name.ref()))
	return cachedModel{name.model(path), commit, name.quant}, usable
}

// firstFetch gets a model of which there is no usable copy.
func (r *resolver) firstFetch(ctx context.Context, cache repoCache, name repoName) (Resolved, error) {
	commit, source := cache.checkpoint(name.ref()) // another tool may have left it here
	if source != nil {
		r.hurry()
	}
	list, err := r.client.list(ctx, name)
	if err == nil {
		return r.fetch(ctx, cache, name, list, r.unnamed)
	}
	if source == nil || ctx.Err() != nil {
		return Resolved{}, err
	}
	if !r.env.offline {
		r.report.note("using the cached checkpoint of %s: %v", name.repo, err)
	}
	imports, err := r.imports(cache.name, name.quant)
	if err != nil {
		return Resolved{}, err
	}
	return r.importSnapshot(ctx, cache, name, imports, commit, source)
}

// checkpoint returns the best snapshot that holds a checkpoint, and its files, or nothing.
func (c repoCache) checkpoint(ref string) (commit string, source []file) {
	for _, commit := range c.commits(ref) {
		if source, ok := findCheckpoint(c.files(commit)); ok {
			return commit, source
		}
	}
	return "", nil
}

// update fetches the hub's current revision of a model that is cached at the given commit.
func (r *resolver) update(ctx context.Context, cache repoCache, name repoName, commit string) (Resolved, error) {
	r.hurry()
	list, err := r.listUpdate(ctx, name)
	if err != nil {
		return Resolved{}, err
	}
	// Publishers do replace files, and someone who is starting a server does not expect a download of 40 GB.
	unasked := list.commit != commit && name.revision == "" && !r.pulling
	return r.fetch(ctx, cache, name, list, unasked)
}

// listUpdate gives the hub one brief chance, unless the update is what the user asked for.
func (r *resolver) listUpdate(ctx context.Context, name repoName) (listing, error) {
	if r.pulling || r.client.unavailable != nil {
		return r.client.list(ctx, name)
	}
	timeout := fmt.Errorf("%s gave no answer in %v", r.client.host(), updateWait)
	brief, cancel := context.WithTimeoutCause(ctx, updateWait, timeout)
	defer cancel()
	return r.client.listOnce(brief, name)
}

// fetch completes the model that name selects from a listing. If unasked, it refuses to pass unaskedLimit.
func (r *resolver) fetch(
	ctx context.Context, cache repoCache, name repoName, list listing, unasked bool,
) (Resolved, error) {
	found, err := r.listedVariants(ctx, cache, list, name.quant)
	if err != nil {
		return Resolved{}, err
	}
	if len(matching(found, name.quant)) == 0 && len(models(found)) == 0 {
		return r.fetchCheckpoint(ctx, cache, name, list, unasked)
	}
	v, err := choose(found, name.quant)
	if err != nil {
		return Resolved{}, err
	}
	if !v.complete() {
		return Resolved{}, fmt.Errorf("the repository has only %d of the %d shards of %s",
			len(v.files), v.shards, printable(v.stem))
	}
	name.quant = v.label
	if err := r.admit(cache, name, list, v.files, unasked); err != nil {
		return Resolved{}, err
	}
	fresh := cache.missingBytes(list.commit, v.files) > 0
	if err := r.download(ctx, cache, name.String(), list.commit, v.files); err != nil {
		return Resolved{}, err
	}
	cache.setRef(name.ref(), list.commit)
	return name.model(cache.path(list.commit, v.files[0])), r.fetchTower(ctx, cache, name, list, v, fresh)
}

func (r *resolver) fetchCheckpoint(
	ctx context.Context, cache repoCache, name repoName, list listing, unasked bool,
) (Resolved, error) {
	source, ok := findCheckpoint(list.files)
	if !ok {
		return Resolved{}, errNoModel
	}
	imports, err := r.imports(cache.name, name.quant)
	if err != nil {
		return Resolved{}, err
	}
	name.quant = imports.quant
	path := imports.path(list.commit, source)
	if isFile(path) && (!r.pulling || importedTower(path) != "") {
		return name.model(path), nil
	}
	rest := slices.Concat(processorFiles(list.files), source[1:])
	if err := r.admit(cache, name, list, slices.Concat(source[:1], rest), unasked); err != nil {
		return Resolved{}, err
	}
	// config.json comes first, so that the weights of a model that can't be imported are never downloaded.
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
	if isFile(path) && !convert.DescribesTower(config) {
		return name.model(path), nil
	}
	if err := r.download(ctx, cache, name.String(), list.commit, rest); err != nil {
		return Resolved{}, err
	}
	cache.setRef(name.ref(), list.commit)
	return r.importSnapshot(ctx, cache, name, imports, list.commit, source)
}

func (r *resolver) importSnapshot(
	ctx context.Context, cache repoCache, name repoName, imports importStore, commit string, source []file,
) (Resolved, error) {
	name.quant = imports.quant
	m := name.model(imports.path(commit, source))
	return m, r.importAll(ctx, imports, m.Path, cache.snapshot(commit), name.repo)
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
		return fmt.Errorf("the hub's revision takes a download of %s; ask for it with --model %s",
			units.File(need), name)
	}
	return checkRoom(cache.dir, need, "HF_HUB_CACHE")
}
