package hub

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"strata/internal/files/gguf"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/hub/convert/converttest"
)

const towerPath = "mmproj-Qwen3.8-Flash-Next-BF16.gguf"

func seeingModel(t *testing.T, name string) string {
	t.Helper()
	meta := gguf.Metadata{"general.architecture": "qwen35", "general.name": name, "qwen35.embedding_length": uint32(64)}
	return header(t, meta, "blk.0.attn_norm.weight")
}

// towerFile fits seeingModel, unless it is changed.
func towerFile(t *testing.T, name string, changes gguf.Metadata) string {
	t.Helper()
	meta := gguf.Metadata{
		"general.architecture": "clip", "general.name": name, "general.file_type": uint32(32),
		"clip.projector_type": "qwen3vl_merger", "clip.vision.projection_dim": uint32(64),
	}
	maps.Copy(meta, changes)
	return header(t, meta, "v.blk.0.attn_qkv.weight")
}

// towerOf resolves a model, and returns its tower's path.
func (h *mockHub) towerOf(model, named string) (string, error) {
	h.t.Helper()
	m := h.resolve(model)
	files, err := gguf.Open(h.resolver().fsys, m.Path)
	must(h.t, err)
	defer files.Close()
	return h.resolver().tower(h.t.Context(), m, files, named)
}

func (h *mockHub) wantTower(model, suffix string) string {
	h.t.Helper()
	got, err := h.towerOf(model, "")
	if err != nil || (got == "") != (suffix == "") || !strings.HasSuffix(filepath.ToSlash(got), suffix) {
		h.t.Errorf("%s has the tower %q, %v; want %q\n%s", model, got, err, suffix, &h.output)
	}
	return got
}

func (h *mockHub) pull(name string) {
	h.t.Helper()
	r := h.resolver()
	r.pulling = true
	_, err := r.resolve(h.t.Context(), name)
	must(h.t, err)
}

func TestATowerBesideTheModel(t *testing.T) {
	type files = map[string]string
	const own = "Qwen3.6-35B-A3B"
	tower := func(name string) string { return towerFile(t, name, nil) }
	typed := func(fileType uint32) string { return towerFile(t, own, gguf.Metadata{"general.file_type": fileType}) }
	changed := func(key string, value any) files {
		return files{"p.gguf": towerFile(t, own, gguf.Metadata{key: value})}
	}
	for name, c := range map[string]struct {
		files      files
		want, told string
	}{
		"by its header":   {files{"eyes.GGUF": tower(own)}, "eyes.GGUF", ""},
		"by its name":     {files{"mmproj-qwen3.6-35b-a3b-f16.gguf": tower("checkpoint-7")}, "f16.gguf", ""},
		"a base model's":  {files{"p.gguf": tower("Qwen3.6 35B")}, "p.gguf", ""},
		"with no name":    {files{"mmproj-model-f16.gguf": tower("Hf")}, "f16.gguf", ""},
		"best precision":  {files{"a.gguf": typed(7), "b.gguf": typed(1), "c.gguf": typed(0)}, "b.gguf", ""},
		"among others'":   {files{"a.gguf": tower("Qwen3.5-35B-A3B"), "b.gguf": typed(7)}, "b.gguf", ""},
		"an equal width":  {files{"mmproj-F16.gguf": tower("Qwen3.5-35B-A3B")}, "", "add --mmproj"},
		"a family's name": {files{"mmproj-F16.gguf": tower("Qwen3.6")}, "", "add --mmproj"},
		"either model's": {
			files{"mmproj-F16.gguf": tower(""), "other.gguf": seeingModel(t, "other")}, "", "add --mmproj",
		},
		"only named so": {files{"mmproj-F16.gguf": seeingModel(t, own)}, "", ""},
		"cut short":     {files{"p.gguf": strings.TrimRight(tower(own), "\x00")}, "", "download it again"},
		"another width": {changed("clip.vision.projection_dim", uint32(96)), "", "another model's"},
		"another kind":  {changed("clip.projector_type", "gemma3"), "", "gemma3"},
		"deepstack":     {changed("clip.vision.is_deepstack_layers", []bool{false, true}), "", "deepstack"},
	} {
		t.Run(name, func(t *testing.T) {
			h, dir := newMockHub(t), writeFiles(t, t.TempDir(), c.files)
			writeFiles(t, dir, files{"m-Q4_K_M.gguf": seeingModel(t, own), "m-Q8_0.gguf": seeingModel(t, own)})
			h.wantTower(filepath.Join(dir, "m-Q4_K_M.gguf"), c.want)
			if h.wantTold(c.told); c.told == "" && h.output.Len() > 0 {
				t.Errorf("told %s", &h.output)
			}
		})
	}
	dir := writeFiles(t, t.TempDir(), files{
		"UD-Q4_K_XL/m.gguf": seeingModel(t, own), "elsewhere/m.gguf": seeingModel(t, own), "p.gguf": tower(own),
	})
	newMockHub(t).wantTower(filepath.Join(dir, "UD-Q4_K_XL"), "p.gguf")
	newMockHub(t).wantTower(filepath.Join(dir, "elsewhere"), "")
}

