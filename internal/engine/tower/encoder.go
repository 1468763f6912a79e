package tower

import (
	"context"
	"errors"
	"fmt"

	"strata/internal/engine/device"
)

// Encoder is a tower on a device. Like the device it serves one goroutine at a time, but for Load.
type Encoder struct {
	tower     *Tower
	device    device.Tower
	maxTokens int
	// table is nil until the weights are loaded.
	table []float32
	// job is the one whose picture is in the workspace.
	job *Job
	// staged has a slice's inputs on their way to the device.
	staged []float32
}

// NewEncoder takes the device's memory for the weights, and for pictures of up to maxTokens. It reads nothing.
func (t *Tower) NewEncoder(d device.Vision, maxTokens int) (*Encoder, error) {
	memory, err := d.NewTower(t.weights, t.layOut(maxTokens).numbers)
	if err != nil {
		return nil, fmt.Errorf("making room for the vision tower: %w", err)
	}
	return &Encoder{tower: t, device: memory, maxTokens: maxTokens}, nil
}

// Load reads the weights. It may run on any goroutine while the device does other work, and must return before Begin or
// Close is called. It may call loaded from any goroutine, with the number of stored bytes that are newly in place.
func (e *Encoder) Load(ctx context.Context, loaded func(bytes int64)) error {
	table, err := decode(e.tower.table)
	if err == nil {
		loaded(e.tower.table.Size())
		err = e.device.Load(ctx, loaded)
	}
	if err != nil {
		return fmt.Errorf("loading the vision tower: %w", err)
	}
	e.table = table
	return nil
}

// Close gives the memory back.
func (e *Encoder) Close() {
	e.device.Close()
	e.table = nil
	e.job = nil
}

// Job is a picture on its way through the tower. One that is given up needs no more calls.
type Job struct {
	tower *Tower
	workspace
	encoder *Encoder
	device  device.Tower
	picture picture

	// left begins with the current stage, of which row is the next row.
	left        []stage
	row         int
	done, total int64
	embeddings  []float32
	err         error
}

// Begin starts on a picture of across×down tokens, and ends any earlier job. The pixels are 8-bit RGB, row by row, with
// Tower.TokenSide of them to a token each way. They must not change until the job is done.
func (e *Encoder) Begin(pixels []byte, across, down int) (*Job, error) {
	t, tokens := e.tower, across*down
	switch want := tokens * t.tokenPatches() * t.patchNumbers(); {
	case e.table == nil:
		return nil, errors.New("the vision tower is not loaded")
	case min(across, down) < 1 || max(across, down, tokens) > e.maxTokens:
		return nil, fmt.Errorf("a picture of %d×%d tokens is not from 1 to %d", across, down, e.maxTokens)
	case len(pixels) != want:
		return nil, fmt.Errorf("a picture of %d×%d tokens has %d bytes of pixels, not %d",
			across, down, len(pixels), want)
	}
	e.job = &Job{
		tower: t, workspace: t.layOut(tokens), encoder: e, device: e.device, picture: picture{t, pixels, across, down},
		left: t.stages(tokens), total: t.Work(tokens), embeddings: make([]float32, tokens*t.Width),
	}
	return e.job, nil
}

// Encode is a whole job, for a caller with nothing else to do.
func (e *Encoder) Encode(ctx context.Context, pixels []byte, across, down int) ([]float32, error) {
	j, err := e.Begin(pixels, across, down)
	for err == nil && !j.Done() {
		if err = ctx.Err(); err == nil {
			err = j.Step()
		}
	}
	if err != nil {
		return nil, err
	}
	return j.Embeddings(), nil
}

// Done reports whether the embeddings are ready.
func (j *Job) Done() bool { return len(j.left) == 0 && j.err == nil }

// Progress counts multiply-adds, which are about proportional to time.
func (j *Job) Progress() (done, total int64) { return j.done, j.total }

// Embeddings has a row of Tower.Width numbers for each token, row by row of the grid. It is the caller's to keep.
func (j *Job) Embeddings() []float32 { return j.embeddings }

// Step works for a fraction of a second, and leaves nothing queued on the device. After an error the job is over.
func (j *Job) Step() error {
	if j.encoder.job != j {
		return errors.New("the vision tower has gone on to another picture, or is closed")
	}
	budget := j.device.StepWork()
	for begun := j.done; len(j.left) > 0 && j.err == nil; {
		s := j.left[0]
		rows := min(s.sliceRows(budget), s.rows-j.row)
		work := int64(rows) * s.rowWork
		if j.done > begun && j.done+work > begun+budget {
			break
		}
		s.run(j, j.row, rows)
		j.done += work
		j.row += rows
		if j.row == s.rows {
			j.left = j.left[1:]
			j.row = 0
		}
	}
	if j.err == nil {
		j.err = j.device.Finish()
	}
	return j.err
}
