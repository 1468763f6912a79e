package arena

// Kind is what an arena holds.
type Kind string

// The kinds of arenas.
const (
	Weights Kind = "weights"
	Table   Kind = "table"
	Plan    Kind = "plan"
)

// Key names an arena.
type Key struct {
	Kind Kind
	Name string
	Size int64
}

// Source gives arenas. One that is backed by a longer-lived process gives the same memory, as it was left, to each
// process that asks with the same key.
type Source interface {
	Get(Key) (*Arena, error)
	// Release frees the arenas of a kind that only earlier processes asked for.
	Release(Kind)
}

// SourceFunc is a Source with nothing to release.
type SourceFunc func(Key) (*Arena, error)

// Get implements Source.
func (f SourceFunc) Get(key Key) (*Arena, error) { return f(key) }

// Release implements Source.
func (SourceFunc) Release(Kind) {}

// Fresh is the Source whose arenas are always new.
var Fresh Source = SourceFunc(func(key Key) (*Arena, error) { return New(key.Size) })
