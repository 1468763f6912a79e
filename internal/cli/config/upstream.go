package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tailscale/hujson"
)

// renamedFlags are upstream's names for flags of ours.
var renamedFlags = map[string]string{"native": "model", "batch": "parallel", "slots": "parallel"}

// sharedKeys mean the same in upstream's file and in ours.
var sharedKeys = []string{"host", "port", "api-key", "parallel"}

// option is a flag, without its dashes, and the words after it.
type option struct {
	flag   string
	values []string
}

func splitOptions(args []string) (options []option, err error) {
	for _, arg := range args {
		if flag, ok := strings.CutPrefix(arg, "--"); ok {
			parts := strings.SplitN(flag, "=", 2)
			options = append(options, option{parts[0], parts[1:]})
		} else if len(options) == 0 {
			return nil, fmt.Errorf("%.60q follows no flag", arg)
		} else {
			options[len(options)-1].values = append(options[len(options)-1].values, arg)
		}
	}
	return options, nil
}

// IsUpstreamLine reports whether args are meant for upstream's engine, or have flags that only it knows.
func IsUpstreamLine(args []string) bool {
	if len(args) == 0 || args[0] != "serve" && !strings.HasPrefix(args[0], "--") {
		return false
	}
	if slices.Contains(args, "--help") || slices.Contains(args, "-h") {
		return false
	}
	return slices.ContainsFunc(args, func(arg string) bool {
		flag, _, _ := strings.Cut(arg, "=")
		return flag == "--serve" || flag == "--native" || flag == "--pack"
	})
}

// Translate turns upstream's command line into ours. The notes say what was ignored or changed.
func (s Schema) Translate(args []string) (ours []string, notes []Note, err error) {
	if args[0] == "serve" {
		args = args[1:]
	}
	options, err := splitOptions(args)
	if err != nil {
		return nil, nil, err
	}
	options, notes, err = s.adapt(options)
	if err != nil {
		return nil, nil, err
	}
	ours = []string{"serve"}
	for _, o := range options {
		ours = append(ours, "--"+o.flag+"="+o.values[0])
	}
	return ours, notes, nil
}

// adapt returns our options for upstream's, each once and with one value. Of repeated ones the last counts.
func (s Schema) adapt(theirs []option) (ours []option, notes []Note, err error) {
	packed := false
	for _, o := range theirs {
		flag := cmp.Or(renamedFlags[o.flag], o.flag)
		kind, known := s[flag]
		packed = packed || flag == "pack"
		switch {
		case flag == "serve" || flag == "vision":
			continue
		case !known:
			dashed := func(flag string) string { return "--" + flag }
			notes = append(notes, s.ignoring(dashed(o.flag), flag, strings.Join(o.values, " "), dashed))
			continue
		case kind == Switch && len(o.values) == 0:
			o.values = []string{"true"}
		case len(o.values) == 0:
			return nil, nil, fmt.Errorf("--%s has no value", o.flag)
		case len(o.values) > 1:
			return nil, nil, fmt.Errorf("--%s takes one value, and %d follow it; put quotes around a path with spaces",
				o.flag, len(o.values))
		}
		value, note := adaptValue(flag, o.values[0])
		if note != "" {
			notes = append(notes, Note{Text: note})
		}
		ours = slices.DeleteFunc(ours, func(earlier option) bool { return earlier.flag == flag })
		if value != "" {
			ours = append(ours, option{flag, []string{value}})
		}
	}
	index := func(flag string) int { return slices.IndexFunc(ours, func(o option) bool { return o.flag == flag }) }
	// Upstream's early versions named only a pack and the table's shard. Any shard will do to name the model.
	if table := index("ple-gguf"); packed && index("model") < 0 && table >= 0 {
		ours[table].flag = "model"
	}
	if packed && index("model") < 0 {
		return nil, nil, errors.New("--pack alone is not a model; " +
			"add --native with the GGUF file that it was made from")
	}
	return ours, notes, nil
}

// adaptValue replaces a value that only upstream has. The empty value stands for the default.
func adaptValue(flag, value string) (adapted, note string) {
	_, err := strconv.Atoi(value)
	isNumber := err == nil
	switch {
	case flag == "kv" && (value == "k8v4" || value == "q4_0"):
		return "int8", "using --kv int8 in place of " + value + ": it is the smallest format that strata has"
	case flag == "prefill" && strings.HasPrefix(value, "auto:"):
		return "auto", "using --prefill auto in place of " + value + ": the memory plan sets its limit"
	case flag == "mtp" && isNumber:
		return "", "ignoring --mtp " + value + ": a draft layer in the model is always used, and --spec sets its depth"
	case flag == "parallel" && value == "0":
		return "", ""
	}
	return value, ""
}

// upstream reads upstream's strata-<model>.json. It has dozens of keys, so an unknown one is no error.
func (r *reader) upstream(members []member) error {
	// Read cwd first, since paths start from it, then args, then user_args, which override them, and then the rest.
	rank := func(m member) int { return slices.Index([]string{"user_args", "args", "cwd"}, m.key) }
	slices.SortStableFunc(members, func(a, b member) int { return rank(b) - rank(a) })
	var args []string
	for len(members) > 0 && rank(members[0]) >= 0 {
		items, err := members[0].items()
		if err != nil {
			return err
		}
		if members[0].key != "cwd" {
			args = append(args, items...)
		} else if dir := strings.Join(items, ""); dir != "" {
			r.base = r.resolve(dir)
		}
		members = members[1:]
	}
	options, err := splitOptions(args)
	if err == nil {
		options, r.Notes, err = r.schema.adapt(options)
	}
	if err != nil {
		return fmt.Errorf(`"args": %w`, err)
	}
	for _, o := range options {
		r.set(o.flag, o.values[0], `"args"`)
	}
	for _, m := range members {
		if err := r.upstreamKey(m); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) upstreamKey(m member) error {
	flag := flagOf(m.key)
	name := fmt.Sprintf("%.60q", m.key)
	if variables, ok := m.value.(*hujson.Object); ok && m.key == "env" {
		return r.upstreamVariables(variables)
	}
	if sampling, ok := m.value.(*hujson.Object); ok && m.key == "sampling" {
		return r.upstreamSampling(sampling)
	}
	_, known := r.schema[flag]
	value, err := m.text()
	switch {
	case flag == "vision":
		return r.upstreamVision(m)
	case flag == "mtp" && m.value.Kind() == 'f':
		r.set(flag, "", name)
	case flag == "mtp" && m.value.Kind() == 't':
	case !known || reasons[flag] != "" || err != nil && !slices.Contains(sharedKeys, flag):
		r.Notes = append(r.Notes, r.schema.ignoring(name, flag, m.brief(), Key))
	case err != nil:
		return err
	default:
		value, note := adaptValue(flag, value)
		r.set(flag, value, name)
		if note != "" {
			r.Notes = append(r.Notes, Note{Text: note})
		}
	}
	return nil
}

func (r *reader) upstreamVariables(object *hujson.Object) error {
	variables, err := membersOf(object)
	for _, m := range variables {
		flag := flagOf(strings.TrimPrefix(m.key, variablePrefix))
		name := fmt.Sprintf("%.60q", m.key)
		value, err := m.text()
		if _, known := r.schema[flag]; known && err == nil && strings.HasPrefix(m.key, variablePrefix) {
			r.set(flag, value, name)
		} else {
			r.Notes = append(r.Notes, r.schema.ignoring(name, flag, m.brief(), Variable))
		}
	}
	return err
}
