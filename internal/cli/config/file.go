package config

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"strata/internal/files/storage"

	"github.com/tailscale/hujson"
)

const (
	// maxFileBytes catches a model that is given in a config file's place.
	maxFileBytes = 1 << 20
	// formatVersion is what the key "version" may say.
	formatVersion = "1"
)

// member is a key of a JSON object, and its value.
type member struct {
	key   string
	value hujson.ValueTrimmed
}

// reader turns one file into a layer.
type reader struct {
	Layer
	schema Schema
	path   string
	// base is the folder that relative paths start from.
	base string
}

// FromFile reads a config file, ours or upstream's. Every error is one line that begins with path.
func (s Schema) FromFile(path string) (Layer, error) {
	r := &reader{Layer: Layer{Settings: map[string]Setting{}}, schema: s, path: path, base: filepath.Dir(path)}
	if err := r.read(); err != nil {
		return Layer{}, fmt.Errorf("%s: %w", path, storage.Cause(err))
	}
	return r.Layer, nil
}

func (r *reader) read() error {
	file, err := os.Open(r.path)
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return err
	}
	if len(data) > maxFileBytes {
		return errors.New("this is too large for a config file")
	}
	object, err := parseObject(data)
	if err != nil {
		return err
	}
	members, err := membersOf(object)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(members, func(m member) bool { return m.key == "args" || m.key == "exe" }) {
		return r.upstream(members)
	}
	for _, m := range members {
		if err := r.own(m); err != nil {
			return err
		}
	}
	return nil
}

// membersOf leaves out nulls, which stand for the default.
func membersOf(object *hujson.Object) (members []member, err error) {
	seen := map[string]bool{}
	for _, m := range object.Members {
		name, _ := m.Name.Value.(hujson.Literal)
		key := name.String()
		if seen[flagOf(key)] {
			return nil, fmt.Errorf("%.60q is given twice", key)
		}
		seen[flagOf(key)] = true
		if m.Value.Value.Kind() != 'n' {
			members = append(members, member{key, m.Value.Value})
		}
	}
	return members, nil
}

// own reads a key of our own format.
func (r *reader) own(m member) error {
	flag := flagOf(m.key)
	if _, known := r.schema[flag]; !known && flag != "version" {
		if cause := LostFeature(flag); cause != "" {
			return fmt.Errorf("there is no setting %.60q: %s", m.key, cause)
		}
		return fmt.Errorf("there is no setting %.60q%s", m.key, r.schema.suggest(flag, Key))
	}
	value, err := m.text()
	switch {
	case err != nil:
		return err
	case flag == "version" && value != formatVersion:
		return fmt.Errorf("this is version %.20s of the format, and this strata reads version %s", value, formatVersion)
	case flag != "version":
		r.set(flag, value, strconv.Quote(m.key))
	}
	return nil
}

// set stores a value. The empty one stands for the default.
func (r *reader) set(flag, value, source string) {
	if value == "" {
		delete(r.Settings, flag)
		return
	}
	if path := r.resolve(value); r.schema.meansPath(flag, value, path) {
		value = path
	}
	r.Settings[flag] = Setting{value, source + " in " + r.path}
}

// meansPath reports whether a setting's value stands for the path that it resolves to.
func (s Schema) meansPath(flag, value, path string) bool {
	isWord := flag == "mmproj" && value == noTower
	return s[flag] == Path && !isWord || s[flag] == PathOrName && isPath(value, path)
}

// isPath tells a model's file or folder from a name such as org/repo:quant. The path is the value, resolved.
func isPath(value, path string) bool {
	folder := path // without the quantisation that may follow it
	if i := strings.LastIndexByte(path, ':'); i > len(filepath.VolumeName(path)) {
		folder = path[:i]
	}
	_, pathErr := os.Stat(path)
	_, folderErr := os.Stat(folder)
	isGGUF := strings.EqualFold(filepath.Ext(path), ".gguf") && !strings.Contains(value, ":")
	return isGGUF || pathErr == nil || folderErr == nil
}

func (r *reader) resolve(path string) string {
	if rest, ok := strings.CutPrefix(path, "~"); ok && (rest == "" || os.IsPathSeparator(rest[0])) {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if filepath.VolumeName(path) != "" || os.IsPathSeparator(path[0]) {
		return path
	}
	return filepath.Join(r.base, path)
}

// items returns the values of a list, or the one value.
func (m member) items() (items []string, err error) {
	values := []hujson.Value{{Value: m.value}}
	if list, ok := m.value.(*hujson.Array); ok {
		values = list.Elements
	}
	for _, value := range values {
		literal, ok := value.Value.(hujson.Literal)
		if !ok || literal.Kind() == 'n' {
			return nil, fmt.Errorf("%.60q must be text, a number, true or false", m.key)
		}
		text := literal.String()
		if x := literal.Float(); literal.Kind() == '0' && strings.ContainsAny(text, ".eE") && x == math.Trunc(x) {
			text = strconv.FormatFloat(x, 'f', -1, 64) // 8080.0 is a whole number too
		}
		// "D:\temp" is good JSON, but has a tab in it.
		if strings.ContainsFunc(text, unicode.IsControl) {
			return nil, fmt.Errorf("%.60q has a control character in it; %s", m.key, backslashHint)
		}
		items = append(items, strings.TrimSpace(text))
	}
	return items, nil
}

// text is the value as a flag would take it.
func (m member) text() (string, error) {
	items, err := m.items()
	return strings.Join(items, ","), err
}

// brief is the value of any kind, as text for a comparison.
func (m member) brief() string {
	if text, _ := m.text(); text != "" {
		return text
	}
	value := hujson.Value{Value: m.value}.Clone()
	value.Minimize()
	return value.String()
}

// Absolute makes the value of a flag or variable mean the same from any folder.
func (s Schema) Absolute(flag, value string) string {
	if path := AbsolutePath(value); s.meansPath(flag, value, path) {
		return path
	}
	return value
}

// AbsolutePath is Absolute for what is known to be a path, or empty.
func AbsolutePath(path string) string {
	if path == "" {
		return ""
	}
	if absolute, err := filepath.Abs(new(reader).resolve(path)); err == nil {
		return absolute
	}
	return path
}
