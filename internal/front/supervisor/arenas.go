package supervisor

import (
	"strata/internal/sys/arena"
)

// arenas is the shared memory that outlives engines. The front holds it open, and never reads or writes it.
type arenas map[arena.Key]*heldArena

type heldArena struct {
	*arena.Arena
	user int // the number of the last engine that asked for it
}

// get returns the arena with a key, and marks it as used by an engine. A new arena replaces those of its kind that this
// engine has not asked for. They are released first, since RAM may not hold both.
func (all arenas) get(key arena.Key, user int) (*arena.Arena, error) {
	if all[key] == nil {
		all.releaseKind(key.Kind, user)
		fresh, err := arena.New(key.Size)
		if err != nil {
			return nil, err
		}
		all[key] = &heldArena{Arena: fresh}
	}
	all[key].user = user
	return all[key].Arena, nil
}

// releaseKind releases the arenas of a kind that an engine has not asked for.
func (all arenas) releaseKind(kind arena.Kind, user int) {
	all.release(func(k arena.Key, a *heldArena) bool { return a.user != user && k.Kind == kind })
}

// keepOnly releases what an engine has not asked for.
func (all arenas) keepOnly(user int) {
	all.release(func(_ arena.Key, a *heldArena) bool { return a.user != user })
}

func (all arenas) release(unwanted func(arena.Key, *heldArena) bool) {
	for key, a := range all {
		if unwanted(key, a) {
			a.Close()
			delete(all, key)
		}
	}
}
