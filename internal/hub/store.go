package hub

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"strata/internal/files/storage"
)

// sharedStore is where huggingface_hub keeps contents for all repositories of a cache:
//
//	blobs/.huggingface-shared-blobs    the layout's version
//	blobs/<xx>/<hash>                  contents, to which a repository's blob is a symbolic link
//	blobs/<xx>/<hash>.refs             a list of those links, which may be out of date
//	blobs/<xx>/<hash>.lock             held while a link is made or the contents are deleted
type sharedStore struct{ cacheDir string }

// target returns the file in the store to which a blob links, if it does and the store's layout is the known one.
func (s sharedStore) target(blob string) (contents string, ok bool) {
	dir := filepath.Join(s.cacheDir, "blobs")
	version, _ := os.ReadFile(filepath.Join(dir, ".huggingface-shared-blobs"))
	link, err := os.Readlink(blob)
	hash := filepath.Base(link)
	if err != nil || strings.TrimSpace(string(version)) != "1" || !isBlobID(hash) {
		return "", false
	}
	contents = filepath.Join(dir, hash[:2], hash)
	return contents, storage.SameFile(blob, contents)
}

// mayUse reports whether a blob of any model, data set or space links to contents, or if that can't be ruled out.
func (s sharedStore) mayUse(contents string, gone map[string]bool) bool {
	repos, err := os.ReadDir(s.cacheDir)
	if err != nil {
		return true
	}
	for _, repo := range repos {
		if !strings.Contains(repo.Name(), "--") {
			continue
		}
		dir := filepath.Join(s.cacheDir, repo.Name(), "blobs")
		blobs, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return true
		}
		for _, blob := range blobs {
			path := filepath.Join(dir, blob.Name())
			if blob.Type() == fs.ModeSymlink && !gone[path] && storage.SameFile(path, contents) {
				return true
			}
		}
	}
	return false
}
