package engine

import (
	"errors"
	"fmt"
	"slices"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/engine/prefix"
	"strata/internal/engine/tower"
)

// album is a job's pictures. Its lists go with those of the request.
type album struct {
	grids device.Pictures
	ids   []prefix.PictureID
	// embeddings are held only from when a picture is encoded until its last pad is computed.
	embeddings [][]float32
	// keys are those of the job's tokens, as far as they have been asked for.
	keys []int32
}

// openTower reads the header of the settings' vision tower, if they name one.
func (e *Engine) openTower() (err error) {
	path := e.settings.Tower
	if path == "" {
		return nil
	}
	if !e.model.TakesPictures() {
		architecture, _ := e.model.Files().Meta.String("general.architecture")
		return fmt.Errorf("%s: a model of the architecture %s can't use a vision tower", path, architecture)
	}
	e.tower, err = tower.Open(e.options.FS, path, e.model.Width)
	return err
}

func (e *Engine) checkPictures(r *contract.Request) error {
	if len(r.Pictures) > 0 && e.tower == nil {
		return errors.New("the prompt has a picture, and the model has no vision tower")
	}
	most, end := e.settings.PictureTokens, 0
	for i, p := range r.Pictures {
		if p.Across < 1 || p.Down < 1 || p.Across > most/p.Down {
			return fmt.Errorf("picture %d has %d by %d tokens; it may have from 1 to %d", i+1, p.Across, p.Down, most)
		}
		if p.At < end || p.At > len(r.Prompt)-p.Tokens() {
			return fmt.Errorf("picture %d, at token %d, is not between the one before it and the prompt's end",
				i+1, p.At)
		}
		end = p.At + p.Tokens()
		pad := r.Prompt[r.Pictures[0].At]
		if slices.ContainsFunc(r.Prompt[p.At:end], func(token int32) bool { return token != pad }) {
			return fmt.Errorf("picture %d, at token %d, does not lie on %d pads", i+1, p.At, p.Tokens())
		}
	}
	return nil
}

func (e *Engine) newAlbum(r *contract.Request) (a album) {
	if len(r.Pictures) == 0 {
		return a
	}
	a.keys = slices.Clone(r.Prompt)
	a.embeddings = make([][]float32, len(r.Pictures))
	for _, p := range r.Pictures {
		id := prefix.IdentifyPicture(p, e.tower.Identity)
		id.FillKeys(a.keys[p.At:][:p.Tokens()])
		a.ids = append(a.ids, id)
		a.grids = a.grids.Append(p.At, p.Across, p.Down)
	}
	return a
}

// keys is what the prefix cache knows the job's first n tokens by.
func (j *job) keys(n int) []int32 {
	if len(j.Pictures) == 0 {
		return j.tokens[:n]
	}
	j.album.keys = append(j.album.keys, j.tokens[len(j.album.keys):]...)
	return j.album.keys[:n]
}

// computedKeys are those of the tokens that have entered a pass.
func (j *job) computedKeys() []int32 { return j.keys(len(j.sequence.Tokens())) }

// pastPicture moves a length that ends inside a picture to its end. A save there spares encoding it again.
func (j *job) pastPicture(length int) int {
	for _, p := range j.album.grids {
		if p.At < length && length < p.End() {
			return p.End()
		}
	}
	return length
}

// beforePad cuts a draft off at a pad. A look-up would copy those from the prompt, but no answer has a picture.
func (j *job) beforePad(drafted []int32) []int32 {
	if len(j.Pictures) > 0 {
		if i := slices.Index(drafted, j.Prompt[j.Pictures[0].At]); i >= 0 {
			return drafted[:i]
		}
	}
	return drafted
}

// picturesComputed counts the pictures whose pads have all entered a pass.
func (j *job) picturesComputed() int {
	computed := len(j.sequence.Tokens())
	n, _ := slices.BinarySearchFunc(j.album.grids, computed+1, func(p device.Picture, end int) int {
		return p.End() - end
	})
	return n
}

// chunkLimit is the most tokens that a job's next pass may take. It ends before a picture that would bring the job's
// embeddings past what the cache of them holds, so their memory does not grow with the number of pictures.
func (l *loop) chunkLimit(j *job) int {
	limit, begun, held := l.backend.Plan.Chunk, len(j.sequence.Tokens()), 0
	for _, p := range j.Pictures[j.picturesComputed():] {
		held += p.Tokens()
		if held > l.pictures.recent.limit {
			return min(limit, p.At-begun)
		}
	}
	return limit
}

// takeEmbeddings gives a job those that are at hand for its pictures before a length. It returns the first of these
// pictures that still lacks them, or -1.
func (l *loop) takeEmbeddings(j *job, length int) (lacking int) {
	a := &j.album
	lacking = -1
	for i := j.picturesComputed(); i < len(a.grids) && a.grids[i].At < length; i++ {
		if a.embeddings[i] == nil {
			a.embeddings[i] = l.pictures.recent.get(a.ids[i])
		}
		if a.embeddings[i] == nil && lacking < 0 {
			lacking = i
		}
	}
	return lacking
}

// delayedByOwnPicture reports whether a job's save at a length may have to wait for a later picture to be encoded.
func (l *loop) delayedByOwnPicture(j *job, length int) bool {
	for i, p := range j.album.grids {
		if p.End() > length && p.At < length+l.backend.Plan.Chunk && j.album.embeddings[i] == nil {
			return true
		}
	}
	return false
}

// awaitsPicture reports whether a job's next chunk has a picture that is yet to be encoded, and asks for that.
func (l *loop) awaitsPicture(j *job) bool {
	if len(j.Pictures) == 0 {
		return false
	}
	longest := j.sparingTheEnd(min(len(j.uncomputed()), l.chunkLimit(j)))
	lacking := l.takeEmbeddings(j, len(j.sequence.Tokens())+longest)
	j.publish(func() {
		if j.progress.Stage == contract.Encode { // the tower's time says nothing of the prompt's pace
			j.setPace(j.progress.Done)
		}
		j.progress.Stage = contract.Prefill
		j.progress.Picture = lacking + 1
		j.progress.PictureDone = 0
		if lacking >= 0 {
			j.progress.Stage = contract.Encode
			j.progress.PictureDone = l.pictures.progress(j.album.ids[lacking])
		}
	})
	if lacking >= 0 {
		l.pictures.wanted = append(l.pictures.wanted, wantedPicture{j, lacking})
	}
	return lacking >= 0
}

// recentEmbeddings are those of the pictures that were used last. They spare the tower's work where a saved prefix
// can't: after the text before a picture has changed, or when a client that gave up waiting tries again.
type recentEmbeddings struct {
	entries       []embedded // the latest last
	tokens, limit int
}

type embedded struct {
	id     prefix.PictureID
	tokens int
	values []float32
}

func (r *recentEmbeddings) get(id prefix.PictureID) []float32 {
	i := slices.IndexFunc(r.entries, func(e embedded) bool { return e.id == id })
	if i < 0 {
		return nil
	}
	found := r.entries[i]
	r.entries = append(slices.Delete(r.entries, i, i+1), found)
	return found.values
}

func (r *recentEmbeddings) add(e embedded) {
	r.entries = append(r.entries, e)
	r.tokens += e.tokens
	for r.tokens > r.limit {
		r.tokens -= r.entries[0].tokens
		r.entries = slices.Delete(r.entries, 0, 1)
	}
}
