package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

func TestAStreamDoesNotGoOnWithOtherWeights(t *testing.T) {
	dir, weights := t.TempDir(), must(os.ReadFile(fixture))
	writeFile(t, filepath.Join(dir, tableShard), must(os.ReadFile(fixtureDir+tableShard)))
	path := writeFile(t, filepath.Join(dir, firstShard), weights)
	s := serve(t, "--model", path, "--threads", "1")
	stream := s.endless(t)
	defer stream.Close()

	weights[len(weights)/2/4*4] ^= 1
	if err := os.Rename(writeFile(t, path+".new", weights), path); err != nil {
		t.Fatal(err)
	}
	signalProcess(t, s.status(t).Engine.PID, syscall.SIGKILL)
	for stream.Next() {
		if strings.Contains(s.stderr.String(), "the new engine is ready") {
			t.Fatal("an engine has loaded the new weights")
		}
	}
	if err := stream.Err(); err == nil || !strings.Contains(err.Error(), "files have changed") {
		t.Errorf("the stream ended with %v", err)
	}
}

func TestManyAnswersNeedOnePlaceInTheQueue(t *testing.T) {
	s := serve(t, "--model", fixture, "--threads", "1", "--parallel", "1", "--max-queue", "1")
	params := openai.CompletionNewParams{N: openai.Int(6), MaxTokens: openai.Int(10)}
	reply, err := s.client.Completions.New(t.Context(), params,
		option.WithJSONSet("prompt", "a"), option.WithJSONSet("ignore_eos", true))
	if err != nil || len(reply.Choices) != 6 || reply.Usage.CompletionTokens != 60 {
		t.Errorf("got %+v, %v", reply, err)
	}
}
