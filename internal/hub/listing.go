package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
)

// Bounds on what a broken mirror can make us hold. A page of a thousand files has about 300 kB.
const (
	maxPageBytes = 32 << 20
	maxPages     = 100
	maxFileBytes = 1 << 50
)

var (
	isCommit = regexp.MustCompile(`^[0-9a-f]{40}$`).MatchString
	isBlobID = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`).MatchString
	nextLink = regexp.MustCompile(`<([^>]+)>\s*;\s*rel="?next\b`)
)

// listing is a repository at one commit.
type listing struct {
	commit string
	files  []file
	gated  bool
}

// check refuses a file that cannot be stored safely or verified. Its name and id become paths.
func (l listing) check(f file) error {
	safeName := fs.ValidPath(f.path) && filepath.IsLocal(f.path) &&
		!strings.Contains(f.path, `\`) && printable(f.path) == f.path
	switch {
	case !safeName:
		return fmt.Errorf("refusing the file name %q, which could lead out of the cache", f.path)
	case !isBlobID(f.id) && l.gated: // the hub masks hashes from those without access
		return errGated
	case !isBlobID(f.id) || f.size < 0 || f.size > maxFileBytes:
		return fmt.Errorf("the hub gives no valid checksum and size for %s", f.path)
	}
	return nil
}

// list asks for the commit of a revision and its files.
func (c *client) list(ctx context.Context, name repoName) (list listing, err error) {
	if c.unavailable != nil {
		return listing{}, c.unavailable
	}
	err = c.retry(ctx, func() (bool, error) {
		list, err = c.listOnce(ctx, name)
		return false, err
	})
	if _, ok := errors.AsType[transientError](err); ok {
		c.unavailable = err
	}
	return list, err
}

func (c *client) listOnce(ctx context.Context, name repoName) (listing, error) {
	var info struct {
		SHA      string
		Gated    any // false, "auto" or "manual"
		Siblings []struct {
			RFilename, BlobID string
			Size              int64
			LFS               *struct{ SHA256 string }
		}
	}
	api := c.env.endpoint + "/api/models/" + name.repo
	if _, err := c.page(ctx, api+"/revision/"+url.PathEscape(name.ref())+"?blobs=true", &info); err != nil {
		return listing{}, err
	}
	if !isCommit(info.SHA) {
		return listing{}, fmt.Errorf("%s gives no valid commit for the repository", c.host())
	}
	list := listing{commit: info.SHA, gated: info.Gated != nil && info.Gated != false}
	described := len(info.Siblings) > 0
	for _, s := range info.Siblings {
		f := file{s.RFilename, s.Size, s.BlobID}
		if s.LFS != nil {
			f.id = s.LFS.SHA256
		}
		list.files = append(list.files, f)
		described = described && f.id != ""
	}
	if described {
		return list, nil
	}
	// Some mirrors ignore blobs=true.
	var err error
	list.files, err = c.tree(ctx, api+"/tree/"+list.commit+"?recursive=true")
	return list, err
}

func (c *client) tree(ctx context.Context, address string) (files []file, err error) {
	for range maxPages {
		var entries []struct {
			Type, Path, OID string
			Size            int64
			LFS             *struct{ OID string }
		}
		address, err = c.page(ctx, address, &entries)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			if e.LFS != nil {
				e.OID = e.LFS.OID
			}
			if e.Type == "file" {
				files = append(files, file{e.Path, e.Size, e.OID})
			}
		}
		if address == "" {
			return files, nil
		}
	}
	return nil, fmt.Errorf("the list of files runs past %d pages", maxPages)
}

// page decodes one JSON answer and returns the address of the next page, if there is one.
func (c *client) page(ctx context.Context, address string, into any) (next string, err error) {
	err = c.get(ctx, address, byteRange{}, func(resp *http.Response) error {
		body, err := io.ReadAll(io.LimitReader(resp.Body, maxPageBytes))
		if err != nil {
			return err
		}
		if json.Unmarshal(body, into) != nil {
			return fmt.Errorf("%s does not answer like a Hugging Face hub; check HF_ENDPOINT and any proxy", c.host())
		}
		if link := nextLink.FindStringSubmatch(resp.Header.Get("Link")); link != nil {
			// Only the cursor is taken: a mirror may pass on a link to the hub that it stands in for.
			path, _, _ := strings.Cut(address, "?")
			_, query, _ := strings.Cut(link[1], "?")
			next = path + "?" + query
		}
		return nil
	})
	return next, err
}
