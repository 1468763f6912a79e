package experts

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"strata/internal/files/statedir"
)

// A stored profile is the tokens that it is worth, as a float64, and then each layer's rates, as float32s.
var profileKind = statedir.Kind{Name: "expert profile", Version: 1}

// Store keeps what is learned of one model, starting from one seed, between runs.
type Store struct {
	dir      *statedir.Dir
	seed     *Profile
	identity [32]byte
}

// NewStore returns the store for a model. Another seed starts afresh, so that a new --expert-profile takes effect.
func NewStore(dir *statedir.Dir, model [32]byte, seed *Profile) *Store {
	return &Store{dir, seed, sha256.Sum256(append(model[:], seed.encode()...))}
}

func (s *Store) name() string { return fmt.Sprintf("experts/%x", s.identity[:8]) }

// Load returns the saved profile, or else the seed.
func (s *Store) Load() *Profile {
	stored, saved := s.seed.encode(), Uniform(s.seed.counts())
	if s.dir.ReadInto(s.name(), profileKind, s.identity, stored) != nil {
		return s.seed
	}
	// None of these can fail: the sizes are the seed's.
	n, _ := binary.Decode(stored, binary.LittleEndian, &saved.tokens)
	for _, rates := range saved.rates {
		stored = stored[n:]
		n, _ = binary.Decode(stored, binary.LittleEndian, rates)
	}
	return saved
}

// Save stores a profile if it can. The folder logs its own failures.
func (s *Store) Save(p *Profile) { _ = s.dir.Write(s.name(), profileKind, s.identity, p.encode()) }

func (p *Profile) encode() []byte {
	stored, _ := binary.Append(nil, binary.LittleEndian, p.tokens)
	stored, _ = binary.Append(stored, binary.LittleEndian, slices.Concat(p.rates...))
	return stored
}