func TestANamedTowerIsChecked(t *testing.T) {
	h := newMockHub(t)
	dir := writeFiles(t, t.TempDir(), map[string]string{
		"m.gguf": seeingModel(t, "mine"), "own.gguf": towerFile(t, "mine", nil), "far/p.gguf": towerFile(t, "far", nil),
		"wide/p.gguf": towerFile(t, "", gguf.Metadata{"clip.vision.projection_dim": uint32(96)}), "empty/text": "",
	})
	for named, want := range map[string]string{
		"far/p.gguf": "p.gguf <nil>", "far": "p.gguf <nil>", "wide/p.gguf": "gives 96", "wide": "gives 96",
		"m.gguf": "a model, not a vision tower", "gone": "no such file", "empty": "holds neither",
	} {
		path, err := h.towerOf(filepath.Join(dir, "m.gguf"), filepath.Join(dir, named))
		if got := fmt.Sprint(path, " ", err); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %q", named, got, want)
		}
	}
	if path, err := h.towerOf(filepath.Join(dir, "m.gguf"), NoTower); path != "" || err != nil {
		t.Errorf("got %s, %v for none", path, err)
	}
}

func TestOllamasTowers(t *testing.T) {
	hash := func(digit string) string { return strings.Repeat(digit, 64) }
	manifest := func(model, projector string) string {
		return fmt.Sprintf(`{"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:%s"},
			{"mediaType": "application/vnd.ollama.image.projector", "digest": "sha256:%s"}]}`, model, projector)
	}
	whole := gguf.Metadata{"general.architecture": "qwen35", "qwen35.vision.block_count": uint32(1)}
	dir := writeFiles(t, t.TempDir(), map[string]string{
		"blobs/sha256-" + hash("1"):                 seeingModel(t, "a"),
		"blobs/sha256-" + hash("2"):                 towerFile(t, "b", nil),
		"blobs/sha256-" + hash("3"):                 towerFile(t, "c", nil),
		"blobs/sha256-" + hash("4"):                 header(t, whole, "blk.0.attn_norm.weight", "v.patch_embed.weight"),
		"blobs/sha256-" + hash("5"):                 seeingModel(t, "blind"),
		"manifests/example.com/library/another/4b":  manifest(hash("9"), hash("2")),
		"manifests/example.com/library/qwen3.5/35b": manifest(hash("1"), hash("3")),
	})
	for model, want := range map[string]string{"1": hash("3"), "4": hash("4"), "5": ""} {
		newMockHub(t).wantTower(filepath.Join(dir, "blobs", "sha256-"+hash(model)), want)
	}
}

