package hub

import (
	"context"
	"fmt"

	"strata/internal/text/units"
)

// pendingPart is a part of a release that is not wholly in the cache, with its files as the hub lists them.
type pendingPart struct {
	pinned
	files []file
}

// release resolves a model of the catalogue. Once it is here, the hub is never asked: its files can't change.
func (r *resolver) release(ctx context.Context, release Release) (Resolved, error) {
	m := Resolved{Name: release.Name, source: release.Name}
	if name, ok := release.asCheckpoint(); ok {
		imported, err := r.remote(ctx, name)
		m.Path = imported.Path
		return m, err
	}
	if r.env.pathOf(release.weights) != "" {
		r.hurry()
	}
	err := r.complete(ctx, release)
	m.Path = r.env.pathOf(release.weights)
	if release.draft != nil {
		m.Draft = r.env.pathOf(*release.draft)
	}
	if err != nil && m.Path != "" && ctx.Err() == nil && !r.pulling {
		r.report.note("%s runs slower without its draft layer, which `strata pull %[1]s` fetches: %v",
			release.Name, err)
		return m, nil
	}
	return m, err
}

// pathOf returns the first file of a model that is wholly in the cache, and otherwise nothing.
func (env environment) pathOf(p pinned) string {
	cache := env.cache(p.repo)
	if files, all := p.pick(cache.files(p.commit)); all {
		return cache.path(p.commit, files[0])
	}
	return ""
}

// complete downloads what a release lacks, having made sure that there is room for all of it.
func (r *resolver) complete(ctx context.Context, release Release) error {
	var pending []pendingPart
	var need int64
	var draftErr error // returned last: the weights are downloaded even if the draft layer can't be listed
	for i, p := range release.parts() {
		if r.env.pathOf(p) != "" {
			continue
		}
		files, err := r.listPinned(ctx, p)
		if err != nil && i == 0 {
			return err
		}
		draftErr = err
		if err == nil {
			pending = append(pending, pendingPart{p, files})
			need += r.env.cache(p.repo).missingBytes(p.commit, files)
		}
	}
	if r.unnamed && need > unaskedLimit {
		return fmt.Errorf("that takes a download of %s", units.File(need))
	}
	if err := checkRoom(r.env.cacheDir, need, "HF_HUB_CACHE"); err != nil {
		return err
	}
	for _, part := range pending {
		label := release.Name
		if part.pinned != release.weights {
			label = "its draft layer"
		}
		if err := r.download(ctx, r.env.cache(part.repo), label, part.commit, part.files); err != nil {
			return err
		}
	}
	return draftErr
}

func (r *resolver) listPinned(ctx context.Context, p pinned) ([]file, error) {
	list, err := r.client.list(ctx, repoName{repo: p.repo, revision: p.commit})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.repo, err)
	}
	if list.commit != p.commit {
		return nil, fmt.Errorf("%s gives the commit %.8s of %s when asked for %.8s",
			r.client.host(), list.commit, p.repo, p.commit)
	}
	files, all := p.pick(list.files)
	if !all {
		return nil, fmt.Errorf("%s has only %d of the %d files of %s",
			p.repo, len(files), len(p.names()), stem(p.first))
	}
	for _, f := range files {
		if err := list.check(f); err != nil {
			return nil, err
		}
	}
	return files, nil
}
