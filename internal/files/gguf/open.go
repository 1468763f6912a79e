package gguf

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"regexp"
	"strconv"

	"strata/internal/files/storage"
)

// Shard is the place of a file in a split model, as its name gives it.
type Shard struct {
	// Prefix is the path up to "-00001-of-00002.gguf".
	Prefix string
	// Number counts from 1 to Count.
	Number, Count int

	ext string
}

var shardName = regexp.MustCompile(`^(.*)-(\d{5})-of-(\d{5})(\.(?i:gguf))$`)

// ParseShard reports whether path is named like a shard, and which.
func ParseShard(path string) (Shard, bool) {
	match := shardName.FindStringSubmatch(path)
	if match == nil {
		return Shard{}, false
	}
	number, _ := strconv.Atoi(match[2])
	count, _ := strconv.Atoi(match[3])
	return Shard{Prefix: match[1], Number: number, Count: count, ext: match[4]}, number >= 1 && number <= count
}

// Path names the shard of the same model that has the given number.
func (s Shard) Path(number int) string {
	return fmt.Sprintf("%s-%05d-of-%05d%s", s.Prefix, number, s.Count, s.ext)
}

// Open reads the header of a model, given its file or any of its shards.
// The other shards are found by name beside path, not beside the target of a symbolic link.
func Open(fsys storage.FS, path string) (*Files, error) {
	given, err := OpenFile(fsys, path)
	if err != nil {
		return nil, err
	}
	number, count := given.place()
	if count <= 1 {
		return given, nil
	}
	f := &Files{byName: map[string]*Tensor{}, files: given.files}
	if err := f.addShards(fsys, given, number, count); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// OpenFile reads the header of one file alone, even if that is a shard of a larger model.
func OpenFile(fsys storage.FS, path string) (*Files, error) {
	file, err := fsys.Open(path)
	if err != nil {
		return nil, err
	}
	meta, tensors, err := readHeader(file)
	f := &Files{Path: path, Meta: meta, byName: make(map[string]*Tensor, len(tensors)), files: []*storage.File{file}}
	for _, t := range tensors {
		t.File = file
	}
	if err == nil {
		err = f.add(tensors)
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// place says which shard of how many a file's keys claim it to be.
func (f *Files) place() (number, count int) {
	index, _ := f.Meta.Int(keyShardIndex)
	count, _ = f.Meta.Int(keyShardCount)
	return index + 1, max(count, 1)
}

func (f *Files) add(tensors []*Tensor) error {
	for _, t := range tensors {
		switch other := f.byName[t.Name]; {
		case other == nil:
			f.byName[t.Name] = t
		case other.File == t.File:
			return fmt.Errorf("%s: the file is corrupt: tensor %s appears twice", t.File.Name(), quote(t.Name))
		default:
			return fmt.Errorf("%s: tensor %s is also in %s; the shards are of different models",
				t.File.Name(), quote(t.Name), other.File.Name())
		}
	}
	f.Tensors = append(f.Tensors, tensors...)
	return nil
}

// addShards gathers all shards of the model that given, already open, belongs to.
func (f *Files) addShards(fsys storage.FS, given *Files, number, count int) error {
	if number < 1 || number > count || count > math.MaxUint16 {
		return fmt.Errorf("%s: the file is corrupt: it claims to be shard %d of %d", given.Path, number, count)
	}
	name, ok := ParseShard(given.Path)
	if !ok || name.Number != number || name.Count != count {
		return fmt.Errorf("%s: this is shard %d of %d, "+
			"so its name must end in -%05[2]d-of-%05[3]d.gguf for the others to be found", given.Path, number, count)
	}
	for n := 1; n <= count; n++ {
		shard := given
		if n != number {
			var err error
			shard, err = OpenFile(fsys, name.Path(n))
			if errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("%s: shard %d of %d is missing; all shards must be in one folder",
					name.Path(n), n, count)
			}
			if err != nil {
				return err
			}
			f.files = append(f.files, shard.files...)
		}
		if n == 1 {
			f.Path, f.Meta = shard.Path, shard.Meta
		}
		if err := f.addShard(shard, n, count); err != nil {
			return err
		}
	}
	// Only the first shard's total counts: publishers share one table shard among several models.
	if want, ok := f.Meta.Int(keyShardTensors); ok && want != len(f.Tensors) {
		return fmt.Errorf("%s: the model has %d tensors but its shards hold %d; the shards are of different models",
			f.Path, want, len(f.Tensors))
	}
	return nil
}

func (f *Files) addShard(shard *Files, number, count int) error {
	if n, c := shard.place(); n != number || c != count {
		return fmt.Errorf("%s: this is shard %d of %d, not %d of %d; it was renamed or is of another model",
			shard.Path, n, c, number, count)
	}
	want, _ := f.Meta.String(keyArchitecture)
	if arch, ok := shard.Meta.String(keyArchitecture); ok && arch != want {
		return fmt.Errorf("%s: this is a shard of another model: its architecture is %s, not %s",
			shard.Path, quote(arch), quote(want))
	}
	return f.add(shard.Tensors)
}
