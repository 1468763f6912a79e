package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

// heldByServer counts what the server's process has of its engines: children, and shared memory, mapped or open.
func (s *server) heldByServer() (children, arenas int) {
	process := fmt.Sprintf("/proc/%d/", s.cmd.Process.Pid)
	for _, path := range must(filepath.Glob("/proc/[0-9]*")) {
		stat := procStat(must(strconv.Atoi(filepath.Base(path))))
		if len(stat) > 1 && stat[1] == strconv.Itoa(s.cmd.Process.Pid) {
			children++
		}
	}
	for _, path := range must(filepath.Glob(process + "fd/*")) {
		if target, _ := os.Readlink(path); strings.Contains(target, "memfd:") {
			arenas++
		}
	}
	return children, arenas + strings.Count(string(must(os.ReadFile(process+"maps"))), "memfd:")
}

func (s *server) wantNothingHeld(t *testing.T) {
	t.Helper()
	if children, arenas := s.heldByServer(); children+arenas > 0 {
		t.Errorf("after an unload, the server has %d processes and %d holds on shared memory", children, arenas)
	}
}

func TestUnloadFreesTheEngineAndItsArenas(t *testing.T) {
	s := serve(t, fixture, "--ple-io", "ram")
	wantReferenceTokens(t, s)
	if children, arenas := s.heldByServer(); children != 1 || arenas == 0 {
		t.Errorf("the server has %d processes and %d holds on shared memory", children, arenas)
	}
	s.unload(t)
	s.wantNothingHeld(t)
}

func TestAReloadFromASlowDriveShowsItsProgress(t *testing.T) {
	drive := mountSlow(t, filepath.Dir(copyFixture(t)), firstShard)
	s := servePatiently(t, nil, drive.model(), "--watchdog-io-s", "0")
	s.unload(t)
	drive.send("hang")
	defer drive.send("resume")
	stream := s.openStream(t, shortStream)
	if line := stream.until(t, `"stage":"loading"`); !strings.Contains(line, `"weight_bytes":`) {
		t.Errorf("the keep-alive is %s", line)
	}
	s.wantReply(t, "GET /health", "", http.StatusOK, "loading")
	drive.send("resume")
	stream.until(t, `"finish_reason":"length"`)
}

// modelAnswer returns the name of the model that answered a seeded prompt of text, and all that it said.
func (s *server) modelAnswer(ctx context.Context, seed int) (model, answer string, err error) {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	var prompt strings.Builder
	for range 5 + random.IntN(20) {
		prompt.WriteString([]string{"the ", "cat ", "of ", "12 ", "is\n", "模型 "}[random.IntN(6)])
	}
	params := openai.CompletionNewParams{
		MaxTokens: openai.Int(4 + random.Int64N(8)), Temperature: openai.Float(float64(seed % 2)),
		Seed: openai.Int(int64(seed)), Logprobs: openai.Int(1), N: openai.Int(int64(1 + seed/7*4)),
	}
	options := []option.RequestOption{
		option.WithJSONSet("prompt", prompt.String()), option.WithJSONSet("ignore_eos", true),
		option.WithJSONSet("return_token_ids", true),
	}
	choices := make([]string, params.N.Value)
	add := func(c openai.Completion) {
		model = c.Model
		for _, choice := range c.Choices {
			for i, id := range tokenIDsOf(choice) {
				choices[choice.Index] += fmt.Sprint(id, ":", choice.Logprobs.TokenLogprobs[i], " ")
			}
			choices[choice.Index] += string(choice.FinishReason)
		}
	}
	if seed%3 == 0 {
		whole, err := s.client.Completions.New(ctx, params, options...)
		if err == nil {
			add(*whole)
		}
		return model, fmt.Sprint(choices), err
	}
	stream := s.client.Completions.NewStreaming(ctx, params, options...)
	defer stream.Close()
	for stream.Next() {
		add(stream.Current())
	}
	return model, fmt.Sprint(choices), stream.Err()
}

// footprint is what the server's process has while its model is unloaded and no client is connected.
type footprint struct{ files, goroutines, kib int }

var goroutinesMetric = regexp.MustCompile(`(?m)^go_goroutines (\d+)$`)

