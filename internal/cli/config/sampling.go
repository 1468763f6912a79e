package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// samplingFlags are the settings that upstream's "sampling" object may give.
var samplingFlags = []string{
	"temperature", "top-k", "top-p", "min-p", "presence-penalty", "frequency-penalty", "repetition-penalty", "seed",
	"reasoning-effort",
}

// renamedSampling are other servers' names for them.
var renamedSampling = map[string]string{"repeat-penalty": "repetition-penalty"}

// upstreamSampling reads upstream's defaults for requests.
func (r *reader) upstreamSampling(object *hujson.Object) error {
	members, err := membersOf(object)
	if err != nil {
		return fmt.Errorf(`"sampling": %w`, err)
	}
	for _, m := range members {
		flag := cmp.Or(renamedSampling[flagOf(m.key)], flagOf(m.key))
		name := fmt.Sprintf("%.60q", "sampling."+m.key)
		if !slices.Contains(samplingFlags, flag) {
			r.Notes = append(r.Notes, lostSampling(name, m.brief()))
			continue
		}
		value, err := m.text()
		if err != nil {
			return fmt.Errorf(`"sampling": %w`, err)
		}
		r.set(flag, value, name)
	}
	return nil
}

// lostSampling makes the note for a key of that object which strata has no default for.
func lostSampling(name, value string) Note {
	if slices.Contains(offValues, strings.ToLower(value)) {
		return Note{name: name, Text: notNeeded}
	}
	const text = "the answers may differ from upstream's, since strata has no such default"
	return Note{name: name, Text: text, Warning: true}
}
