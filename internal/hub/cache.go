package hub

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// repoCache is one repository's part of the Hugging Face cache, which other tools read and write too:
//
//	models--org--repo/blobs/<id>                   contents, named by their hash
//	models--org--repo/snapshots/<commit>/<path>    links to blobs
//	models--org--repo/refs/<branch>                a commit
//	.locks/models--org--repo/<id>.lock             held while a blob is written or linked
type repoCache struct {
	repo, name, dir, lockDir string
	symlink, hardLink        func(target, link string) error
}

// maxRepoDepth bounds the walk through a snapshot, which follows links.
const maxRepoDepth = 8

func (env environment) cache(repo string) repoCache {
	name := "models--" + strings.ReplaceAll(repo, "/", "--")
	return repoCache{
		repo:     repo,
		name:     name,
		dir:      filepath.Join(env.cacheDir, name),
		lockDir:  filepath.Join(env.cacheDir, ".locks", name),
		symlink:  os.Symlink,
		hardLink: os.Link,
	}
}

func (c repoCache) snapshot(commit string) string { return filepath.Join(c.dir, "snapshots", commit) }
func (c repoCache) path(commit string, f file) string {
	return filepath.Join(c.snapshot(commit), f.path)
}
func (c repoCache) blob(f file) string     { return filepath.Join(c.dir, "blobs", f.id) }
func (c repoCache) partial(f file) string  { return c.blob(f) + ".incomplete" }
func (c repoCache) lockFile(f file) string { return filepath.Join(c.lockDir, f.id+".lock") }

func (c repoCache) files(commit string) []file {
	files, _ := listFolder(c.snapshot(commit), maxRepoDepth)
	return files
}

// commit returns the commit that ref names, or named when it was last fetched. It is empty if that is not known.
func (c repoCache) commit(ref string) string {
	if isCommit(ref) {
		return ref
	}
	stored, _ := os.ReadFile(filepath.Join(c.dir, "refs", ref))
	if commit := strings.TrimSpace(string(stored)); isCommit(commit) {
		return commit
	}
	return ""
}

// commits lists the snapshots that may stand for ref, best first. For the main branch any will do:
// fetching one file moves the branch on, and leaves the others in an older snapshot.
func (c repoCache) commits(ref string) []string {
	var commits []string
	if commit := c.commit(ref); commit != "" {
		commits = append(commits, commit)
	}
	if ref != mainBranch {
		return commits
	}
	var others []string
	changed := map[string]time.Time{}
	entries, _ := os.ReadDir(filepath.Join(c.dir, "snapshots"))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && isCommit(entry.Name()) && !slices.Contains(commits, entry.Name()) {
			others = append(others, entry.Name())
			changed[entry.Name()] = info.ModTime()
		}
	}
	slices.SortStableFunc(others, func(a, b string) int { return changed[b].Compare(changed[a]) })
	return append(commits, others...)
}

// setRef records the commit of a branch. It ignores errors, since a read-only cache is still usable.
func (c repoCache) setRef(ref, commit string) {
	if c.commit(ref) == commit {
		return
	}
	path := filepath.Join(c.dir, "refs", ref)
	_ = os.MkdirAll(filepath.Dir(path), sharedFolder)
	_ = writeFile(path, sharedFile, func(w io.Writer) error {
		_, err := io.WriteString(w, commit) // no newline: huggingface_hub would read it as part of the commit
		return err
	})
}

// has reports whether a snapshot holds the file. Its hash was checked by whoever downloaded it.
func (c repoCache) has(commit string, f file) bool { return sizeOf(c.path(commit, f)) == f.size }

// missingBytes is how much of the files is still to be downloaded.
func (c repoCache) missingBytes(commit string, files []file) (missing int64) {
	for _, f := range files {
		if c.has(commit, f) || sizeOf(c.blob(f)) == f.size || c.duplicate(f) != "" {
			continue
		}
		missing += f.size
		if held := sizeOf(c.partial(f)); held > 0 && held <= f.size {
			missing -= held
		}
	}
	return missing
}

// link puts a blob into a snapshot. Without symbolic links, as is usual on Windows, a hard link does as well.
// With neither, a fresh blob is moved there; an older one is copied, since other snapshots may point to it.
func (c repoCache) link(commit string, f file, fresh bool) error {
	path := c.path(commit, f)
	if err := os.MkdirAll(filepath.Dir(path), sharedFolder); err != nil {
		return err
	}
	target, err := filepath.Rel(filepath.Dir(path), c.blob(f))
	if err != nil {
		return err
	}
	_ = os.Remove(path) // a broken link, or a file of the wrong size
	// Some file systems accept a link and then can't follow it.
	if c.symlink(target, path) == nil && c.has(commit, f) {
		return nil
	}
	_ = os.Remove(path)
	if c.hardLink(c.blob(f), path) == nil {
		return nil
	}
	if fresh {
		return os.Rename(c.blob(f), path)
	}
	blob, err := os.Open(c.blob(f))
	if err != nil {
		return err
	}
	defer blob.Close()
	return writeFile(path, sharedFile, func(w io.Writer) error {
		_, err := io.Copy(w, blob)
		return err
	})
}
