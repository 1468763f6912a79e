package e2e

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

// The fixture has 8 layers of 14 experts, of which a token uses 4.
const fixtureLayers, fixtureExperts, fixtureUsed = 8, 14, 4

// gpuRig runs servers on the Vulkan driver of the environment, through a loader that fails on demand. They share a
// state folder.
type gpuRig struct {
	t             *testing.T
	faults, state string
}

func newGPURig(t *testing.T) *gpuRig {
	t.Helper()
	g := &gpuRig{t, t.TempDir(), t.TempDir()}
	search := command(t, "cc", "-print-file-name=libvulkan.so.1")
	search.Env = append(os.Environ(), "LIBRARY_PATH="+os.Getenv("LD_LIBRARY_PATH"))
	found, err := search.Output()
	loader := strings.TrimSpace(string(found))
	if err != nil || !filepath.IsAbs(loader) {
		unavailable(t, "this needs a C compiler and Vulkan's loader")
	}
	out, err := command(t, "cc", "-shared", "-fPIC", "-o", filepath.Join(g.faults, "libvulkan.so.1"),
		fmt.Sprintf("-DLOADER=%q", loader), fmt.Sprintf("-DFAULTS=%q", g.faults),
		"testdata/faulty_vulkan.c", "-ldl").CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	// Each test has its own state folder, so the first saves the verdict of the self-test for the rest.
	verdicts := filepath.Join(workDir, "drivers")
	if err := os.CopyFS(filepath.Join(g.state, "drivers"), os.DirFS(verdicts)); err != nil {
		s := g.serve("--device", "vulkan")
		if !strings.HasPrefix(s.figures().Device, "vulkan") && !strings.Contains(s.stderr.String(), "self-test") {
			unavailable(t, "this needs a Vulkan driver:\n%s", &s.stderr)
		}
		s.wantLog("checking the kernels")
		s.stop()
		if err := os.CopyFS(verdicts, os.DirFS(filepath.Join(g.state, "drivers"))); err != nil {
			t.Fatal(err)
		}
	}
	return g
}

// inject begins one of the faults in testdata/faulty_vulkan.c.
func (g *gpuRig) inject(fault string) { writeFile(g.t, filepath.Join(g.faults, fault), nil) }

type gpuServer struct {
	*server
	t *testing.T
}

func (g *gpuRig) command(flags ...string) *exec.Cmd {
	args := []string{"serve", "--port", "0", "--model", fixture, "--state-dir", g.state, "--max-context", "4096"}
	cmd := strata(g.t, append(args, flags...)...)
	cmd.Env = append(cmd.Env,
		"LD_LIBRARY_PATH="+g.faults+":"+os.Getenv("LD_LIBRARY_PATH"),
		"XDG_CACHE_HOME="+filepath.Join(workDir, "shaders"), // where Mesa keeps compiled shaders
	)
	cmd.Env = append(cmd.Env, slices.DeleteFunc(os.Environ(), func(v string) bool {
		return !strings.HasPrefix(v, "VK_") && !strings.HasPrefix(v, "MESA_")
	})...)
	return cmd
}

func (g *gpuRig) serve(flags ...string) gpuServer {
	g.t.Helper()
	cmd, complaints := g.command(flags...), filepath.Join(g.t.TempDir(), "complaints")
	if os.Getenv("VK_LAYER_PATH") != "" {
		cmd.Env = append(cmd.Env, "VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation",
			"VK_KHRONOS_VALIDATION_LOG_FILENAME="+complaints)
		g.t.Cleanup(func() {
			if text, _ := os.ReadFile(complaints); strings.Contains(string(text), "Error") {
				g.t.Errorf("the validation layers complain:\n%s", text)
			}
		})
	}
	s, ok := tryServe(g.t, cmd)
	if !ok {
		g.t.Fatal("the server did not start")
	}
	return gpuServer{s, g.t}
}

type gpuFigures struct {
	Device  string
	Engine  struct{ PID, Restarts int }
	Experts struct {
		Hits   int `json:"vram_hits"`
		Misses int `json:"vram_misses"`
	}
	Speculation struct{ Drafted int }
	Tokens      struct{ Cached int }
	Pictures    struct {
		TowerVRAM int64 `json:"tower_vram_bytes"`
	}
	Plan []struct {
		Name string
		VRAM int64 `json:"vram_bytes"`
		RAM  int64 `json:"ram_bytes"`
	}
}

func (f gpuFigures) vram() (bytes int64) {
	for _, item := range f.Plan {
		bytes += item.VRAM
	}
	return bytes
}

func (s gpuServer) figures() gpuFigures {
	_, body := s.get(s.t, "/status")
	return decode[gpuFigures](s.t, body)
}

