package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"strata/internal/sys/awake"
	"strata/internal/text/units"
)

// download puts files, which must have passed listing.check, into the snapshot of a commit.
func (r *resolver) download(ctx context.Context, cache repoCache, label, commit string, files []file) (err error) {
	defer awake.Hold()()
	files = slices.DeleteFunc(slices.Clone(files), func(f file) bool { return cache.has(commit, f) })
	total, missing := totalSize(files), cache.missingBytes(commit, files)
	report := r.report
	if missing < noticeableBytes {
		report = newReporter(nil)
	}
	task := report.start("downloading "+label, total-missing, total)
	defer func() { task.end(err) }()

	for i, f := range files {
		// What is already here of all the other files.
		others := total - f.size - cache.missingBytes(commit, files[i+1:])
		t := &transfer{
			client:   r.client,
			address:  r.env.address(cache.repo, commit, f),
			file:     f,
			progress: func(held int64) { task.set(others + held) },
		}
		if err := t.into(ctx, cache, commit); err != nil {
			return fmt.Errorf("%s: %w", f.path, explainFullDisk(err, cache.dir, "HF_HUB_CACHE"))
		}
	}
	return nil
}

// address is where the hub serves a file.
func (env environment) address(repo, commit string, f file) string {
	path := &url.URL{Path: "/" + repo + "/resolve/" + commit + "/" + f.path}
	return env.endpoint + path.EscapedPath()
}

// transfer is the download of one file.
type transfer struct {
	client   *client
	address  string
	file     file
	progress func(held int64)

	out  *os.File
	hash hash.Hash // of the bytes that out holds
	held int64     // how many those are

	mu sync.Mutex
	// received is held plus the bytes of pieces that wait in memory.
	received int64
}

// into makes the file part of a snapshot, unless another process does so first.
func (t *transfer) into(ctx context.Context, cache repoCache, commit string) error {
	f := t.file
	for _, dir := range []string{cache.lockDir, filepath.Dir(cache.blob(f)), cache.snapshot(commit)} {
		if err := os.MkdirAll(dir, sharedFolder); err != nil {
			return err
		}
	}
	unlock, err := lock(ctx, cache.lockFile(f), func() {
		t.client.report.note("waiting for another process that is downloading %s", f.path)
	})
	if err != nil {
		return err
	}
	defer unlock()
	if cache.has(commit, f) {
		return nil
	}
	fresh := sizeOf(cache.blob(f)) != f.size && !cache.linkDuplicate(f)
	if fresh {
		_ = os.WriteFile(cache.pathNote(f), []byte(f.path), sharedFile) // only `strata models` and `rm` need it
		if err := t.complete(ctx, cache.partial(f)); err != nil {
			return err
		}
		_ = os.Remove(cache.pathNote(f))
		if err := os.Rename(cache.partial(f), cache.blob(f)); err != nil {
			return err
		}
	}
	return cache.link(commit, f, fresh)
}

var errChecksum = errors.New("the download does not match the hub's checksum, and was discarded; try again")

// complete extends the file at path until it is whole and matches its hash.
// After a failure it keeps what has arrived, unless that is known to be wrong.
func (t *transfer) complete(ctx context.Context, path string) (err error) {
	t.out, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, sharedFile)
	if err != nil {
		return err
	}
	defer func() {
		if closeErr := t.out.Close(); err == nil {
			err = closeErr
		}
		if errors.Is(err, errChecksum) || err != nil && sizeOf(path) == 0 {
			_ = os.Remove(path)
		}
	}()
	if err := t.resume(ctx, sizeOf(path)); err != nil {
		return err
	}
	resumed := t.held > 0
	err = t.finish(ctx)
	if errors.Is(err, errChecksum) && resumed {
		t.client.report.note("the part of %s from an earlier download was damaged; starting it again", t.file.path)
		if err := t.restart(); err != nil {
			return err
		}
		err = t.finish(ctx)
	}
	if err != nil {
		return err
	}
	return t.out.Sync()
}

// resetHash starts the hash that the file's id is made with: git's for a small file, otherwise SHA-256.
func (t *transfer) resetHash() {
	t.held = 0
	t.hash = sha256.New()
	if len(t.file.id) == 2*sha1.Size {
		t.hash = sha1.New()
		fmt.Fprintf(t.hash, "blob %d\x00", t.file.size)
	}
}

func (t *transfer) restart() error {
	t.resetHash()
	return t.out.Truncate(0)
}

// resume hashes the size bytes that an earlier download left.
func (t *transfer) resume(ctx context.Context, size int64) error {
	if size > t.file.size {
		return t.restart()
	}
	if size >= noticeableBytes {
		t.client.report.note("resuming %s after checking the %s already here", t.file.path, units.File(size))
	}
	const step = 16 << 20 // bytes between checks for cancellation
	t.resetHash()
	for t.held < size && ctx.Err() == nil {
		n, err := io.CopyN(t.hash, t.out, min(step, size-t.held))
		if err != nil {
			return err
		}
		t.held += n
	}
	return context.Cause(ctx)
}

// finish fetches the rest of the file and checks all of it.
func (t *transfer) finish(ctx context.Context) error {
	t.received = t.held
	err := t.inPieces(ctx)
	if err == nil {
		err = t.inOneStream(ctx)
	}
	if _, ok := errors.AsType[transientError](err); ok {
		return fmt.Errorf("%w; the same command resumes the download", err)
	}
	if err == nil && hex.EncodeToString(t.hash.Sum(nil)) != t.file.id {
		return errChecksum
	}
	return err
}

func (t *transfer) inOneStream(ctx context.Context) error {
	// Only bytes beyond any earlier attempt count as progress. Otherwise a server that ignores Range, and drops each
	// connection part of the way through, would be retried for ever.
	furthest := t.held
	return t.client.retry(ctx, func() (bool, error) {
		if t.held == t.file.size {
			return false, nil
		}
		before := furthest
		err := t.client.get(ctx, t.address, byteRange{from: t.held}, t.receive)
		furthest = max(furthest, t.held)
		return furthest > before, err
	})
}

func checkRange(resp *http.Response, from int64) error {
	if got := resp.Header.Get("Content-Range"); !strings.HasPrefix(got, fmt.Sprintf("bytes %d-", from)) {
		return fmt.Errorf("%s sends the range %q when asked for the bytes from %d", resp.Request.URL.Host, got, from)
	}
	return nil
}

func (t *transfer) receive(resp *http.Response) error {
	if resp.StatusCode == http.StatusOK {
		if resp.ContentLength >= 0 && resp.ContentLength != t.file.size {
			return fmt.Errorf("%s sends %d bytes for a file of %d; check any proxy",
				resp.Request.URL.Host, resp.ContentLength, t.file.size)
		}
		if err := t.restart(); err != nil { // the server ignores Range
			return err
		}
	} else if err := checkRange(resp, t.held); err != nil {
		return err
	}
	t.received = t.held
	if _, err := io.CopyBuffer(t, io.LimitReader(resp.Body, t.file.size-t.held), make([]byte, 1<<20)); err != nil {
		return err
	}
	if t.held < t.file.size {
		return dropped(io.ErrUnexpectedEOF)
	}
	return nil
}

// Write appends what has just arrived to the file.
func (t *transfer) Write(p []byte) (int, error) {
	t.arrived(len(p))
	return t.append(p)
}

func (t *transfer) append(p []byte) (int, error) {
	n, err := t.out.WriteAt(p, t.held)
	t.hash.Write(p[:n])
	t.held += int64(n)
	return n, err
}

func (t *transfer) arrived(bytes int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.received += int64(bytes)
	t.progress(t.received)
}
