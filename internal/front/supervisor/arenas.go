package supervisor

import (
	"strings"
	"unicode"

	"strata/internal/sys/arena"
)

// arenas is the memory that outlives engines. The front never touches it.
type arenas map[arenaKey]*heldArena

type heldArena struct {
	*arena.Arena
	user int // the number of the last engine that asked for it
}

// kind is the first word of a name, such as "weights".
func (k arenaKey) kind() string {
	if end := strings.IndexFunc(k.Name, func(r rune) bool { return !unicode.IsLetter(r) }); end >= 0 {
		return k.Name[:end]
	}
	return k.Name
}

// get takes a new arena for a replacement of those of its kind that this engine has passed over. They go first, since
// RAM may not hold both.
func (all arenas) get(key arenaKey, user int) (*arena.Arena, error) {
	if all[key] == nil {
		all.release(func(k arenaKey, a *heldArena) bool { return a.user != user && k.kind() == key.kind() })
		fresh, err := arena.New(key.Size)
		if err != nil {
			return nil, err
		}
		all[key] = &heldArena{Arena: fresh}
	}
	all[key].user = user
	return all[key].Arena, nil
}

// keepOnly releases what an engine has not asked for.
func (all arenas) keepOnly(user int) {
	all.release(func(_ arenaKey, a *heldArena) bool { return a.user != user })
}

func (all arenas) release(unwanted func(arenaKey, *heldArena) bool) {
	for key, a := range all {
		if unwanted(key, a) {
			a.Close()
			delete(all, key)
		}
	}
}
