// Package synthetic makes models with the shapes and types of a release of Qwen3.8-Flash-Next, and random weights.
//
// A model is a set of GGUF files whose bytes are computed from their offset as they are read. So it takes no room, the
// engine loads it like any other, and every machine gets the same one. Its answers are noise: it is only for timing.
package synthetic

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"strata/internal/contract"
	"strata/internal/files/gguf"
	"strata/internal/files/storage"
	"strata/internal/hub"
)

const (
	// MinLayers is the fewest that include an attention layer.
	MinLayers = attentionInterval
	// MaxLayers is the real model's.
	MaxLayers = 48
)

// Options make a model smaller than its release. The zero value changes nothing.
type Options struct {
	// Layers is from MinLayers to MaxLayers. The vocabulary and the n-gram table shrink in proportion, and so every
	// part keeps its share of the time.
	Layers int
	// TableBytes is about the size of the n-gram table, which is never made larger than the release's.
	TableBytes int64
	// Experts is how many each layer has, the draft layer too.
	Experts int
}

// Model is a release with random weights.
type Model struct {
	// Release is a name in the catalogue.
	Release string
	Layers  int

	shards []*file
	draft  *file // nil if the draft layer is in a shard
}

// New makes the model of a release, which is named as in the catalogue or by its quantisation alone.
func New(name string, o Options) (*Model, error) {
	release, r, err := findRecipe(name)
	if err != nil {
		return nil, err
	}
	layers := cmp.Or(o.Layers, MaxLayers)
	if layers < MinLayers || layers > MaxLayers {
		return nil, fmt.Errorf("a model must have from %d to %d layers, not %d", MinLayers, MaxLayers, layers)
	}
	s := flashNextShape.withLayers(layers)
	s.fewerExperts = o.Experts
	if o.TableBytes > 0 {
		bytesPerRow := int64(tableHeads * r.table.RowBytes(s.tableWidth))
		s.tableRows = int(min(o.TableBytes/bytesPerRow, int64(flashNextShape.tableRows)))
	}
	return newFlashNext(release, r, s)
}

func findRecipe(name string) (release string, r recipe, err error) {
	found, ok := hub.Find(name)
	if !ok {
		found, ok = hub.Find(family + "-" + name)
	}
	if r, isFlashNext := recipes[shortName(found.Name)]; isFlashNext {
		return found.Name, r, nil
	}
	var known []string
	for _, r := range hub.Catalogue() {
		if strings.HasPrefix(r.Name, family) {
			known = append(known, shortName(r.Name))
		}
	}
	fault := fmt.Sprintf("the catalogue has no release %q", name)
	if ok {
		fault = found.Name + " is not a release of Qwen3.8-Flash-Next"
	}
	return "", recipe{}, fmt.Errorf("%s; a synthetic model can be any of %s", fault, strings.Join(known, ", "))
}

// shortName is what follows the family in a release's name.
func shortName(release string) string {
	return strings.TrimLeft(strings.TrimPrefix(release, family), ":-")
}

// newFlashNext lays the files out as ISTA-DASLab's are, with the table alone in the second shard.
func newFlashNext(release string, r recipe, s shape) (*Model, error) {
	name := fmt.Sprintf("synthetic-%s-%d-layers", shortName(release), s.layers)
	trunk, table, draft := flashNextTrunk(r, s), flashNextTable(r, s), flashNextDraft(s)
	trunk.meta["general.name"] = name

	m := &Model{Release: release, Layers: s.layers}
	for i, shard := range []*builder{trunk, table} {
		shard.addMeta(gguf.Metadata{
			"split.no":            uint16(i),
			"split.count":         uint16(2),
			"split.tensors.count": int32(len(trunk.tensors) + len(table.tensors)),
		})
		f, err := newFile(fmt.Sprintf("%s-%05d-of-00002.gguf", name, i+1), shard.meta, shard.tensors)
		if err != nil {
			return nil, err
		}
		m.shards = append(m.shards, f)
	}
	var err error
	m.draft, err = newFile("mtp-"+name+".gguf", draft.meta, draft.tensors)
	return m, err
}

func (m *Model) files() []*file {
	if m.draft == nil {
		return m.shards
	}
	return append(slices.Clone(m.shards), m.draft)
}

// Bytes is the size of all files together.
func (m *Model) Bytes() (total int64) {
	for _, f := range m.files() {
		total += f.Size()
	}
	return total
}

// Apply returns settings that name the model and no file or folder on a drive, and a file system with the model.
func (m *Model) Apply(s contract.Settings) (contract.Settings, storage.FS) {
	s.Model = m.shards[0].name
	s.Draft, s.Table, s.TableCopyDir, s.StateDir = "", "", "", ""
	if m.draft != nil {
		s.Draft = m.draft.name
	}
	fsys := s.FS()
	fsys.Generated = map[string]storage.Contents{}
	for _, f := range m.files() {
		fsys.Generated[f.name] = f
	}
	return s, fsys
}
