package hub

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// storeHash stands for a Xet hash, which is not the blob's SHA-256.
var storeHash = strings.Repeat("ab", 32)

// hubWithSharedStore has a downloaded model, laid out as huggingface_hub 2.8 does. It returns the contents' path.
func hubWithSharedStore(t *testing.T) (h *mockHub, contents string) {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("the store is made of symbolic links")
	}
	h = hubWithModel(t)
	h.resolve(testRepo)
	store := writeFiles(t, h.cachePath("../blobs"), map[string]string{
		".huggingface-shared-blobs": "1\n",
		"ab/" + storeHash + ".refs": "models--org--repo/blobs/" + sha256Of(weights) + "\n",
	})
	contents = filepath.Join(store, "ab", storeHash)
	must(t, os.Rename(h.cachePath("blobs", sha256Of(weights)), contents))
	linkToStore(t, h.cachePath())
	return h, contents
}

func linkToStore(t *testing.T, repo string) (link string) {
	t.Helper()
	link = filepath.Join(repo, "blobs", sha256Of(weights))
	must(t, os.MkdirAll(filepath.Dir(link), 0o700))
	must(t, os.Symlink("../../blobs/ab/"+storeHash, link))
	return link
}

func TestRemovingFreesTheSharedStore(t *testing.T) {
	h, contents := hubWithSharedStore(t)
	h.wantFreed(testRepo, len(weights))
	if isFile(contents) || isFile(contents+".refs") {
		t.Error("the contents or their list of links remain")
	}
}

func TestRemovingKeepsWhatOthersUseOfTheSharedStore(t *testing.T) {
	for _, other := range []string{"models--org--other", "datasets--squad"} {
		h, _ := hubWithSharedStore(t)
		link := linkToStore(t, h.cachePath("..", other))
		h.wantFreed(testRepo, 0)
		if read(t, link) != weights {
			t.Errorf("%s was damaged", other)
		}
	}
}

func TestAnUnknownStoreIsLeftAlone(t *testing.T) {
	h, contents := hubWithSharedStore(t)
	writeFiles(t, h.cachePath("../blobs"), map[string]string{".huggingface-shared-blobs": "2\n"})
	h.wantFreed(testRepo, 0)
	if !isFile(contents) {
		t.Error("the contents were deleted")
	}
}

func TestADuplicateOutlivesTheSharedStore(t *testing.T) {
	h, contents := hubWithSharedStore(t)
	h.publish("org/other", map[string]string{weightsName: weights})
	h.taken()
	other := h.resolve("org/other")
	h.wantDownloads()
	must(t, os.Remove(contents)) // as huggingface_hub would, with the last link that it knows
	if read(t, other.Path) != weights {
		t.Error("the other model was damaged")
	}
}

func TestOnlyTheLastNameOfAFileFreesIt(t *testing.T) {
	h := hubWithModel(t)
	h.resolve(testRepo)
	must(t, os.Link(h.cachePath("blobs", sha256Of(weights)), filepath.Join(t.TempDir(), "mine.gguf")))
	h.wantFreed(testRepo, 0)

	h.resolve(testRepo)
	writeFiles(t, h.cachePath("../models--org--copy/blobs"), map[string]string{sha256Of(weights): weights})
	h.wantFreed(testRepo, len(weights))
}