func TestTheCataloguesTowerIsAddedOnlyByPull(t *testing.T) {
	h, model, tower := hubWithReleases(t), seeingModel(t, "a"), towerFile(t, "b", nil)
	h.commits[coderCommit][istaShard("IQ1_M", 1)] = model
	h.pull(coder)
	h.wantTold("reads no pictures unless --mmproj")
	h.taken()

	h.change(func() { h.commits[istaCommit][towerPath] = tower })
	h.wantTower(coder, "")
	if requests := h.taken(); len(requests) > 0 || len(h.resolver().usable()) != 1 {
		t.Errorf("%d requests to start a model that is here, among %v", len(requests), h.resolver().usable())
	}
	h.pull(coder)
	h.wantDownloads(towerPath)
	h.wantTower(coder, towerPath)

	h.wantModel(small, "small")
	h.wantFreed(small, len("small"))
	h.wantTower(coder, towerPath)
	h.wantFreed(coder, len(model+tableContents+draftContents+tower))
	wantFiles(t, filepath.Join(h.env["HF_HOME"], "hub"), 0)

	h.taken()
	h.wantModel(small, "small")
	h.wantDownloads(istaShard("Q2_0", 1), istaShard("Q2_0", 2), draftPath, towerPath)
}

func TestARepositorysTowerComesAndGoesWithItsModels(t *testing.T) {
	h, four, eight, tower := newMockHub(t), seeingModel(t, "m"), seeingModel(t, "M"), towerFile(t, "other", nil)
	files := map[string]string{"m-Q4_0.gguf": four, "m-Q8_0.gguf": eight}
	h.publish(testRepo, files)
	h.wantTower(testRepo, "")

	files = maps.Clone(files)
	files["mmproj-F16.gguf"] = tower
	files["mmproj-F32.gguf"] = towerFile(t, "larger", nil)
	h.publish(testRepo, files)
	h.wantTower(testRepo, "")
	h.pull(testRepo)
	h.wantTower(testRepo, "mmproj-F16.gguf")
	h.wantTower("org/repo:q8_0", "mmproj-F16.gguf")
	h.wantFreed("org/repo:q8_0", len(eight))
	h.wantFreed(testRepo, len(four+tower))
	h.wantTower(testRepo, "mmproj-F16.gguf")
}

// seeingCheckpoint returns a folder with a checkpoint that has a whole tower.
func seeingCheckpoint(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "tiny")
	must(t, os.CopyFS(dir, os.DirFS("../../testdata/qwen35-tiny")))
	must(t, os.Remove(filepath.Join(dir, "model.gguf")))
	tower := gguftest.Load(t, "../../testdata/qwen4exp-vision/mmproj-qwen4exp-tiny-BF16.gguf")
	const width = 64 // of the text model, where the tower's was 96
	tower.Meta["clip.vision.projection_dim"] = uint32(width)
	for _, name := range []string{"mm.2.weight", "mm.2.bias"} {
		tensor := tower.Tensor(name)
		tensor.Data = tensor.Data[:len(tensor.Data)/96*width]
		tensor.Shape[len(tensor.Shape)-1] = width
	}
	converttest.AddTower(t, dir, tower)
	return dir
}

func TestAnImportGainsItsTowerAndIsNotRepeated(t *testing.T) {
	h, dir := newMockHub(t), seeingCheckpoint(t)
	files := map[string]string{}
	listed, _ := listFolder(dir, 0)
	for _, f := range listed {
		files[f.path] = read(t, filepath.Join(dir, f.path))
	}
	h.publish(testRepo, files)
	for name, add := range map[string]func(){testRepo: func() { h.pull(testRepo) }, dir + ":Q8_0": func() {}} {
		// Without its tower, an import is as earlier versions left it.
		must(t, os.Remove(h.wantTower(name, towerSuffix)))
		path := h.resolve(name).Path
		before, err := os.Stat(path)
		must(t, err)
		add()
		h.wantTower(name, towerSuffix)
		if after, err := os.Stat(path); err != nil || !os.SameFile(before, after) {
			t.Errorf("%s was imported again: %v", name, err)
		}
		wantFiles(t, filepath.Dir(path), 2)
	}
	if path, err := h.towerOf(testRepo, dir); err != nil || !strings.Contains(path, "tower--") {
		t.Errorf("got %s, %v for a checkpoint as the tower", path, err)
	}
	want := h.resolver().freeable(testRepo)
	h.wantFreed(testRepo, int(want))
	wantFiles(t, filepath.Join(h.env["HF_HOME"], "hub"), 0)
	wantFiles(t, filepath.Join(h.stateDir, "imports", "models--org--repo", "float"), 0)
}
