package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/backend"
	"strata/internal/engine/prefix"
	"strata/internal/engine/tower"
	"strata/internal/files/picture"
	"strata/internal/files/storage"
	"strata/internal/sys/clock"
	"strata/internal/sys/progress"
	"strata/internal/text/sample"
)

// pictureReader turns pictures into embeddings, one at a time. Other goroutines load the tower and decode the picture's
// file, and then the loop runs the tower in steps, between which everything else goes on.
type pictureReader struct {
	// wanted has the next picture of each job that waits for one, the shortest prompt's first.
	wanted []wantedPicture
	recent recentEmbeddings

	// encoder is nil while the tower has no memory.
	encoder *backend.Encoder
	loading task[struct{}]
	reads   *progress.Wait
	used    time.Time

	// current is the picture that is being read. If nobody wants it any more, it is kept for a client's next try.
	current  *reading
	decoding task[[]byte]
	// lead is how much more time pictures have had than a prefill that runs beside them.
	lead time.Duration
}

type wantedPicture struct {
	job   *job
	index int
}

func (w wantedPicture) id() prefix.PictureID { return w.job.album.ids[w.index] }

// reading is a picture on its way to becoming embeddings.
type reading struct {
	id           prefix.PictureID
	across, down int
	pixels       []byte     // from when its file is decoded until the tower begins
	job          *tower.Job // from then on
}

// progress is the share of the tower's work on a picture that is done.
func (r *pictureReader) progress(id prefix.PictureID) float64 {
	if r.current == nil || r.current.id != id || r.current.job == nil {
		return 0
	}
	done, total := r.current.job.Progress()
	return float64(done) / float64(total)
}

func (r *pictureReader) wantsCurrent(w wantedPicture) bool {
	return r.current != nil && w.id() == r.current.id
}

// tendPictures starts and collects the work that a picture needs before the tower can run, and gives an idle tower's
// memory back. It reports whether the tower has a step to take, and how long the loop may sleep.
func (l *loop) tendPictures(ctx context.Context) (ready bool, idleFor time.Duration, err error) {
	r := &l.pictures
	if err := l.collectTower(); err != nil {
		return false, 0, err
	}
	l.collectPixels()
	if len(r.wanted) == 0 {
		return false, l.closeIdleTower(), nil
	}
	r.used = time.Now()
	if r.encoder == nil {
		if err := l.loadTower(ctx); err != nil {
			return false, 0, l.failTower(err)
		}
	}
	// One file is decoded at a time, since a large one takes much memory.
	if !slices.ContainsFunc(r.wanted, r.wantsCurrent) && !r.decoding.running() {
		l.decode(ctx, r.wanted[0])
	}
	return !r.loading.running() && !r.decoding.running(), contract.Forever, nil
}

func (l *loop) decode(ctx context.Context, w wantedPicture) {
	p, side := w.job.Pictures[w.index], l.tower.TokenSide()
	l.pictures.current = &reading{id: w.id(), across: p.Across, down: p.Down}
	l.pictures.decoding.start(l.awake.Notify, func() ([]byte, error) {
		return picture.PixelsContext(ctx, p.File, p.Across*side, p.Down*side)
	})
}

func (l *loop) collectPixels() {
	r := &l.pictures
	switch result, ended := r.decoding.poll(); {
	case !ended:
	case errors.Is(result.err, context.Canceled): // the engine is stopping
		r.current = nil
	case result.err != nil:
		l.failPicture(result.err)
	default:
		r.current.pixels = result.value
	}
}

