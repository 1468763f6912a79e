package hub

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func TestParseRepoName(t *testing.T) {
	for text, want := range map[string]repoName{
		"Qwen/Qwen3.5-0.8B":                 {repo: "Qwen/Qwen3.5-0.8B"},
		"a/b:UD-Q4_K_XL":                    {repo: "a/b", quant: "UD-Q4_K_XL"},
		"a/b@refs/pr/1:sub/m.gguf":          {repo: "a/b", revision: "refs/pr/1", quant: "sub/m.gguf"},
		"hf.co/a/b:Q8_0":                    {repo: "a/b", quant: "Q8_0"},
		"https://huggingface.co/a/b":        {repo: "a/b"},
		"https://huggingface.co/a/b/m.gguf": {},
		"models/m.gguf":                     {},
		"./a":                               {},
		"../a":                              {},
		"/a/b":                              {},
		"a":                                 {},
		"a/b--c":                            {},
		"a/b@../x":                          {},
		`C:\models\m`:                       {},
	} {
		if got, ok := parseRepoName(text); got != want || ok != (want != repoName{}) {
			t.Errorf("%s: got %#v, %v", text, got, ok)
		}
	}
}

func TestChoose(t *testing.T) {
	const (
		ista = `IQ3_S/M-GSQ-RCO-IQ3_S-00001-of-00002.gguf IQ3_S/M-GSQ-RCO-IQ3_S-00002-of-00002.gguf
			IQ2_XS/M-GSQ-RCO-IQ2_XS-00002-of-00002.gguf IQ2_XS/M-GSQ-RCO-IQ2_XS-00001-of-00002.gguf mmproj-M-BF16.gguf`
		unsloth = `MTP/mtp-M-shared-Q8_0.gguf imatrix_unsloth.gguf mmproj-F16.gguf M-MTP-Q8_0.gguf
			M-UD-Q4_K_XL.gguf M-UD-Q6_K_XL.gguf M-Q6_K.gguf M-IQ4_XS.gguf M-UD-IQ4_XS.gguf M-BF16.gguf`
		twice = "m-q4_k_m.gguf m-q4_k_m-00001-of-00002.gguf m-q4_k_m-00002-of-00002.gguf m-fp16.gguf"
	)
	for _, c := range []struct{ files, want, chosen string }{
		{ista, "", "IQ2_XS: IQ2_XS/M-GSQ-RCO-IQ2_XS-00001-of-00002.gguf of 2"},
		{ista, "iq3_s", "IQ3_S: IQ3_S/M-GSQ-RCO-IQ3_S-00001-of-00002.gguf of 2"},
		{ista, "M-GSQ-RCO-IQ3_S-00002-of-00002.gguf", "IQ3_S: IQ3_S/M-GSQ-RCO-IQ3_S-00001-of-00002.gguf of 2"},
		{ista, "BF16", "there is no quantisation BF16, only IQ2_XS (7 B), IQ3_S (3 B)"},
		{unsloth, "", "UD-Q4_K_XL: M-UD-Q4_K_XL.gguf of 1"},
		{unsloth, "Q4_K_XL", "UD-Q4_K_XL: M-UD-Q4_K_XL.gguf of 1"},
		{unsloth, "Q8_0", "Q8_0: M-MTP-Q8_0.gguf of 1"},
		{unsloth, "Q6_K", "Q6_K: M-Q6_K.gguf of 1"},
		{unsloth, "IQ4_XS", "IQ4_XS: M-IQ4_XS.gguf of 1"},
		{unsloth, "ud-iq4_xs", "UD-IQ4_XS: M-UD-IQ4_XS.gguf of 1"},
		{unsloth, "F16", "there is no quantisation F16"},
		{unsloth, "Q4_K", "there is no quantisation Q4_K"},
		{twice, "Q4_K_M", "Q4_K_M: m-q4_k_m.gguf of 1"},
		{"m.Q8_0.gguf v2/m.Q8_0.gguf", "Q8_0",
			"Q8_0 fits several models; after the colon name one of m.Q8_0 (1 B), v2/m.Q8_0 (2 B)"},
		{"m.Q8_0.gguf v2/m.Q8_0.gguf", "m.Q8_0", "m.Q8_0: m.Q8_0.gguf of 1"},
		{"m.Q8_0.gguf v2/m.Q8_0.gguf", "v2", "v2/m.Q8_0: v2/m.Q8_0.gguf of 1"},
		{"m.imatrix.gguf m-TQ1_0.gguf m-Q4_K_M-00001-of-00002.gguf m-F16.gguf m-F32.gguf", "", "F16: m-F16.gguf of 1"},
		{"m-F16-imatrix-Q4_0.gguf", "Q4_0", "Q4_0: m-F16-imatrix-Q4_0.gguf of 1"},
		{"Q5_K_M/model.gguf", "Q5_K_M", "Q5_K_M: Q5_K_M/model.gguf of 1"},
		{"Qwen3.GGUF", "", "Qwen3: Qwen3.GGUF of 1"},
	} {
		var files []file
		for i, name := range strings.Fields(c.files) {
			files = append(files, file{path: name, size: int64(i + 1)})
		}
		v, err := choose(variants(files), c.want)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%s: %s of %d", v.label, v.files[0].path, len(v.files))
		}
		if !strings.HasPrefix(got, c.chosen) {
			t.Errorf("%q: got %s, want %s", c.want, got, c.chosen)
		}
	}
}

func TestLocalNames(t *testing.T) {
	h := newMockHub(t)
	t.Chdir(writeFiles(t, t.TempDir(), map[string]string{
		"org/repo/m-00001-of-00002.gguf": "first", "org/repo/m-00002-of-00002.gguf": "second",
		"org/repo/mmproj-F16.gguf": "", "org/repo/._m.gguf": "",
		"many/m-Q8_0.gguf": "eight", "many/Q4_0/m-Q4_0.gguf": "four",
		"none/README.md": "", "blob": "unnamed",
	}))
	for name, want := range map[string][2]string{
		"org/repo":                       {"m", "first"},
		"org/repo/m-00002-of-00002.gguf": {"m", "second"},
		"many:q4_0":                      {"m-Q4_0", "four"},
		"blob":                           {"blob", "unnamed"},
	} {
		if m := h.wantModel(name, want[1]); m.Name != want[0] {
			t.Errorf("%s is shown as %s", name, m.Name)
		}
	}
	h.wantError("many", "many: holds several models; name a file, or after a colon one of Q4_0 (4 B), Q8_0 (5 B)")
	h.wantError("none", "none: holds neither")
	h.wantError("many/absent.gguf", "many/absent.gguf: no such file or folder")
	if n := len(h.taken()); n != 0 {
		t.Errorf("%d requests for local names", n)
	}
}

func TestCacheFolder(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	t.Chdir(home)
	env := map[string]string{"DATA": "data"}
	// Each variable overrides those before it.
	for _, c := range [][3]string{
		{"", "", home + "/.cache/huggingface/hub"},
		{"XDG_CACHE_HOME", "xdg", "xdg/huggingface/hub"},
		{"HF_HOME", "~/hf", home + "/hf/hub"},
		{"HUGGINGFACE_HUB_CACHE", "old", "old"},
		{"HF_HUB_CACHE", "$DATA/hub", "data/hub"},
	} {
		env[c[0]] = c[1]
		got := readEnvironment(func(name string) string { return env[name] }).cacheDir
		if filepath.Clean(got) != filepath.Clean(c[2]) {
			t.Errorf("with %s: got %s, want %s", c[0], got, c[2])
		}
	}
}
