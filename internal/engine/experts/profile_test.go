package experts

import (
	"bytes"
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"testing"

	"strata/internal/files/statedir"
	"strata/internal/files/storage"
)

// rankingFile lays out upstream's expert-profile.bin, up to its table of ranks.
func rankingFile(version, layers, experts uint32, pairs ...uint16) []byte {
	file, _ := binary.Append([]byte("STRP"), binary.LittleEndian, []uint32{
		version, layers, experts, 0, uint32(len(pairs) / 2),
	})
	file, _ = binary.Append(file, binary.LittleEndian, pairs)
	return file
}

func mustRead(t *testing.T, file []byte, layers, draftLayers, experts int) *Profile {
	t.Helper()
	p, err := ReadRanking(bytes.NewReader(file), alike(layers, experts), draftLayers)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestARankingDecidesWhoStartsInVRAM(t *testing.T) {
	ranks := bytes.Repeat([]byte{0xff}, 4*2*6)
	p := mustRead(t, append(rankingFile(1, 2, 6, 1, 4, 1, 2, 0, 5, 1, 4, 1, 0, 0, 3), ranks...), 3, 1, 6)
	if slots := p.Allot(45, []int64{10, 10}); !slices.Equal(slots, []int{1, 3}) {
		t.Errorf("the four hottest take the slots %v", slots)
	}
	policy := NewPolicy(p)
	for layer, want := range [][]int{{5, 3, 0}, {4, 2, 0}, {0, 1, 2}} {
		if got := policy.Place(layer, 3)[:3]; !slices.Equal(got, want) {
			t.Errorf("layer %d starts with %v, want %v", layer, got, want)
		}
	}
}

func TestAllotting(t *testing.T) {
	for _, c := range []struct {
		budget int64
		want   []int
	}{{0, []int{0, 0, 0}}, {120, []int{2, 2, 2}}, {145, []int{4, 2, 2}}, {1000, []int{4, 4, 4}}} {
		if got := Uniform(alike(3, 4)).Allot(c.budget, []int64{10, 20, 30}); !slices.Equal(got, c.want) {
			t.Errorf("%d bytes give %v, want %v", c.budget, got, c.want)
		}
	}
}

func TestABadRankingSaysWhatIsWrong(t *testing.T) {
	good := rankingFile(1, 2, 6, 0, 1, 1, 1)
	for _, c := range []struct {
		file []byte
		want string
	}{
		{nil, "not an expert profile"},
		{good[:10], "not an expert profile"},
		{[]byte(`{"experts": [1, 2, 3, 4, 5, 6]}`), "not an expert profile"},
		{rankingFile(2, 2, 6), "version 2"},
		{rankingFile(1, 48, 256), "48 layers of 256 experts, and the model has 2 of 6"},
		{rankingFile(1, 2, 6, make([]uint16, 26)...), "rank 13 experts, of 12"},
		{good[:len(good)-1], "cut short"},
		{good[:24], "cut short"},
		{rankingFile(1, 2, 6, 2, 0), "expert 0 of layer 2"},
		{rankingFile(1, 2, 6, 1, 6), "expert 6 of layer 1"},
	} {
		if _, err := ReadRanking(bytes.NewReader(c.file), alike(3, 6), 1); err == nil ||
			!strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %q", c.file, err, c.want)
		}
	}
}

func TestTheStoreContinuesItsOwnModelAndSeed(t *testing.T) {
	dir, model := statedir.Open(storage.FS{}, t.TempDir(), nil), [32]byte{1}
	seed := func(hottest uint16) *Profile { return mustRead(t, rankingFile(1, 1, 4, 0, hottest), 1, 0, 4) }
	check := func(what string, s *Store, want int) {
		t.Helper()
		if got := NewPolicy(s.Load()).Place(0, 1)[:1][0]; got != want {
			t.Errorf("%s: expert %d is the hottest, want %d", what, got, want)
		}
	}
	store := NewStore(dir, model, seed(1))
	check("at first", store, 1)
	p := NewPolicy(store.Load())
	for range 100 {
		p.Observe(0, 1, []int32{3})
	}
	store.Save(p.Profile())
	check("after use", NewStore(dir, model, seed(1)), 3)
	check("with another seed", NewStore(dir, model, seed(2)), 2)
	check("with another model", NewStore(dir, [32]byte{2}, seed(1)), 1)
	check("without a folder", NewStore(nil, model, seed(1)), 1)
	if err := os.Truncate(dir.Path(store.name()), 70); err != nil {
		t.Fatal(err)
	}
	check("after damage", store, 1)
}
