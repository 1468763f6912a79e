package e2e

import (
	"bytes"
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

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

// The plan has no room for pictures' files, which agents send again with every turn.
func TestTheEngineHoldsLargeFilesOnceAndGivesTheirMemoryBack(t *testing.T) {
	const files, fileMiB = 8, 4
	s := serve(t, "--model", fixture, "--mmproj", tinyTower, "--threads", "1")
	s.showTwoPictures(t)
	engine := s.engineAfter(t, 0)
	mib := func(field string) int { return procNumber(engine, "status", field) >> 10 }
	peak, resident := mib("VmHWM"), mib("RssAnon")

	var parts []openai.ChatCompletionContentPartUnionParam
	for i := range files {
		file := append(must(os.ReadFile(picturesDir+"small.png")), bytes.Repeat([]byte{byte(i)}, fileMiB<<20)...)
		image := openai.ChatCompletionContentPartImageImageURLParam{URL: base64.StdEncoding.EncodeToString(file)}
		parts = append(parts, openai.ImageContentPart(image))
	}
	must(s.client.Chat.Completions.New(t.Context(), openai.ChatCompletionNewParams{
		Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(parts)},
		N:        openai.Int(4), MaxTokens: openai.Int(2),
	}))
	if grown := mib("VmHWM") - peak; grown > 5*files*fileMiB {
		t.Errorf("%d MiB of files took %d MiB", files*fileMiB, grown)
	}
	givenBack := func() bool { return mib("RssAnon")-resident < files*fileMiB*3/4 }
	began := time.Now()
	s.reaches(func() bool { return givenBack() || time.Since(began) > time.Minute }) // Go itself waits two
	if !givenBack() {
		t.Errorf("%d MiB were not given back", mib("RssAnon")-resident)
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
