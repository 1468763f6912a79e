package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/openai/openai-go/v3"
)

type towerFigures struct {
	Model    struct{ Pictures bool }
	Pictures struct {
		Encoded int
		Loaded  bool `json:"tower_loaded"`
		RAM     int  `json:"tower_ram_bytes"`
	}
}

func (s *server) towerFigures(t *testing.T) towerFigures {
	t.Helper()
	_, body := s.get(t, "/status")
	return decode[towerFigures](t, body)
}

// showTwoPictures sends the fixture's request that has them.
func (s *server) showTwoPictures(t *testing.T) {
	t.Helper()
	options := pictureCases(t)["two_images"].options()
	if _, err := s.client.Chat.Completions.New(t.Context(), openai.ChatCompletionNewParams{}, options...); err != nil {
		t.Fatal(err)
	}
}

func TestTheStatusCountsPicturesAcrossEngines(t *testing.T) {
	s := serve(t, "--model", fixture, "--mmproj", tinyTower, "--threads", "1", "--cache-disk-mib", "0")
	if got := s.towerFigures(t).Pictures; got.Loaded || got.RAM == 0 {
		t.Errorf("before the first picture: %+v", got)
	}
	s.showTwoPictures(t)
	if got := s.towerFigures(t).Pictures; !got.Loaded || got.Encoded != 2 {
		t.Errorf("after two pictures: %+v", got)
	}
	// With nothing stored, the next engine has to encode them again.
	signalProcess(t, s.engineAfter(t, 0), syscall.SIGKILL)
	s.engineAfter(t, 1)
	s.showTwoPictures(t)
	if got := s.towerFigures(t).Pictures; got.Encoded != 4 {
		t.Errorf("after a restart: %+v", got)
	}
}

func TestAFaultyTowerStopsTheServerOnlyIfItWasNamed(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{firstShard, tableShard} {
		writeFile(t, filepath.Join(dir, name), must(os.ReadFile(fixtureDir+name)))
	}
	faulty := bytes.Replace(must(os.ReadFile(tinyTower)), []byte("1.ln1.bias"), []byte("1.ln9.bias"), 1)
	model := filepath.Join(dir, firstShard)
	tower := writeFile(t, filepath.Join(dir, filepath.Base(tinyTower)), faulty)
	wantFailure(t, "v.blk.1.ln1.bias", "serve", "--port", "0", "--model", model, "--mmproj", tower)

	s := serve(t, "--model", model, "--threads", "1")
	s.showTwoPictures(t)
	if got := s.towerFigures(t); got.Model.Pictures || got.Pictures.Encoded > 0 {
		t.Errorf("got %+v", got)
	}
	if !s.reaches(func() bool { return strings.Contains(s.stderr.String(), "will read no pictures: "+tower) }) {
		t.Error("the server ended")
	}
}
