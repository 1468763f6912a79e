package hub

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"strata/internal/files/storage"
)

// ErrNotHere is Local's error for a model that would have to be downloaded.
var ErrNotHere = errors.New("it has not been downloaded")

// Remote is a GGUF model on the hub, whose headers can be read without downloading it.
type Remote struct {
	Name string
	// Path names its first file in FS.
	Path  string
	FS    storage.FS
	Bytes int64
}

// Peek finds the model that Resolve would download for org/repo[@revision][:quant]. Its files are read within ctx.
func Peek(ctx context.Context, name string, o Options) (Remote, error) {
	m, err := newResolver(o, os.Getenv).peek(ctx, name)
	if err != nil {
		return m, fmt.Errorf("%s: %w", name, err)
	}
	return m, nil
}

func (r *resolver) peek(ctx context.Context, text string) (Remote, error) {
	name, ok := parseRepoName(text)
	if !ok {
		return Remote{}, ErrNotHere
	}
	list, err := r.listUpdate(ctx, name)
	if err != nil {
		return Remote{}, fmt.Errorf("%w, and the hub can't describe it: %w", ErrNotHere, err)
	}
	found, err := r.listedVariants(ctx, r.env.cache(name.repo), list, name.quant)
	if err != nil {
		return Remote{}, err
	}
	if len(models(found)) == 0 {
		return Remote{}, fmt.Errorf("%w, and has no GGUF model whose header would describe it", ErrNotHere)
	}
	v, err := choose(found, name.quant)
	if err != nil {
		return Remote{}, err
	}
	m := Remote{Name: withQuant(name.repo, v.label), Path: v.files[0].path, FS: r.fsys, Bytes: totalSize(v.files)}
	m.FS.Generated = map[string]storage.Contents{}
	for _, f := range v.files {
		if err := list.check(f); err != nil {
			return Remote{}, err
		}
		m.FS.Generated[f.path] = remoteFile{f, r.rememberingReader(ctx, r.env.address(name.repo, list.commit, f))}
	}
	return m, nil
}

// rememberingReader fetches each range once, since a header is read several times.
func (r *resolver) rememberingReader(ctx context.Context, address string) func(p []byte, offset int64) error {
	var fetched sync.Map
	return func(p []byte, offset int64) error {
		wanted := byteRange{offset, offset + int64(len(p))}
		data, ok := fetched.Load(wanted)
		if !ok {
			fresh := make([]byte, len(p))
			if err := r.client.readRange(ctx, address, fresh, offset); err != nil {
				return err
			}
			data, _ = fetched.LoadOrStore(wanted, fresh)
		}
		copy(p, data.([]byte))
		return nil
	}
}
