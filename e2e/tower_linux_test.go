package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

const (
	towerDir  = "../testdata/qwen4exp-vision/"
	towerName = "mmproj-qwen4exp-tiny-BF16.gguf"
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

// describePictures samples a long answer to the fixture's two pictures, and calls begun once it is under way.
func (s *server) describePictures(t *testing.T, begun func()) (transcript string) {
	t.Helper()
	expected := decode[struct {
		Cases map[string]struct {
			Request struct{ Messages json.RawMessage }
		}
	}](t, must(os.ReadFile(towerDir+"expected.json")))
	params := openai.ChatCompletionNewParams{
		MaxTokens: openai.Int(300), Temperature: openai.Float(1), Seed: openai.Int(7), Logprobs: openai.Bool(true),
	}
	stream := s.client.Chat.Completions.NewStreaming(t.Context(), params, option.WithJSONSet("ignore_eos", true),
		option.WithJSONSet("messages", expected.Cases["two_images"].Request.Messages),
		option.WithJSONSet("chat_template_kwargs.enable_thinking", false))
	defer stream.Close()
	for stream.Next() {
		for _, choice := range stream.Current().Choices {
			for _, token := range choice.Logprobs.Content {
				if transcript == "" {
					begun()
				}
				transcript += fmt.Sprintln(token.Bytes, token.Logprob)
			}
		}
	}
	if stream.Err() != nil || transcript == "" {
		t.Fatalf("got %q, %v", transcript, stream.Err())
	}
	return transcript
}

func TestAnAnswerToPicturesOutlivesItsEngine(t *testing.T) {
	s := serve(t, "--model", fixture, "--mmproj", towerDir+towerName, "--threads", "1", "--cache-disk-mib", "0")
	if got := s.towerFigures(t).Pictures; got.Loaded || got.RAM == 0 {
		t.Errorf("before the first picture: %+v", got)
	}
	want := s.describePictures(t, func() {})
	if got := s.towerFigures(t).Pictures; !got.Loaded || got.Encoded != 2 {
		t.Errorf("after two pictures: %+v", got)
	}
	pid := s.engineAfter(t, 0)
	if got := s.describePictures(t, func() { signalProcess(t, pid, syscall.SIGKILL) }); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	// With nothing stored, the new engine encodes each once more, whether or not the kill came in time.
	s.engineAfter(t, 1)
	if s.describePictures(t, func() {}) != want || s.towerFigures(t).Pictures.Encoded != 4 {
		t.Errorf("the new engine answers otherwise, or counts wrongly: %+v", s.towerFigures(t))
	}
}

func TestAFaultyTowerStopsTheServerOnlyIfItWasNamed(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{firstShard, tableShard} {
		writeFile(t, filepath.Join(dir, name), must(os.ReadFile(fixtureDir+name)))
	}
	faulty := bytes.Replace(must(os.ReadFile(towerDir+towerName)), []byte("1.ln1.bias"), []byte("1.ln9.bias"), 1)
	model, tower := filepath.Join(dir, firstShard), writeFile(t, filepath.Join(dir, towerName), faulty)
	wantFailure(t, "v.blk.1.ln1.bias", "serve", "--port", "0", "--model", model, "--mmproj", tower)

	s := serve(t, "--model", model, "--threads", "1")
	s.describePictures(t, func() {})
	if got := s.towerFigures(t); got.Model.Pictures || got.Pictures.Encoded > 0 {
		t.Errorf("got %+v", got)
	}
	if !s.reaches(func() bool { return strings.Contains(s.stderr.String(), "will read no pictures: "+tower) }) {
		t.Error("the server ended")
	}
}
