package hub

import (
	"context"
	"errors"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"

	"strata/internal/files/gguf"
	"strata/internal/files/storage"
)

// companionName matches the names that publishers give to GGUF files which go with a model and are not one.
var companionName = regexp.MustCompile(
	`(?i)(^|/)(mtp|dflash|dspark|eagle3)[-/]|mmproj[^/]*$|(^|/)imatrix[^/]*$|[-_.]imatrix\.gguf$`)

// architectures are those that the engine runs.
var architectures = []string{"qwen4exp", "qwen35moe", "qwen35", "qwen3", "llama"}

func (v variant) isRead() bool { return v.header.Role != "" }

func (v variant) runs() bool {
	return v.header.Role == gguf.RoleModel && slices.Contains(architectures, v.header.Architecture)
}

// classify marks the companions, each by its header if that has been read and otherwise by its name. Beside a model
// that runs, a file of an unknown architecture is taken for its drafter.
func classify(found []variant) {
	oneRuns := slices.ContainsFunc(found, variant.runs)
	for i, v := range found {
		if v.isRead() {
			found[i].companion = v.header.Role != gguf.RoleModel || oneRuns && !v.runs()
		} else {
			found[i].companion = companionName.MatchString(v.files[0].path)
		}
	}
	setLabels(found)
}

// models leaves out the companions.
func models(found []variant) []variant {
	return slices.DeleteFunc(slices.Clone(found), func(v variant) bool { return v.companion })
}

// variantsIn is variants for files in a folder, whose headers can be read.
func (r *resolver) variantsIn(dir string, files []file) []variant {
	found := variants(files)
	readHeaders(r.fsys, dir, found)
	return found
}

// readHeaders reads those of the variants' headers that are in dir. One that can't be read is left to its name, so
// that a damaged model is chosen, and the error names the damage.
func readHeaders(fsys storage.FS, dir string, found []variant) {
	for i, v := range found {
		if !v.isRead() {
			found[i].header, _ = summarise(fsys, dir, v)
		}
	}
	classify(found)
}

func summarise(fsys storage.FS, dir string, v variant) (gguf.Summary, error) {
	var shards []gguf.Contents
	for _, f := range v.files {
		shard, err := fsys.Open(filepath.Join(dir, f.path))
		if err != nil {
			return gguf.Summary{}, err
		}
		defer shard.Close()
		shards = append(shards, shard)
	}
	return summariseShards(v, shards)
}

// summariseShards does not take a model that lacks some shards for a companion that lacks the layers.
func summariseShards(v variant, shards []gguf.Contents) (gguf.Summary, error) {
	if len(shards) < v.shards {
		return gguf.Summary{}, errors.New("a shard is missing")
	}
	return gguf.Summarise(shards...)
}

// listedVariants is variants for a repository on the hub. A header may take 16 MB to read, so only a few are: those
// that want may mean, if there is a choice, and none for the update of a model that is here.
func (r *resolver) listedVariants(ctx context.Context, cache repoCache, list listing, want string) ([]variant, error) {
	const mostHeaders = 6
	found := variants(list.files)
	if len(matching(found, want)) == 1 && (len(found) == 1 || r.client.hurried) {
		return found, nil
	}
	asked := map[string]bool{}
	for range mostHeaders {
		i := nextToRead(found, want, asked)
		if i < 0 {
			break
		}
		asked[found[i].stem] = true
		header, err := r.summariseListed(ctx, cache, list, found[i])
		if _, outage := errors.AsType[transientError](err); outage || ctx.Err() != nil {
			return nil, err
		}
		found[i].header = header
		classify(found)
	}
	return found, nil
}

// nextToRead returns the index of a variant whose header could change the choice, or -1.
func nextToRead(found []variant, want string, asked map[string]bool) int {
	matches := matching(found, want)
	// A model may be named like a companion, and a file of an unknown architecture may be another's drafter.
	isForeign := func(v variant) bool { return v.isRead() && !v.runs() }
	if len(matches) == 0 || slices.ContainsFunc(matches, isForeign) {
		all := slices.Clone(found)
		for i := range all {
			all[i].companion = isForeign(all[i]) || !all[i].isRead() && asked[all[i].stem]
		}
		matches = matching(all, want)
	}
	return slices.IndexFunc(found, func(v variant) bool {
		return !asked[v.stem] && slices.ContainsFunc(matches, func(match variant) bool { return match.stem == v.stem })
	})
}

func (r *resolver) summariseListed(
	ctx context.Context, cache repoCache, list listing, v variant,
) (gguf.Summary, error) {
	var shards []gguf.Contents
	here := true
	for _, f := range v.files {
		if err := list.check(f); err != nil {
			return gguf.Summary{}, err
		}
		here = here && cache.has(list.commit, f)
		address := r.env.address(cache.repo, list.commit, f)
		read := func(p []byte, offset int64) error { return r.client.readRange(ctx, address, p, offset) }
		shards = append(shards, remoteFile{f, read})
	}
	if here {
		return summarise(r.fsys, cache.snapshot(list.commit), v)
	}
	if v.files[0].size < gguf.MinBytes {
		return gguf.Summary{}, errors.New("too short for a header")
	}
	return summariseShards(v, shards)
}

// remoteFile is a file on the hub, read in ranges.
type remoteFile struct {
	file
	read func(p []byte, offset int64) error
}

func (f remoteFile) Name() string { return f.path }
func (f remoteFile) Size() int64  { return f.size }

func (f remoteFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.read(p, offset); err != nil {
		return 0, err
	}
	return len(p), nil
}

// readRange fills p from a file on the hub.
func (c *client) readRange(ctx context.Context, address string, p []byte, offset int64) error {
	return c.retry(ctx, func() (bool, error) {
		return false, c.get(ctx, address, byteRange{offset, offset + int64(len(p))}, func(resp *http.Response) error {
			if resp.StatusCode != http.StatusOK || offset > 0 {
				if err := checkRange(resp, offset); err != nil {
					return err
				}
			}
			_, err := io.ReadFull(resp.Body, p)
			return err
		})
	})
}