func (s gpuServer) stop() {
	if err := s.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		s.t.Fatal(err)
	}
	s.wait()
}

func (s gpuServer) wantLog(text string) {
	s.t.Helper()
	if !s.reaches(func() bool { return strings.Contains(s.stderr.String(), text) }) {
		s.t.Errorf("the log lacks %q", text)
	}
}

func (s gpuServer) wantDevice(prefix string, restarts int) gpuFigures {
	s.t.Helper()
	f := s.figures()
	if !strings.HasPrefix(f.Device, prefix) || f.Engine.Restarts != restarts {
		s.t.Errorf("on %q after %d restarts, want %s after %d", f.Device, f.Engine.Restarts, prefix, restarts)
	}
	return f
}

// check compares an answer with the reference. If meanwhile is set, it is called once the answer has begun, and the
// answer goes on past the reference so that it can't be over by then.
func (s gpuServer) check(r reference, meanwhile func()) {
	s.t.Helper()
	length := len(r.Greedy)
	if meanwhile != nil {
		length = 200
	}
	params := openai.CompletionNewParams{
		MaxTokens: openai.Int(int64(length)), Temperature: openai.Float(0), Logprobs: openai.Int(5),
	}
	stream := s.client.Completions.NewStreaming(s.t.Context(), params, option.WithJSONSet("prompt", r.Tokens),
		option.WithJSONSet("return_token_ids", true), option.WithJSONSet("ignore_eos", true))
	var known []openai.CompletionChoice
	tokens := 0
	for stream.Next() {
		for _, c := range stream.Current().Choices {
			if tokens == 0 && meanwhile != nil {
				meanwhile()
			}
			if tokens < len(r.Greedy) {
				known = append(known, c)
			}
			tokens += len(c.Logprobs.Tokens)
		}
	}
	if stream.Err() != nil || tokens != length {
		s.t.Fatalf("%d of %d tokens: %v", tokens, length, stream.Err())
	}
	r.checkCompletion(s.t, known)
}

func TestGPUWithNoSomeAndAllExperts(t *testing.T) {
	want := expected(t)
	for _, c := range []struct {
		flags        string
		hits, misses bool
	}{
		{"--expert-cache 0", false, true},
		{"--expert-cache 40 --kv-resident 16", true, true},
		{"--expert-cache auto", true, false},
	} {
		t.Run(c.flags, func(t *testing.T) {
			s := newGPURig(t).serve(strings.Fields("--device vulkan " + c.flags)...)
			s.check(want.Cases["long"], nil)
			s.check(want.Cases["eos"], nil)
			if got := s.wantDevice("vulkan", 0).Experts; got.Hits > 0 != c.hits || got.Misses > 0 != c.misses {
				t.Errorf("%+v", got)
			}
			s.wantLog("plan for VRAM")
			if strings.Contains(s.stderr.String(), "checking the kernels") {
				t.Error("a driver that had passed was checked again")
			}
		})
	}
}

func TestGPUSavesPrefixesAndDrafts(t *testing.T) {
	g, r := newGPURig(t), expected(t).Cases["long"]
	g.inject("discrete") // which --device auto takes
	flags := []string{"--expert-cache", "60", "--mtp", fixtureDir + "mtp-qwen4exp-tiny.gguf", "--spec", "4"}
	for _, requests := range []int{2, 1} { // from RAM, and then from the state folder
		s := g.serve(flags...)
		for range requests {
			s.check(r, nil)
		}
		f := s.wantDevice("vulkan", 0)
		if f.Tokens.Cached < len(r.Tokens)/2 || requests == 2 && f.Speculation.Drafted == 0 {
			t.Errorf("%+v", f)
		}
		s.stop()
	}
}

func TestGPUStartsFromItsProfile(t *testing.T) {
	g := newGPURig(t)
	// transformers' routing of the prompt's first token.
	type trace struct {
		Layers []struct{ Experts [][]uint16 }
	}
	short := decode[struct {
		Cases map[string]struct {
			Tokens []int64
			Trace  trace
		}
	}](t, must(os.ReadFile(fixtureDir+"expected.json"))).Cases["short"]
	used := uint32(fixtureLayers * fixtureUsed)
	header := []uint32{1, fixtureLayers, fixtureExperts, used, used}
	ranking := must(binary.Append([]byte("STRP"), binary.LittleEndian, header))
	for layer, l := range short.Trace.Layers {
		for _, expert := range l.Experts[0] {
			ranking = must(binary.Append(ranking, binary.LittleEndian, []uint16{uint16(layer), expert}))
		}
	}
	misses := func(requests int, flags ...string) int {
		s := g.serve(append(flags, "--device", "vulkan", "--expert-cache", fmt.Sprint(used))...)
		defer s.stop()
		for range requests {
			params := openai.CompletionNewParams{MaxTokens: openai.Int(1)}
			must(s.client.Completions.New(t.Context(), params, option.WithJSONSet("prompt", short.Tokens[:1])))
		}
		return s.wantDevice("vulkan", 0).Experts.Misses
	}
	if n := misses(1, "--expert-profile", writeFile(t, filepath.Join(g.state, "ranking.bin"), ranking)); n > 0 {
		t.Errorf("%d misses, though the ranking has just the experts that are used", n)
	}
	if cold, warm := misses(3), misses(1); cold == 0 || warm > 0 {
		t.Errorf("%d misses in the first run, and %d with the profile that it saved", cold, warm)
	}
}

