package cli

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"

	"strata/internal/contract"
)

// maxThreads and maxParallel are beyond any machine. They catch a typing mistake before memory is allocated for it.
const (
	maxThreads  = 1024
	maxParallel = 1024
)

// maxPictureTokens is the most that Qwen's models were trained on.
const maxPictureTokens = 16384

// options are the flags of every command that loads a model. A nil pointer leaves the choice to the engine.
type options struct {
	deviceFlags
	Threads     *int         `xor:"threads" placeholder:"N" help:"${threads}"`
	PoolWorkers *int         `xor:"threads" placeholder:"N" help:"The same as --threads N+1."`
	MaxContext  *int         `xor:"context" placeholder:"N" help:"${max_context}"`
	CtxSize     *int         `xor:"context" short:"c" placeholder:"N" help:"${ctx_size}"`
	KV          kvFormat     `name:"kv" enum:"f16,int8" default:"f16" help:"Format of the KV cache."`
	Prefill     autoOrNumber `default:"auto" placeholder:"auto|N" help:"Prompt tokens read in one step."`

	Spec     *int    `placeholder:"N" help:"${spec}"`
	SpecMinP float32 `placeholder:"P" help:"${spec_min_p}"`
	MTP      string  `name:"mtp" placeholder:"PATH" help:"The draft layer, if that is not in the model."`

	MMProj        string `name:"mmproj" placeholder:"FILE" help:"${mmproj}"`
	PictureTokens *int   `aliases:"image-max-tokens" placeholder:"N" help:"${picture_tokens}"`

	PLEGGUF string             `name:"ple-gguf" placeholder:"FILE" help:"${ple_gguf}"`
	PLEIO   contract.TableMode `name:"ple-io" enum:"auto,direct,mmap,ram" default:"auto" help:"${ple_io}"`
	PLECopy string             `name:"ple-copy" placeholder:"DIR" help:"${ple_copy}"`

	CacheRAMMiB  *int   `name:"cache-ram-mib" placeholder:"N" help:"${cache_ram_mib}"`
	CacheDiskMiB *int   `name:"cache-disk-mib" placeholder:"N" help:"${cache_disk_mib}"`
	StateDir     string `placeholder:"DIR" help:"${state_dir}"`

	WatchdogIOS float64 `name:"watchdog-io-s" default:"60" placeholder:"N" help:"${watchdog_io_s}"`
}

// settings checks the flags and translates them. This is the one place where settings are made.
func (o *options) settings() (contract.Settings, error) {
	s := contract.Settings{
		Draft:        o.MTP,
		Table:        o.PLEGGUF,
		Tower:        o.MMProj,
		StateDir:     o.stateDir(),
		ReadLimit:    cmp.Or(seconds(o.WatchdogIOS), contract.Forever),
		Threads:      orZero(o.Threads),
		MaxContext:   orZero(cmp.Or(o.MaxContext, o.CtxSize)),
		Chunk:        o.Prefill.Or(0),
		Int8KV:       o.KV == "int8",
		Window:       orZero(o.Spec),
		DraftMinP:    o.SpecMinP,
		CacheRAM:     int64(orZero(o.CacheRAMMiB)) << 20,
		TableMode:    o.PLEIO,
		TableCopyDir: o.PLECopy,
	}
	s.PictureTokens = orZero(o.PictureTokens)
	if o.PoolWorkers != nil {
		s.Threads = *o.PoolWorkers + 1
	}
	if o.CacheDiskMiB != nil {
		s.CacheDisk = contract.Some(int64(*o.CacheDiskMiB) << 20)
	}
	deviceErr := o.apply(&s)
	return s, cmp.Or(
		checkGiven("--threads", o.Threads, 1, maxThreads),
		checkGiven("--pool-workers", o.PoolWorkers, 0, maxThreads-1),
		checkGiven("--max-context", o.MaxContext, 2, math.MaxInt32),
		checkRange("--ctx-size (-c)", cmp.Or(orZero(o.CtxSize), 2), 2, math.MaxInt32),
		o.Prefill.check("--prefill", 1),
		checkGiven("--spec", o.Spec, 1, math.MaxInt),
		checkProbability("--spec-min-p", o.SpecMinP),
		checkGiven("--picture-tokens", o.PictureTokens, 1, maxPictureTokens),
		checkGiven("--cache-ram-mib", o.CacheRAMMiB, 1, math.MaxInt32),
		checkGiven("--cache-disk-mib", o.CacheDiskMiB, 0, math.MaxInt32),
		deviceErr,
		checkSeconds("--watchdog-io-s (STRATA_WATCHDOG_IO_S)", o.WatchdogIOS),
	)
}

// warnOfLowered warns of a flag whose value is above what the engine supports.
func (o *options) warnOfLowered() {
	if o.Spec != nil && *o.Spec > contract.MaxWindow {
		slog.Warn(fmt.Sprintf("--spec %d is lowered to %d, the longest window there is", *o.Spec, contract.MaxWindow))
	}
}

func (o *options) stateDir() string { return stateDirOrUsual(o.StateDir) }

func stateDirOrUsual(given string) string {
	if given != "" {
		return given
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "" // a service may have no home folder, and can still serve a local file
	}
	return filepath.Join(cache, "strata")
}
