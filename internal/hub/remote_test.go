package hub

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestRepositoryErrors(t *testing.T) {
	h := hubWithModel(t)
	h.publish("org/empty", map[string]string{"README.md": "", "pytorch_model.bin": "", "config.json": ""})
	h.publish("org/partial", map[string]string{"m-00001-of-00003.gguf": "", "m-00003-of-00003.gguf": ""})
	h.wantError("org/absent", "has no such repository (a private one needs HF_TOKEN)")
	h.wantError("org/repo@v2", "org/repo@v2: the repository has no such revision")
	h.wantError("org/repo:Q9", "org/repo:Q9: there is no quantisation Q9, only Q8_0 (20 B)")
	h.wantError("org/empty", "neither a GGUF model nor a safetensors checkpoint")
	h.wantError("org/partial", "only 2 of the 3 shards")
	h.wantDownloads()
	h.goDown()
	h.wantError(testRepo, "cannot reach 127.0.0.1")
	h.env["HF_ENDPOINT"] = "mirror"
	h.wantError(testRepo, "HF_ENDPOINT is not an http")
}

func TestBadListingsWriteNothing(t *testing.T) {
	commit := strings.Repeat("a", 40)
	answer := func(commit, gated, name, id string) string {
		return fmt.Sprintf(`{"sha":%q,"gated":%s,"siblings":[{"rfilename":%q,"size":1,"lfs":{"sha256":%q}}]}`,
			commit, gated, name, id)
	}
	cases := map[string]string{
		"<html>Sign in</html>":                                      "does not answer like a Hugging Face hub",
		answer("../x", "false", "m.gguf", sha256Of("")):             "no valid commit",
		answer(commit, "false", "m.gguf", "../x"):                   "no valid checksum",
		answer(commit, `"auto"`, "m.gguf", strings.Repeat("*", 64)): "gated",
	}
	for _, name := range []string{"../m.gguf", "a/../../m.gguf", "/m.gguf", `..\m.gguf`, "a\nb.gguf"} {
		cases[answer(commit, "false", name, sha256Of(""))] = "refusing the file name"
	}
	for body, want := range cases {
		h := newMockHub(t)
		h.intercept(func(w http.ResponseWriter, r *http.Request) bool {
			send(200, body)(w, r)
			return true
		})
		h.wantError(testRepo, want)
		h.wantDownloads()
		wantFiles(t, h.env["HF_HOME"], 0)
	}
}

func TestWorksWithoutTheHub(t *testing.T) {
	h := newMockHub(t)
	h.publish(testRepo, map[string]string{"m-Q8_0.gguf": "eight", "m-Q6_K.gguf": "six", "m-Q4_K_M.gguf": "four"})
	h.resolve("org/repo:Q8_0")
	h.wantModel(testRepo, "eight") // the one that is here, not the default
	h.wantDownloads("m-Q8_0.gguf")

	// The branch moves on to a snapshot without the first model.
	h.publish(testRepo, map[string]string{"m-Q8_0.gguf": "eight", "m-Q6_K.gguf": "six"})
	h.resolve("org/repo:Q6_K")
	h.goDown()
	h.wantModel("org/repo:q8_0", "eight")
	h.wantTold("using the cached copy of org/repo:")

	h.env["HF_HUB_OFFLINE"] = "1"
	h.taken()
	h.wantModel("org/repo:Q8_0", "eight")
	h.wantError("org/repo:Q4_K_M", "not in the cache, and HF_HUB_OFFLINE")
	if n := len(h.taken()); n != 0 {
		t.Errorf("%d requests while offline", n)
	}
}

func TestUpdates(t *testing.T) {
	const first, second = "m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf"
	h := newMockHub(t)
	oldest := h.publish(testRepo, map[string]string{first: "one", second: "table"})
	h.wantModel(testRepo, "one")
	h.wantDownloads(first, second)

	h.publish(testRepo, map[string]string{first: "two", second: "table"})
	h.wantModel(testRepo, "two")
	if runtime.GOOS != "windows" { // without links, snapshots share nothing
		h.wantDownloads(first)
	}
	h.taken()

	h.publish(testRepo, map[string]string{first: "three", second: "table"})
	h.change(func() { h.claimed[first] = 40e9 })
	h.wantModel(testRepo, "two")
	h.wantTold("a download of 40.0 GB; ask for it with --model org/repo@main:Q8_0")
	h.wantModel("org/repo@"+oldest, "one")
	h.wantDownloads()

	h.change(func() { h.claimed[first] = unaskedLimit + 1 })
	h.resolve("org/repo@main:Q8_0")
	if h.told("a download of 2.00 GB") {
		t.Error("an update that was asked for was held back")
	}
}

func TestLastModel(t *testing.T) {
	h := hubWithModel(t)
	must(t, Remember(h.stateDir, h.resolve(testRepo)))
	for path, want := range map[string]os.FileMode{h.stateDir: 0o700, filepath.Join(h.stateDir, lastModelFile): 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want && runtime.GOOS != "windows" {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
	h.taken()
	if m := h.wantModel("", weights); m.Name != "org/repo:Q8_0" || len(h.taken()) != 0 {
		t.Errorf("%+v, or the hub was asked", m)
	}

	must(t, os.RemoveAll(h.cachePath()))
	h.change(func() { h.claimed[weightsName] = unaskedLimit + 1 })
	h.wantError("", "a download of 2.00 GB; ask for it with --model org/repo:Q8_0")
	h.wantDownloads()
	h.change(func() { clear(h.claimed) })
	h.wantModel("", weights)
}

func TestLastModelIsALocalFile(t *testing.T) {
	h, dir := newMockHub(t), writeFiles(t, t.TempDir(), map[string]string{"m.gguf": weights})
	t.Chdir(dir)
	must(t, Remember(h.stateDir, h.resolve("m.gguf")))
	t.Chdir(t.TempDir())
	must(t, os.Remove(h.wantModel("", weights).Path))
	h.wantError("", "the last model used is not available, so name one with --model")
}

func TestDamagedLastModelIsIgnored(t *testing.T) {
	for _, edit := range [][2]string{{"}", ""}, {`"version":1`, `"version":2`}, {"org/repo", "org/other"}} {
		h := hubWithModel(t)
		h.publish(starters[0].repo, map[string]string{weightsName: "starter"})
		must(t, Remember(h.stateDir, h.resolve(testRepo)))
		stored := read(t, filepath.Join(h.stateDir, lastModelFile))
		writeFiles(t, h.stateDir, map[string]string{lastModelFile: strings.Replace(stored, edit[0], edit[1], 1)})
		h.wantModel("", "starter")
		h.wantTold("damaged, or from another version")
	}
}

func TestStarters(t *testing.T) {
	h := newMockHub(t)
	h.wantError("", "no starter model could be had")

	// The first is absent and the second too large.
	h.publish(starters[1].repo, map[string]string{"large-Q8_0.gguf": "large"})
	h.publish(starters[2].repo, map[string]string{weightsName: weights})
	h.change(func() { h.claimed["large-Q8_0.gguf"] = unaskedLimit + 1 })
	h.wantModel("", weights)
	h.wantDownloads(weightsName)

	h.goDown()
	h.wantModel("", weights)
	if n := len(h.taken()); n != 3 {
		t.Errorf("%d requests to a hub that is down", n)
	}
}
