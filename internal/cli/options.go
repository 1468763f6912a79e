package cli

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strconv"

	"strata/internal/engine"
)

// maxThreads and maxParallel are beyond any machine. They catch a slip before it is allocated for.
const (
	maxThreads  = 1024
	maxParallel = 1024
)

// options are the flags of every command that loads a model. A nil pointer leaves the choice to the engine.
type options struct {
	deviceFlags
	Threads     *int   `xor:"threads" placeholder:"N" help:"Compute threads in all. By default, one for each physical core."`
	PoolWorkers *int   `xor:"threads" placeholder:"N" help:"The same as --threads N+1."`
	MaxContext  *int   `placeholder:"N" help:"Tokens in a sequence, prompt and answer together. By default, what the model was trained for."`
	KV          string `name:"kv" default:"f16" placeholder:"f16" help:"Format of the attention cache."`
	Prefill     string `default:"auto" placeholder:"auto|N" help:"Prompt tokens read in one step."`
	PLEGGUF     string `name:"ple-gguf" placeholder:"FILE" help:"The GGUF file with the n-gram table, if that is not among the model's shards."`
	StateDir    string `placeholder:"DIR" help:"Folder for imported models and the name of the last model. By default, strata in the user's cache folder."`
}

// engine checks the flags and translates them.
func (o *options) engine() (engine.Options, error) {
	e := engine.Options{Log: slog.Default()}
	var faults []error
	count := func(flag string, n *int, least, most int) int {
		if n == nil {
			return 0
		}
		faults = append(faults, checkRange(flag, *n, least, most))
		return *n
	}
	e.Threads = count("--threads", o.Threads, 1, maxThreads)
	if o.PoolWorkers != nil {
		e.Threads = count("--pool-workers", o.PoolWorkers, 0, maxThreads-1) + 1
	}
	e.MaxContext = count("--max-context", o.MaxContext, 2, math.MaxInt32)
	if o.Prefill != "auto" {
		n, err := strconv.Atoi(o.Prefill)
		if err != nil {
			return e, fmt.Errorf("--prefill must be auto or a number of tokens, not %q", o.Prefill)
		}
		e.Chunk = count("--prefill", &n, 1, math.MaxInt32)
	}
	faults = append(faults, o.deviceFlags.apply(&e.Device), o.checkKV())
	return e, cmp.Or(faults...)
}

func checkRange(flag string, n, least, most int) error {
	switch {
	case n < least:
		return fmt.Errorf("%s must be at least %d, not %d", flag, least, n)
	case n > most:
		return fmt.Errorf("%s must be at most %d, not %d", flag, most, n)
	}
	return nil
}

func (o *options) checkKV() error {
	switch o.KV {
	case "f16", "fp16": // upstream Strata's spelling
		return nil
	case "int8":
		return errors.New("--kv int8 is not in this build; use --kv f16")
	}
	return fmt.Errorf("--kv must be f16, not %q", o.KV)
}

func (o *options) stateDir() string {
	if o.StateDir != "" {
		return o.StateDir
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "" // a service may have no home; a local file still serves
	}
	return filepath.Join(cache, "strata")
}
