package cli

import (
	"strings"

	"github.com/alecthomas/kong"
)

// helpTexts are those that are shared, or too long for a struct tag. A tag refers to one as ${name}.
var helpTexts = kong.Vars{
	"model": "A GGUF file (any shard), a folder, a name from 'strata models', " +
		"or a Hugging Face org/repo[:quant].",
	"default_model": "By default the last one used. The first time, a terminal offers one; a script gets a small one.",

	"write": "Merge the settings into the client's file, and keep a copy of the old one. " +
		"Otherwise they are only printed.",

	"device":         "Where to compute. Only vulkan will use a software driver.",
	"gpu":            "Which GPU, as numbered by 'strata doctor'. By default, the largest discrete card.",
	"gpu_features":   "Which of the GPU driver's optional features to use. Fewer may get round a faulty driver.",
	"expert_cache":   "VRAM for experts: all that is left, or as much as N of the largest take.",
	"expert_profile": "A ranking, in upstream Strata's format, of the experts to start with in VRAM.",
	"vram_reserve":   "VRAM to leave free. By default, 700.",
	"kv_resident":    "Positions whose keys and values stay in VRAM, with the rest in RAM. 0 keeps all in VRAM.",
	"ram_mib":        "RAM to plan for. By default, what is free.",

	"doctor_model": "The model to examine, which need not be downloaded yet. By default, the last one used.",

	"allow_no_key": "Listen beyond this machine without --api-key, so that anyone who can reach it may use it.",
	"cors_origin": "Let pages from this site, such as https://app.example, use the server. " +
		"With --api-key, * stands for all.",

	"models": "List the models: their sizes, their estimated speed on this PC, and which are on it.",

	"threads":     "Compute threads in all. By default, one for each physical core.",
	"max_context": "Tokens in a sequence, prompt and answer together. By default, what the model was trained for.",
	"ctx_size":    "The same as --max-context, under llama.cpp's name. 0 is the default.",
	"spec":        "Most rows in a verify window: the last token and N-1 drafted ones. 1 turns drafting off.",
	"spec_min_p":  "End a draft at the first token that the draft layer gives a lower probability.",
	"ple_gguf":    "The GGUF file with the n-gram table, if that is not among the model's shards.",
	"ple_io": "How to read the n-gram table: " +
		"as suits the drive, uncached, through the page cache, or into RAM.",
	"ple_copy":       "Keep a copy of the n-gram table in this folder, on a faster drive.",
	"cache_ram_mib":  "RAM for running sequences and saved prompts. By default, what the weights leave room for.",
	"cache_disk_mib": "Room for saved prompts in the state folder; 0 stores none. By default, 16 GiB.",
	"state_dir": "Folder for caches, imported models and stall reports. " +
		"By default, strata in the user's cache folder.",
	"watchdog_io_s": "Seconds that one read of a model file may take; 0 waits for ever.",

	"mmproj":         "The vision tower, which reads pictures, or none. By default, the one that came with the model.",
	"picture_tokens": "Most tokens that one picture becomes; larger ones are shrunk. By default, 1024.",

	"log_file": "Keep the log in this file too. At 4 MiB its lines move to FILE.1, in the place of older ones.",

	"max_queue":  "Requests that may wait; further ones are told to try again. By default, 64.",
	"watchdog_s": "Restart an engine that has computed nothing of its work for this many seconds; 0 never does.",
	"drain_s":    "Seconds that requests in flight get to finish after SIGTERM. By default, 30.",

	"idle_unload_s": "Free the RAM and VRAM after this many seconds without a request; the next one loads the model " +
		"again. By default, never.",
	"reasoning_effort": "How long to think: none, minimal, low, medium, high, xhigh or max.",

	"config": "A JSON file of settings, ours or upstream Strata's. " +
		"By default, strata/config.json in the user's config folder.",
}

// showChoices gives each flag that has an enum the placeholder a|b|c.
func showChoices(k *kong.Kong) error {
	return kong.Visit(k.Model, func(node kong.Visitable, next kong.Next) error {
		if flag, ok := node.(*kong.Flag); ok && flag.Enum != "" {
			flag.PlaceHolder = strings.Join(flag.EnumSlice(), "|")
		}
		return next(nil)
	})
}
