package hub

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
)

// A large file comes in pieces, over several connections. They wait in memory and are written in order, so the partial
// file is always a prefix of the whole: huggingface_hub can resume it, it is hashed as it grows, and a hard disk never
// seeks.
const (
	connections = 6
	// A file has about piecesPerFile pieces, with sizes within these bounds. The upper bound is large enough to keep
	// the requests under the hub's rate limit.
	piecesPerFile            = 64
	minPiece, maxPiece int64 = 1 << 20, 48 << 20
)

var errNoRanges = errors.New("the server ignores Range")

// piece is a range of the file. Its data grows to size.
type piece struct {
	offset, size int64
	data         []byte
	done         chan error
}

// inPieces fetches the rest of the file, unless that is small or the server sends only whole files.
func (t *transfer) inPieces(ctx context.Context) error {
	size := min(max(t.file.size/piecesPerFile, minPiece), maxPiece)
	if t.file.size-t.held <= 2*size {
		return nil
	}
	var fetchers sync.WaitGroup
	defer fetchers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var queue []*piece
	next := t.held
	start := func(buffer []byte) {
		p := &piece{offset: next, size: min(size, t.file.size-next), data: buffer[:0], done: make(chan error, 1)}
		queue = append(queue, p)
		next += p.size
		fetchers.Go(func() { p.done <- t.fetchPiece(ctx, p) })
	}
	for next < t.file.size && len(queue) < connections {
		start(make([]byte, size))
	}
	for len(queue) > 0 {
		p := queue[0]
		queue = queue[1:]
		fetchErr := <-p.done
		if errors.Is(fetchErr, errNoRanges) {
			return nil
		}
		// What arrived before a failure is kept too, for a later download to resume from.
		if _, err := t.append(p.data); err != nil {
			return err
		}
		if fetchErr != nil {
			return fetchErr
		}
		if next < t.file.size {
			start(p.data)
		}
	}
	return nil
}

func (t *transfer) fetchPiece(ctx context.Context, p *piece) error {
	return t.client.retry(ctx, func() (bool, error) {
		before := len(p.data)
		from := p.offset + int64(before)
		err := t.client.get(ctx, t.address, byteRange{from, p.offset + p.size}, func(resp *http.Response) error {
			if resp.StatusCode == http.StatusOK {
				return errNoRanges
			}
			if err := checkRange(resp, from); err != nil {
				return err
			}
			for int64(len(p.data)) < p.size {
				n, err := resp.Body.Read(p.data[len(p.data):p.size])
				p.data = p.data[:len(p.data)+n]
				t.arrived(n)
				switch {
				case int64(len(p.data)) == p.size:
				case errors.Is(err, io.EOF):
					return dropped(io.ErrUnexpectedEOF)
				case err != nil:
					return err
				}
			}
			return nil
		})
		return len(p.data) > before, err
	})
}
