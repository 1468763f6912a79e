// Package config reads settings from outside the command line: STRATA_* variables, our config file, and upstream
// Strata's config file and command line. A setting is a flag of `strata serve`, and its value is what would follow that
// flag, so the flags' own parser checks them all.
package config

import (
	"maps"
	"slices"
	"strings"

	"strata/internal/text/spelling"
)

// Kind is how a setting's value is read.
type Kind int

// The kinds of settings.
const (
	Plain Kind = iota
	// Switch is a flag that takes no value.
	Switch
	// Path is relative to the file that gives it.
	Path
	// PathOrName is a Path if there is such a file, and otherwise a name.
	PathOrName
)

// Schema has the settings that there are, by their flags' names without the dashes.
type Schema map[string]Kind

// Setting is a value and its origin.
type Setting struct {
	Value string
	// Source names the variable or key, for messages.
	Source string
}

// Layer is the settings of one origin.
type Layer struct {
	Settings map[string]Setting
	Notes    []Note
}

const variablePrefix = "STRATA_"

// Variable is the name of the environment variable for a flag.
func Variable(flag string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// Key is the name in a config file for a flag.
func Key(flag string) string { return strings.ReplaceAll(flag, "-", "_") }

// flagOf undoes Key, and accepts the flag itself.
func flagOf(key string) string {
	return strings.TrimPrefix(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(key)), "_", "-"), "--")
}

// suggest returns a clause that proposes the setting nearest to flag, as spell writes it, or nothing.
func (s Schema) suggest(flag string, spell func(string) string) string {
	// Short words are all near each other. A slip of the finger seldom changes both the first letter and another.
	nearest, ok := spelling.Nearest(flag, slices.Sorted(maps.Keys(s)))
	if ok && flag != "" && (flag[0] == nearest[0] || strings.HasSuffix(nearest, flag[1:])) {
		return "; did you mean " + spell(nearest) + "?"
	}
	return ""
}

// FromEnvironment reads variables, which are written NAME=value. An empty one counts as unset.
func (s Schema) FromEnvironment(variables []string) Layer {
	l := Layer{Settings: map[string]Setting{}}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		rest, ours := strings.CutPrefix(strings.ToUpper(name), variablePrefix)
		// cmd.exe keeps the quotes of `set X="a b"`, and the space of `set X=1 && ...`.
		value = strings.TrimSpace(value)
		if len(value) >= 2 && value[0] == '"' && value[len(value)-1] == '"' {
			value = value[1 : len(value)-1]
		}
		if !ours || value == "" {
			continue
		}
		flag := flagOf(rest)
		if _, known := s[flag]; known {
			l.Settings[flag] = Setting{value, name}
		} else if LostFeature(flag) != "" {
			l.Notes = append(l.Notes, s.ignoring(name, flag, value, Variable))
		} else if suggestion := s.suggest(flag, Variable); suggestion != "" {
			// Only near misses are noted, since upstream has hundreds of other variables with this prefix.
			l.Notes = append(l.Notes, Note{Text: "ignoring " + name + suggestion})
		}
	}
	return l
}