func TestGPUAnswersOutliveTheEngine(t *testing.T) {
	g, r := newGPURig(t), expected(t).Cases["short"]
	s := g.serve("--device", "vulkan", "--expert-cache", "40")
	before := s.figures()
	s.check(r, func() { _ = syscall.Kill(before.Engine.PID, syscall.SIGKILL) }) // the count of restarts shows a failure
	if after := s.wantDevice("vulkan", 1); !slices.Equal(after.Plan, before.Plan) {
		t.Errorf("the plan went from %v to %v", before.Plan, after.Plan)
	}
	s.check(r, func() { g.inject("lose") })
	s.wantDevice("vulkan", 2)
	g.inject("dead")
	s.check(r, nil)
	if f := s.figures(); !strings.HasPrefix(f.Device, "cpu") {
		t.Errorf("still on %q", f.Device)
	}
}

func TestGPUShrinksWhenMemoryIsRefused(t *testing.T) {
	g, want := newGPURig(t), expected(t)
	s := g.serve("--device", "vulkan")
	whole := s.figures().vram()
	s.stop()

	g.inject("refuse")
	s = g.serve("--device", "vulkan")
	s.wantLog("a smaller expert cache")
	shrunk := s.wantDevice("vulkan", 0).vram()

	g.inject("refuse") // a state, which is first allocated for a request
	s.check(want.Cases["short"], nil)
	if again := s.wantDevice("vulkan", 1).vram(); shrunk >= whole || again >= shrunk {
		t.Errorf("the plan went from %d to %d to %d bytes", whole, shrunk, again)
	}
}

func TestExpertsThatFitNowhereAreReadFromTheFile(t *testing.T) {
	for _, device := range []string{"cpu", "vulkan"} {
		t.Run(device, func(t *testing.T) {
			g := newGPURig(t)
			g.inject("discrete")
			flags := []string{"--device", device, "--expert-cache", "45", "--ram-mib"}
			refused := launch(t, g.command(append(flags, "1")...))
			refused.wait()
			need := regexp.MustCompile(`needs (\d+)(\.\d+)? MiB of RAM`).FindStringSubmatch(refused.stderr.String())
			if need == nil {
				t.Fatal("the refusal does not say what is needed")
			}
			s := g.serve(append(flags, strconv.Itoa(must(strconv.Atoi(need[1]))+1))...)
			s.wantLog("will be read from the drive")
			s.check(expected(t).Cases["long"], nil)
			s.wantDevice(device, 0)
		})
	}
}

func TestGPUGivesWayToTheCPU(t *testing.T) {
	r := expected(t).Cases["short"]
	for want, prepare := range map[string]func(*gpuRig) []string{
		"failed the self-test": func(g *gpuRig) []string {
			g.state = g.t.TempDir()
			g.inject("miscompute")
			return []string{"--device", "vulkan"}
		},
		"it would fit with a smaller --vram-reserve-mib": func(*gpuRig) []string {
			return []string{"--device", "vulkan", "--vram-reserve-mib", "9999999"}
		},
		"no Vulkan driver": func(g *gpuRig) []string {
			g.t.Setenv("VK_DRIVER_FILES", filepath.Join(g.faults, "absent.json"))
			g.t.Setenv("VK_ICD_FILENAMES", filepath.Join(g.faults, "absent.json"))
			return []string{"--device", "vulkan"}
		},
	} {
		t.Run(want, func(t *testing.T) {
			g := newGPURig(t)
			s := g.serve(prepare(g)...)
			s.wantLog(want)
			s.check(r, nil)
			s.wantDevice("cpu", 0)
		})
	}
}

func TestMemoryFlagsAreChecked(t *testing.T) {
	for want, flags := range map[string][]string{
		"it would fit with a larger --ram-mib": {"--device", "cpu", "--ram-mib", "10"},
		"absent.bin: no such file":             {"--expert-profile", "absent.bin"},
		"not an expert profile":                {"--expert-profile", fixtureDir + "expected.json"},
	} {
		wantFailure(t, want, append([]string{"serve", "--port", "0", "--model", fixture}, flags...)...)
	}
}