func (s *server) footprint(t *testing.T) footprint {
	t.Helper()
	http.DefaultClient.CloseIdleConnections()
	pid := s.cmd.Process.Pid
	// Memory comes first, since serving the metrics makes garbage.
	kib := procNumber(pid, "status", "RssAnon") + procNumber(pid, "status", "RssShmem")
	_, metrics := s.get(t, "/metrics")
	return footprint{
		files:      openFiles(pid),
		goroutines: must(strconv.Atoi(string(goroutinesMetric.FindSubmatch(metrics)[1]))),
		kib:        kib,
	}
}

func TestUnloadAndSwitchSoak(t *testing.T) {
	const changes, warmUp, clients, kinds = 100, 20, 3, 8
	flags := []string{"--threads", "1", "-c", "512", "--device", "cpu"}
	paths := []string{must(filepath.Abs(fixture))}
	for _, name := range []string{"llama-tiny", "qwen35moe-tiny"} {
		model := must(os.ReadFile("../testdata/" + name + "/model.gguf"))
		paths = append(paths, writeFile(t, filepath.Join(t.TempDir(), name+".gguf"), model))
	}
	refused := copyFixture(t)
	writeFile(t, refused, withUnknownArchitecture(must(os.ReadFile(fixture))))
	want := map[string][]string{}
	for _, path := range paths {
		calm := serve(t, append(flags, path)...)
		for seed := range kinds {
			model, answer, err := calm.modelAnswer(t.Context(), seed)
			if err != nil || !strings.HasSuffix(answer, "length]") {
				t.Fatalf("got %q, %v", answer, err)
			}
			want[model] = append(want[model], answer)
		}
		stopServer(t, calm)
	}

	s := servePatiently(t, nil, append(flags, paths[0])...)
	random := rand.New(rand.NewPCG(1, 2))
	var asked atomic.Int64
	ask := func() {
		seed := int(asked.Add(1)) % kinds
		model, got, err := s.modelAnswer(t.Context(), seed)
		if err != nil || len(want[model]) == 0 || got != want[model][seed] {
			t.Errorf("seed %d on %q: %v\ngot  %.600s\nwant %.600q", seed, model, err, got, want[model])
		}
	}
	current, made := 0, map[string]int{}
	change := func() {
		switch kind := random.IntN(10); {
		case kind < 5:
			made["unloads"]++
			s.unload(t)
		case kind < 9:
			made["switches"]++
			current = (current + 1 + random.IntN(2)) % len(paths)
			s.load(t, paths[current])
		default:
			made["failed switches"]++
			s.wantReply(t, "POST /load", naming(refused), http.StatusServiceUnavailable, "mamba9xl")
		}
	}
	// underLoad ends with the first model unloaded, so that footprints can be compared.
	underLoad := func(changes int) {
		var group sync.WaitGroup
		var enough atomic.Bool
		for range clients {
			group.Go(func() {
				for !enough.Load() && !t.Failed() {
					ask()
				}
			})
		}
		for range changes {
			if s.reaches(func() bool { return s.life(t).Status == "ok" || t.Failed() }) && !t.Failed() {
				time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
				change()
			}
		}
		enough.Store(true)
		group.Wait()
		current = 0
		s.load(t, paths[0])
		s.unload(t)
		s.wantNothingHeld(t)
	}

	underLoad(warmUp)
	early := s.footprint(t)
	underLoad(changes - warmUp)
	// One of anything for each change would be far more than this. Closed connections take a moment to go.
	late := s.footprint(t)
	isSteady := func() bool {
		return late.files <= early.files+2 && late.goroutines <= early.goroutines+4 && late.kib <= early.kib+4096
	}
	for deadline := time.Now().Add(10 * time.Second); !isSteady() && time.Now().Before(deadline); {
		underLoad(0) // an unload collects the garbage, and leaves whatever has leaked
		late = s.footprint(t)
	}
	t.Logf("%v, %d answers; after %d changes %+v, after %d %+v", made, asked.Load(), warmUp, early, changes, late)
	if got := s.life(t); !isSteady() || got.Engine.Restarts != 0 {
		t.Errorf("the server grew, or restarted an engine: %+v", got)
	}
}
