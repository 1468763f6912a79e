package hub

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"strata/internal/files/storage"
)

// pathNoteSuffix ends the name of a path note, and includes the version of its format.
const pathNoteSuffix = ".strata-path-1"

// pathNote names the file that holds an unfinished blob's path in the repository, which its hash doesn't tell.
func (c repoCache) pathNote(f file) string { return filepath.Join(c.lockDir, f.id+pathNoteSuffix) }

// unfinished lists the downloads that were begun here and are wanted, each with the size that it has reached.
func (c repoCache) unfinished(wanted func(file) bool) (files []file) {
	entries, _ := os.ReadDir(c.lockDir)
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), pathNoteSuffix); ok {
			f := file{id: id}
			path, _ := os.ReadFile(c.pathNote(f))
			f.path = string(path)
			f.size = sizeOf(c.partial(f))
			if f.size >= 0 && wanted(f) {
				files = append(files, f)
			}
		}
	}
	return files
}

// duplicate returns the path of the same blob in another repository's cache, if there is one.
func (c repoCache) duplicate(f file) string {
	root := environment{cacheDir: filepath.Dir(c.dir)}
	for _, repo := range reposIn(root.cacheDir) {
		if other := root.cache(repo); other.dir != c.dir && sizeOf(other.blob(f)) == f.size {
			return other.blob(f)
		}
	}
	return ""
}

// linkDuplicate gives this repository a blob that another has, as a hard link: either may then be deleted alone.
func (c repoCache) linkDuplicate(f file) bool {
	duplicate := c.duplicate(f)
	if duplicate == "" {
		return false
	}
	// A second link into the shared store would be unknown to huggingface_hub, which could then delete the contents.
	contents, err := filepath.EvalSymlinks(duplicate)
	return err == nil && c.hardLink(contents, c.blob(f)) == nil
}

// blobOf finds the blob to which a snapshot's file is a link of either kind.
func (c repoCache) blobOf(path string) (file, bool) {
	blobs, _ := listFolder(filepath.Join(c.dir, "blobs"), 0)
	for _, blob := range blobs {
		blob.id = blob.path
		if storage.SameFile(c.blob(blob), path) {
			return blob, true
		}
	}
	return file{}, false
}

// uses reports whether a file of any snapshot, but for those that are gone, links to a blob.
func (c repoCache) uses(blob file, gone map[string]bool) bool {
	return slices.ContainsFunc(c.commits(mainBranch), func(commit string) bool {
		return slices.ContainsFunc(c.files(commit), func(f file) bool {
			return !gone[c.path(commit, f)] && storage.SameFile(c.path(commit, f), c.blob(blob))
		})
	})
}

// removeIfEmpty clears away a repository that has no files left, which huggingface_hub would report as damaged.
func (c repoCache) removeIfEmpty() {
	for _, folder := range []string{"snapshots", "blobs"} {
		if entries, _ := os.ReadDir(filepath.Join(c.dir, folder)); len(entries) > 0 {
			return
		}
	}
	_ = os.RemoveAll(c.dir)
}
