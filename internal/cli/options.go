package cli

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"strata/internal/contract"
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
	KV          string `name:"kv" default:"f16" placeholder:"f16|int8" help:"Format of the attention cache."`
	Prefill     string `default:"auto" placeholder:"auto|N" help:"Prompt tokens read in one step."`

	Spec     *int    `placeholder:"N" help:"Most rows in a verify window: the last token and N-1 guesses. 1 turns drafting off."`
	SpecMinP float32 `placeholder:"P" help:"End a window at the first guess that the draft layer gives a lower probability."`
	MTP      string  `name:"mtp" placeholder:"PATH" help:"The draft layer, if that is not in the model."`

	PLEGGUF string `name:"ple-gguf" placeholder:"FILE" help:"The GGUF file with the n-gram table, if that is not among the model's shards."`
	PLEIO   string `name:"ple-io" default:"auto" placeholder:"auto|direct|mmap|ram" help:"How to read the n-gram table: as suits the drive, uncached, through the page cache, or into RAM."`
	PLECopy string `name:"ple-copy" placeholder:"DIR" help:"Keep a copy of the n-gram table in this folder, on a faster drive."`

	CacheRAMMiB  *int   `name:"cache-ram-mib" placeholder:"N" help:"RAM for running sequences and saved prompts. By default, what the weights leave room for."`
	CacheDiskMiB *int   `name:"cache-disk-mib" placeholder:"N" help:"Room for saved prompts in the state folder; 0 stores none. By default, 16 GiB."`
	StateDir     string `placeholder:"DIR" help:"Folder for caches, imported models and stall reports. By default, strata in the user's cache folder."`

	WatchdogIOS float64 `name:"watchdog-io-s" env:"STRATA_WATCHDOG_IO_S" default:"60" placeholder:"N" help:"Seconds that one read of a model file may take; 0 waits for ever."`
}

// settings checks the flags and translates them. This is the one place where settings are made.
func (o *options) settings() (contract.Settings, error) {
	s := contract.Settings{
		Draft: o.MTP, Table: o.PLEGGUF, StateDir: o.stateDir(), ReadLimit: cmp.Or(seconds(o.WatchdogIOS), contract.Forever),
		Int8KV: o.KV == "int8", DraftMinP: o.SpecMinP, TableMode: contract.TableMode(o.PLEIO), TableCopyDir: o.PLECopy,
	}
	var faults []error
	count := func(flag string, n *int, least, most int) int {
		if n == nil {
			return 0
		}
		faults = append(faults, checkRange(flag, *n, least, most))
		return *n
	}
	s.Threads = count("--threads", o.Threads, 1, maxThreads)
	if o.PoolWorkers != nil {
		s.Threads = count("--pool-workers", o.PoolWorkers, 0, maxThreads-1) + 1
	}
	s.MaxContext = count("--max-context", o.MaxContext, 2, math.MaxInt32)
	if o.Prefill != "auto" {
		n, err := strconv.Atoi(o.Prefill)
		if err != nil {
			return s, fmt.Errorf("--prefill must be auto or a number of tokens, not %q", o.Prefill)
		}
		s.Chunk = count("--prefill", &n, 1, math.MaxInt32)
	}
	s.Window = count("--spec", o.Spec, 1, math.MaxInt)
	if !(o.SpecMinP >= 0 && o.SpecMinP <= 1) {
		faults = append(faults, fmt.Errorf("--spec-min-p must be from 0 to 1, not %v", o.SpecMinP))
	}
	if !slices.Contains([]string{"auto", "direct", "mmap", "ram"}, o.PLEIO) {
		faults = append(faults, fmt.Errorf("--ple-io must be auto, direct, mmap or ram, not %q", o.PLEIO))
	}
	s.CacheRAM = int64(count("--cache-ram-mib", o.CacheRAMMiB, 1, math.MaxInt32)) << 20
	if o.CacheDiskMiB != nil {
		s.CacheDisk = contract.Some(int64(count("--cache-disk-mib", o.CacheDiskMiB, 0, math.MaxInt32)) << 20)
	}
	if !s.Int8KV && o.KV != "f16" && o.KV != "fp16" { // the last is upstream Strata's spelling
		faults = append(faults, fmt.Errorf("--kv must be f16 or int8, not %q", o.KV))
	}
	faults = append(faults, o.apply(&s), checkSeconds("--watchdog-io-s (STRATA_WATCHDOG_IO_S)", o.WatchdogIOS))
	return s, cmp.Or(faults...)
}

// warnOfLowered tells of a flag that asks for more than there is.
func (o *options) warnOfLowered() {
	if o.Spec != nil && *o.Spec > contract.MaxWindow {
		slog.Warn(fmt.Sprintf("--spec %d is lowered to %d, the longest window there is", *o.Spec, contract.MaxWindow))
	}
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

func checkSeconds(flag string, s float64) error {
	if !(s >= 0) {
		return fmt.Errorf("%s must be 0 or more seconds, not %v", flag, s)
	}
	return nil
}

// seconds caps a time at some decades, so that it fits.
func seconds(s float64) time.Duration { return time.Duration(min(s, 1e9) * float64(time.Second)) }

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
