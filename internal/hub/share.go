package hub

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// labelSuffix ends the name of a note that says which file an unfinished blob will be. It includes the note's version.
const labelSuffix = ".strata-path-1"

func (c repoCache) label(f file) string { return filepath.Join(c.lockDir, f.id+labelSuffix) }

// unfinished lists the downloads that were begun here and are wanted, each with the size that it has reached.
func (c repoCache) unfinished(wanted func(file) bool) (files []file) {
	entries, _ := os.ReadDir(c.lockDir)
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), labelSuffix); ok {
			f := file{id: id}
			path, _ := os.ReadFile(c.label(f))
			if f.path, f.size = string(path), sizeOf(c.partial(f)); f.size >= 0 && wanted(f) {
				files = append(files, f)
			}
		}
	}
	return files
}

// twin returns the path of the same blob in another repository's cache, if there is one.
func (c repoCache) twin(f file) string {
	root := environment{cacheDir: filepath.Dir(c.dir)}
	for _, repo := range reposIn(root.cacheDir) {
		if other := root.cache(repo); other.dir != c.dir && sizeOf(other.blob(f)) == f.size {
			return other.blob(f)
		}
	}
	return ""
}

// borrow gives this repository a blob that another has, as a hard link: either may then be deleted alone.
func (c repoCache) borrow(f file) bool {
	twin := c.twin(f)
	return twin != "" && c.hardLink(twin, c.blob(f)) == nil
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

// blobOf finds the blob to which a snapshot's file is a link of either kind.
func (c repoCache) blobOf(path string) (file, bool) {
	blobs, _ := listFolder(filepath.Join(c.dir, "blobs"), 0)
	for _, blob := range blobs {
		if blob.id = blob.path; sameFile(c.blob(blob), path) {
			return blob, true
		}
	}
	return file{}, false
}

func (c repoCache) uses(blob file) bool {
	return slices.ContainsFunc(c.commits(mainBranch), func(commit string) bool {
		return slices.ContainsFunc(c.files(commit), func(f file) bool { return sameFile(c.path(commit, f), c.blob(blob)) })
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
