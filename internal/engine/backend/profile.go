package backend

import (
	"fmt"
	"os"
	"sync"
	"time"

	"strata/internal/engine/experts"
	"strata/internal/files/storage"
)

// profilePeriod is the most learning that a killed engine loses.
const profilePeriod = time.Minute

// openProfile finds what is known of the experts' use.
func (o *Loader) openProfile() error {
	counts, path := o.Model.ExpertCounts(), o.Settings.ExpertProfile
	seed := experts.Uniform(counts)
	if path != "" {
		file, err := os.Open(path)
		if err == nil {
			seed, err = experts.ReadRanking(file, counts, len(counts)-len(o.Model.MainMixtures()))
			file.Close()
		}
		if err != nil {
			return fmt.Errorf("--expert-profile %s: %w", path, storage.Cause(err))
		}
	}
	o.store = experts.NewStore(o.State, o.Model.Identity, seed)
	o.profile = o.store.Load()
	return nil
}

// saveProfile stores what the policy learns, from time to time and when it is stopped.
func (o *Loader) saveProfile(policy *experts.Policy) (stop func()) {
	var saver sync.WaitGroup
	stopping := make(chan struct{})
	saver.Go(func() {
		for saved, last := int64(0), false; !last; {
			select {
			case <-stopping:
				last = true
			case <-time.After(profilePeriod):
			}
			if passes := policy.Passes(); passes > saved {
				saved = passes
				o.store.Save(policy.Profile())
			}
		}
	})
	return func() {
		close(stopping)
		saver.Wait()
	}
}
