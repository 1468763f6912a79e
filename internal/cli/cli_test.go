package cli

import (
	"cmp"
	"context"
	"reflect"
	"strings"
	"testing"
	"time"

	"strata/internal/contract"
	"strata/internal/front/api/apitest"
)

func parse(line string) (*commands, error) {
	c := new(commands)
	_, err := newParser(c).Parse(strings.Fields(line))
	return c, err
}

func TestEngineFlags(t *testing.T) {
	for line, want := range map[string]contract.Settings{
		"serve": {},
		"serve --device cpu --kv fp16 --prefill auto":      {},
		"serve --threads 3 --max-context 99 --prefill 512": {Threads: 3, MaxContext: 99, Chunk: 512},
		"serve --pool-workers 3":                           {Threads: 4},
		"serve --pool-workers 0":                           {Threads: 1},
		"serve --kv int8 --spec 3 --spec-min-p 0.5":        {Int8KV: true, Window: 3, DraftMinP: 0.5},
		"serve --ple-io ram --ple-copy d":                  {TableMode: contract.TableRAM, TableCopyDir: "d"},
		"serve --cache-ram-mib 2 --cache-disk-mib 3": {
			CacheRAM: 2 << 20, CacheDisk: contract.Some[int64](3 << 20),
		},
		"serve --cache-disk-mib 0": {CacheDisk: contract.Some[int64](0)},
	} {
		c, err := parse(line)
		if err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		got, err := c.Serve.settings()
		want.TableMode = cmp.Or(want.TableMode, contract.TableAuto)
		want.Device = got.Device
		want.GPUFeatures = contract.GPUAll
		want.VRAMReserve = got.VRAMReserve
		want.StateDir = c.Serve.stateDir()
		want.ReadLimit = time.Minute
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v; want %+v", line, got, err, want)
		}
	}
}

func TestBadFlags(t *testing.T) {
	for line, want := range map[string]string{
		"serve --device cuda":                `--device must be one of "auto","cpu","vulkan" but got "cuda"`,
		"serve --kv q4_0":                    `--kv must be one of "f16","int8" but got "q4_0"`,
		"serve --spec 0":                     "--spec must be at least 1",
		"serve --spec-min-p NaN":             "--spec-min-p must be from 0 to 1",
		"serve --ple-io fast":                `--ple-io must be one of "auto","direct","mmap","ram"`,
		"serve --cache-ram-mib 0":            "--cache-ram-mib must be at least 1",
		"serve --max-queue 0":                "--max-queue must be at least 1",
		"serve --watchdog-s=-1":              "must be 0 or more seconds",
		"serve --threads 0":                  "--threads must be at least 1, not 0",
		"serve --threads 2 --pool-workers 2": "can't be used together",
		"serve --pool-workers=-1":            "--pool-workers must be at least 0",
		"serve --max-context 1":              "--max-context must be at least 2",
		"serve --parallel 100000":            "--parallel must be at most",
		"serve --prefill big":                "--prefill: must be auto or a number",
		"serve --prefill 0":                  "--prefill must be at least 1",
		"serve --port 65536":                 "--port must be at most 65535",
		"serve --api-key":                    "--api-key",
		"serve --api-key --device=cpu":       "--api-key",
		"run m --top-p 2":                    "--top-p must be from 0 to 1, not 2",
		"run m --temperature NaN":            "--temperature must be 0 or more",
		"run m --max-tokens 0":               "--max-tokens must be at least 1",
	} {
		if _, err := parse(line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestLaunchSaysWhereAnAgentsFlagsGo(t *testing.T) {
	for line, want := range map[string]bool{
		"launch claude --resume": true, "launch claude -p hello": true, "launch claude -c": true,
		"launch codex -c a=b": true, "launch codex --threads 0": false, "serve --resume": false,
	} {
		_, err := new(commands).parse(strings.Fields(line))
		if err == nil || strings.Contains(err.Error(), "go after --") != want {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func TestPipedInput(t *testing.T) {
	for _, c := range [][3]string{
		{"Sum up:", "  a\nb\n", "Sum up:\n\n  a\nb"}, {"", "a\xff\r\n", "a\uFFFD"}, {"Hi", "", "Hi"}, {"", "\n", ""},
	} {
		if got, err := withInput(c[0], strings.NewReader(c[1])); got != c[2] || (err != nil) != (got == "") {
			t.Errorf("%q with %q: got %q, %v; want %q", c[0], c[1], got, err, c[2])
		}
	}
}

func TestDialogue(t *testing.T) {
	model, scripted := apitest.NewModel(t, apitest.Script{Text: "1\n</think>\n\n2"}, nil)
	c, err := parse("run m --system Rules --presence-penalty=-0.5")
	if err != nil {
		t.Fatal(err)
	}
	var out, screen strings.Builder
	d := c.Run.newDialogue(loadedModel(model))
	d.out = &out
	d.reasoning = dimmed{&screen}
	d.notes = &screen

	stopped, stop := context.WithCancel(t.Context())
	stop()
	if d.ask(t.Context(), "First") != nil || d.ask(stopped, "Stopped") == nil ||
		d.ask(t.Context(), strings.Repeat("1", apitest.Context)) == nil || d.ask(t.Context(), "Second") != nil {
		t.Fatal("only the stopped message and the long one should fail")
	}
	want := strings.Repeat("\x1b[2m1\x1b[0m\x1b[2m\n\n\x1b[0m", 2)
	if out.String() != "2\n2\n" || screen.String() != want {
		t.Errorf("got the answers %q and the reasoning %q", &out, &screen)
	}
	request := scripted.Requests()[1]
	want = "Rules<|im_end|>\n<|im_start|>user\nFirst<|im_end|>\n" +
		"<|im_start|>assistant\n<think>\n1\n</think>\n\n2<|im_end|>\n" +
		"<|im_start|>user\nSecond<|im_end|>\n<|im_start|>assistant\n<think>\n"
	prompt := model.Text.Tokenizer.Decode(request.Prompt)
	if !strings.HasSuffix(prompt, want) || request.Sampling.PresencePenalty != -0.5 {
		t.Errorf("got %+v and the prompt %q", request.Sampling, prompt)
	}
}