// loadTower takes the tower's memory, and begins to read its weights.
func (l *loop) loadTower(ctx context.Context) error {
	r := &l.pictures
	l.busy.End() // a GPU has kernels to check and experts to move, and reports its own progress
	defer l.busy.Begin(1)
	encoder, err := l.backend.NewEncoder(ctx, l.tower, l.settings.PictureTokens)
	for errors.Is(err, backend.ErrNoRoom) && l.cache.Shed(prefix.Match{}) {
		encoder, err = l.backend.NewEncoder(ctx, l.tower, l.settings.PictureTokens)
	}
	if err != nil {
		return fmt.Errorf("the vision tower in %s can't be loaded: %w", l.settings.Tower, err)
	}
	r.encoder = encoder
	l.cache.SetRAM(l.budget - min(l.backend.Plan.LoanFromSaves(encoder.RAM), l.budget/2))
	l.update(func(s *contract.Status) {
		s.Tower = contract.TowerStats{VRAM: encoder.VRAM, RAM: encoder.RAM, Loaded: true}
	})
	r.reads.Begin(l.tower.StoredBytes())
	r.loading.start(l.awake.Notify, func() (struct{}, error) {
		defer r.reads.End()
		return struct{}{}, encoder.Load(ctx, r.reads.Advance)
	})
	return nil
}

func (l *loop) collectTower() error {
	result, ended := l.pictures.loading.poll()
	if !ended || result.err == nil {
		return nil
	}
	l.closeTower()
	return l.failTower(result.err)
}

// closeIdleTower returns the time until the tower is due to go.
func (l *loop) closeIdleTower() time.Duration {
	r := &l.pictures
	if r.encoder == nil || r.loading.running() || r.decoding.running() {
		return contract.Forever
	}
	if left := l.options.TowerIdle - time.Since(r.used); left > 0 {
		return left
	}
	l.closeTower()
	return contract.Forever
}

// shedTower closes a tower that has no picture to read, and reports whether there was one.
func (l *loop) shedTower() bool {
	r := &l.pictures
	if r.encoder == nil || r.loading.running() || r.current != nil {
		return false
	}
	l.closeTower()
	return true
}

// closeTower gives the tower's memory back. A load must have ended, or been cancelled.
func (l *loop) closeTower() {
	r := &l.pictures
	if r.encoder == nil {
		return
	}
	r.loading.wait()
	r.encoder.Close()
	r.encoder = nil
	if !r.decoding.running() {
		r.current = nil
	}
	l.cache.SetRAM(l.budget)
	l.update(func(s *contract.Status) { s.Tower.Loaded = false })
}

// stepPicture takes the current picture one step further through the tower.
func (l *loop) stepPicture() (err error) {
	r, p, began := &l.pictures, l.pictures.current, clock.Now()
	defer func() {
		r.lead += clock.Since(began)
		r.used = time.Now()
		l.chargePrefill(clock.Since(began))
	}()
	if p.job == nil {
		if p.job, err = r.encoder.Begin(p.pixels, p.across, p.down); err != nil {
			l.failPicture(err)
			return nil
		}
		p.pixels = nil
	}
	l.busy.End() // within a step, the device's own progress is what counts
	l.compute.Begin(1)
	err = p.job.Step()
	l.compute.End()
	l.busy.Begin(1)
	if err != nil || !p.job.Done() {
		return err
	}
	embeddings := p.job.Embeddings()
	if !sample.Finite(embeddings) {
		l.failPicture(fmt.Errorf("its embeddings are not finite; %s may be damaged", l.settings.Tower))
		return nil
	}
	r.recent.add(embedded{p.id, p.across * p.down, embeddings})
	r.current = nil
	l.update(func(s *contract.Status) { s.PicturesEncoded++ })
	return nil
}

// failPicture ends the requests that wait for the current picture.
func (l *loop) failPicture(cause error) {
	r := &l.pictures
	for _, w := range r.wanted {
		if r.wantsCurrent(w) {
			l.keep(w.job)
			l.retire(w.job, fmt.Errorf("picture %d can't be read: %w", w.index+1, cause))
		}
	}
	r.wanted = slices.DeleteFunc(r.wanted, r.wantsCurrent)
	r.current = nil
}

// failTower ends the requests that wait for any picture. The next one tries to load the tower again. It returns a
// fault that only a new engine can cure.
func (l *loop) failTower(err error) error {
	if errors.Is(err, contract.ErrDeviceLost) || errors.Is(err, context.Canceled) {
		return err
	}
	if errors.Is(err, storage.ErrHung) {
		err = unavailable(err)
	}
	for _, w := range l.pictures.wanted {
		l.keep(w.job)
		l.retire(w.job, err)
	}
	l.pictures.wanted = nil
	return nil
}
