package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"strata/internal/text/units"
)

// part is one of a release's GGUF models, and how its download went.
type part struct {
	pinned
	label string
	// files are those that the hub lists, if the part is not wholly in the cache.
	files []file
	err   error
}

// errNotListed is the error for files that a repository lacks.
var errNotListed = errors.New("missing from the hub")

// release resolves a model of the catalogue. Once it is here, the hub is never asked: its files can't change.
func (r *resolver) release(ctx context.Context, release Release) (Resolved, error) {
	m := Resolved{Name: release.Name, source: release.Name}
	if name, ok := release.asCheckpoint(); ok {
		imported, err := r.remote(ctx, name)
		m.Path = imported.Path
		return m, err
	}
	wasHere := r.env.pathOf(release.weights) != ""
	if wasHere {
		r.hurry()
	}
	weights := &part{pinned: release.weights, label: release.Name}
	draft, tower := &part{label: "its draft layer"}, &part{label: "its vision tower"}
	parts := []*part{weights}
	if release.draft != nil {
		draft.pinned = *release.draft
		parts = append(parts, draft)
	}
	if release.tower != nil {
		tower.pinned = *release.tower
		if !wasHere || r.pulling {
			parts = append(parts, tower)
		}
	}
	r.complete(ctx, parts)
	m.Path = r.env.pathOf(weights.pinned)
	m.Draft = r.env.pathOf(draft.pinned)
	m.tower = r.env.pathOf(tower.pinned)
	if err := cmp.Or(weights.err, ctx.Err()); err != nil {
		return m, err
	}
	if draft.err != nil && r.pulling {
		return m, draft.err
	}
	if draft.err != nil {
		r.report.note("%s runs slower without its draft layer, which `strata pull %[1]s` fetches: %v",
			release.Name, draft.err)
	}
	// A mirror may have only the files that earlier versions asked for.
	if errors.Is(tower.err, errNotListed) {
		r.report.note("%s reads no pictures unless --mmproj names a vision tower: %v", release.Name, tower.err)
		return m, nil
	}
	return m, r.withoutTower(ctx, release.Name, tower.err)
}

// pathOf returns the first file of a model that is wholly in the cache, and otherwise nothing.
func (env environment) pathOf(p pinned) string {
	if p.repo == "" {
		return ""
	}
	cache := env.cache(p.repo)
	if files, all := p.pick(cache.files(p.commit)); all {
		return cache.path(p.commit, files[0])
	}
	return ""
}

// complete downloads what the parts lack, having made sure that there is room for all of it. The first part is the
// weights: they are downloaded even if another part can't be listed.
func (r *resolver) complete(ctx context.Context, parts []*part) {
	var pending []*part
	var need int64
	for _, p := range parts {
		if r.env.pathOf(p.pinned) != "" {
			continue
		}
		p.files, p.err = r.listPinned(ctx, p.pinned)
		if parts[0].err != nil {
			return
		}
		if p.err == nil {
			pending = append(pending, p)
			need += r.env.cache(p.repo).missingBytes(p.commit, p.files)
		}
	}
	err := checkRoom(r.env.cacheDir, need, "HF_HUB_CACHE")
	if r.unnamed && need > unaskedLimit {
		err = fmt.Errorf("that takes a download of %s", units.File(need))
	}
	for _, p := range pending {
		if err == nil {
			err = r.download(ctx, r.env.cache(p.repo), p.label, p.commit, p.files)
		}
		p.err = err
	}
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
		return nil, fmt.Errorf("%w: %s has only %d of the %d files of %s",
			errNotListed, p.repo, len(files), len(p.names()), stem(p.first))
	}
	for _, f := range files {
		if err := list.check(f); err != nil {
			return nil, err
		}
	}
	return files, nil
}
