package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const catalogueTower = "mmproj-Qwen3.8-Flash-Next-BF16.gguf"

// bytesIn adds up the files under a folder, without its links.
func bytesIn(t *testing.T, dir string) (total int64) {
	t.Helper()
	err := filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			total += must(entry.Info()).Size()
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return total
}

func TestModelsAndDoctorEstimateBeforeTheDownload(t *testing.T) {
	h := newCatalogueHub(t)
	const speeds = `[\d.]+ / [\d.]+ +[\d.]+`
	first := finishes(t, h.command("models", "--ram-mib", "60000"), 0,
		`(?s):iq3_s +87.3 GB +- +56.\d GiB +`+speeds+` +top 87.7%, tasks 93.3 .*ud-iq1_m [^\n]*none published.*`+
			`estimates in tokens a second.*58.6 GiB of free RAM and a drive of.*upstream Strata.*To start: `)
	if again := finishes(t, h.command("models", "--ram-mib", "60000"), 0, ""); table(again) != table(first) {
		t.Errorf("the measurements were not kept:\n%s\n%s", table(first), table(again))
	}
	finishes(t, h.command("models", "--ram-mib", "2500"), 0, catalogued+` .* - +- .*too large: needs`)

	report := finishes(t, h.command("doctor", "--model", catalogued, "--ram-mib", "17000", "--json"), 0, "")
	m := decode[struct {
		Model struct {
			Download int64              `json:"download_bytes"`
			Quality  map[string]float64 `json:"published_quality"`
			Estimate struct {
				Memory int64   `json:"memory_needed_bytes"`
				Prompt float64 `json:"prompt_512_tokens_per_s"`
				Decode float64 `json:"decode_tokens_per_s"`
				Text   string
			}
		}
	}](t, []byte(report.stdout.String())).Model
	if e := m.Estimate; m.Download < 71e9 || m.Quality["task_average"] != 89.16 || e.Memory < 42e9 || e.Memory > 48e9 ||
		!(e.Prompt > 0 && e.Decode > 0) || !strings.Contains(e.Text, "of experts read from the drive") {
		t.Errorf("got %+v", m)
	}
	if len(h.commits) > 0 || bytesIn(t, h.home) > 1e6 {
		t.Errorf("the hub was asked for %v, and %d bytes were left behind", h.commits, bytesIn(t, h.home))
	}
}

// table is what `strata models` wrote before its legend.
func table(p *process) string {
	text, _, _ := strings.Cut(p.stdout.String(), "\n\n")
	return text
}

func TestDoctorReadsOnlyTheHeadersOfARepositorysModel(t *testing.T) {
	h := newCatalogueHub(t)
	name := "org/repo@" + strings.Repeat("a", 40)
	finishes(t, h.command("doctor", "--model", name), 0,
		`(?s)model +org/repo:IQ2_XS \(qwen4exp, .*a download of .*memory .*speed +about .*quality +none published`)
	if sent, size := h.sent.Load(), must(os.Stat(fixture)).Size(); sent > size/2 {
		t.Errorf("%d bytes were fetched of a model of %d", sent, size)
	}
	for _, command := range [][]string{{"pull"}, {"doctor", "--model"}} {
		finishes(t, h.command(append(command, name+":Q4_K_M")...), 1, `no quantisation Q4_K_M, only IQ2_XS \(`)
	}
	finishes(t, h.command("pull", name), 0, "ready")
	finishes(t, h.command("models"), 0, `org/repo:IQ2_XS +- +yes, [\d.]+ MB +[\d.]+ MiB +\d+ / \d+ +\d+ .*fits`)
}

func TestAWrongQuantisationListsTheRightOnes(t *testing.T) {
	for _, command := range [][]string{{"pull"}, {"rm"}, {"doctor", "--model"}, {"serve", "--port", "0", "--model"}} {
		finishes(t, strata(t, append(command, "qwen3.8-flash-next:q4_k_m")...), 1,
			`no quantisation "q4_k_m", only q2_0, iq2_xs, iq3_xxs, iq3_s, ud-iq1_m`)
	}
}

func TestPullAddsTheTowerOfAnEarlierDownload(t *testing.T) {
	h := newCatalogueHub(t)
	finishes(t, h.command("pull", catalogued), 0, "reads no pictures")
	finishes(t, h.command("models"), 0, "needs its vision tower: strata pull "+catalogued)

	h.mu.Lock()
	h.files[catalogueTower] = must(os.ReadFile(tinyTower))
	clear(h.commits)
	h.mu.Unlock()
	s := mustServe(t, h.command("serve", "--model", catalogued))
	if readsPictures(t, s) || len(h.commits) > 0 {
		t.Errorf("a start asked the hub for %v", h.commits)
	}
	stopServer(t, s)

	h.sent.Store(0)
	finishes(t, h.command("pull", catalogued), 0, "ready")
	if sent := h.sent.Load(); sent != must(os.Stat(tinyTower)).Size() {
		t.Errorf("fetched %d bytes for the tower", sent)
	}
	offline := h.command("serve", "--model", catalogued)
	offline.Env = append(offline.Env, "HF_HUB_OFFLINE=1")
	s = mustServe(t, offline)
	if !readsPictures(t, s) {
		t.Error("the model reads no pictures")
	}
	stopServer(t, s)

	listing := finishes(t, h.command("models"), 0, "").stdout.String()
	size := regexp.MustCompile(`yes, ([\d.]+ MB) `).FindStringSubmatch(listing)
	if size == nil {
		t.Fatalf("no size in\n%s", listing)
	}
	finishes(t, h.command("rm", catalogued), 0, "freed "+size[1])
	if left := bytesIn(t, filepath.Join(h.home, ".cache", "huggingface")); left > 0 {
		t.Errorf("%d bytes are left", left)
	}
}

func readsPictures(t *testing.T, s *server) bool {
	t.Helper()
	_, body := s.get(t, "/status")
	return decode[struct{ Model struct{ Pictures bool } }](t, body).Model.Pictures
}

func TestATowerIsFoundBesideTheModelAndInACheckpoint(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(fixtureDir)); err != nil {
		t.Fatal(err)
	}
	writeFile(t, filepath.Join(dir, "eyes.gguf"), must(os.ReadFile(tinyTower)))

	checkpoint := t.TempDir()
	const source = "../testdata/qwen35moe-vision/"
	writeFile(t, filepath.Join(checkpoint, "model.safetensors"), must(os.ReadFile(source+"tower.safetensors")))
	vision := string(must(os.ReadFile(source + "vision_config.json")))
	writeFile(t, filepath.Join(checkpoint, "config.json"),
		[]byte(`{"model_type": "qwen3_5_moe", "vision_config": `+vision+`}`))

	for _, args := range [][]string{
		{"--model", dir},
		{"--model", "../testdata/qwen35moe-tiny/model.gguf", "--mmproj", checkpoint},
	} {
		finishes(t, strata(t, append([]string{"doctor"}, args...)...), 0,
			`(?s)pictures +with the vision tower in \S+(eyes|mmproj-1).gguf.*the vision tower borrows`)
	}
}

func TestBenchPrintsTheEstimateBesideItsMeasurement(t *testing.T) {
	args := []string{"bench", fixture, "--device", "cpu", "--prompt", "20", "--decode", "8", "--samples", "1"}
	finishes(t, strata(t, args...), 0,
		`(?s)prompt 20: [^\n]*; estimated [\d.]+ \([-+]\d+%\).*decode 8: [^\n]*; estimated`)
	finishes(t, strata(t, append(args, "--json")...), 0, `"estimated_tokens_per_s":\d`)
}
