package generate

import (
	"context"
	"crypto/sha256"
	"errors"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"strata/internal/contract"
	"strata/internal/files/gguf"
	"strata/internal/files/picture"
)

const (
	// decodingBytes is the memory for pictures that are being decoded. One that needs more is decoded alone.
	decodingBytes = 256 << 20
	// decodersAtOnce leave the other cores to the engine.
	decodersAtOnce = 2
	// rememberedVerdicts cover several of the longest conversations, in a few megabytes.
	rememberedVerdicts = 4 * MaxPictures
)

// tower is the front's side of a vision tower. It sizes pictures, and sees that the engine gets only files that decode.
type tower struct {
	sizing picture.Sizing
	// verdicts are the results of decoding, by a file's digest. Clients send every picture again with each turn.
	verdicts *lru.Cache[[sha256.Size]byte, error]
	memory   *semaphore.Weighted
}

// OpenTower lets the model read pictures, if the settings name a vision tower. It reads only that file's header.
func (m *Model) OpenTower(s contract.Settings) {
	if s.Tower == "" {
		return
	}
	sizing, err := m.readSizing(s.WithDefaults())
	if err != nil {
		m.log().Warn("the model will read no pictures", "tower", s.Tower, "reason", err)
		return
	}
	verdicts, _ := lru.New[[sha256.Size]byte, error](rememberedVerdicts) // only a bad size fails
	m.tower = &tower{sizing: sizing, verdicts: verdicts, memory: semaphore.NewWeighted(decodingBytes)}
}

func (m *Model) readSizing(s contract.Settings) (picture.Sizing, error) {
	if !m.Text.HasPictureTokens() {
		return picture.Sizing{}, errors.New("its vocabulary has no tokens for them")
	}
	file, err := gguf.Open(s.FS(), s.Tower)
	if err != nil {
		return picture.Sizing{}, err
	}
	defer file.Close()
	return picture.ReadSizing(file.Meta, s.PictureTokens)
}

// check fills in the digests and faults of a prompt's pictures, and reports whether there is any fault.
func (t *tower) check(p prompt, aside Aside) (damaged bool, err error) {
	var unknown []*entry
	for _, placed := range p.Pictures {
		e := p.album[placed.Picture]
		e.Digest = sha256.Sum256(e.File)
		if !t.recall(e) {
			unknown = append(unknown, e)
		}
	}
	if len(unknown) > 0 {
		err = aside.run(func(ctx context.Context) error {
			for _, e := range unknown {
				if err := t.decode(ctx, e); err != nil {
					return err
				}
			}
			return nil
		})
	}
	for _, placed := range p.Pictures {
		damaged = damaged || p.album[placed.Picture].fault != nil
	}
	return damaged, err
}

func (t *tower) recall(e *entry) (known bool) {
	e.fault, known = t.verdicts.Get(e.Digest)
	return known
}

// decode finds a picture's verdict. Requests take turns picture by picture, so a long one holds up no other.
func (t *tower) decode(ctx context.Context, e *entry) error {
	bytes := min(max(e.header.Memory, decodingBytes/decodersAtOnce), decodingBytes)
	if t.memory.Acquire(ctx, bytes) != nil {
		return context.Cause(ctx)
	}
	defer t.memory.Release(bytes)
	if t.recall(e) { // another request had it too
		return nil
	}
	e.fault = e.header.Check(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	t.verdicts.Add(e.Digest, e.fault)
	return nil
}

// Aside runs work that may take seconds where it holds up no other request, with a context that ends if the client
// leaves. With nil, the work is simply done.
type Aside func(work func(context.Context) error) error

func (a Aside) run(work func(context.Context) error) error {
	if a == nil {
		return work(context.Background())
	}
	return a(work)
}
