package estimate

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"strata/internal/files/storage"
)

const (
	// BriefProbe is enough time for an estimate.
	BriefProbe = 200 * time.Millisecond
	// scratchBytes are written to measure a drive that has no model yet.
	scratchBytes = 64 << 20
	// A measurement starts no more reads after its time, or after randomReads or streamReads of them.
	randomReads, streamReads = 20_000, 1024
	// Random reads are as the n-gram table's are: one sector each, with a full queue.
	randomBytes, randomDepth = 4096, 32
	streamBytes, streamDepth = storage.MaxRead, 4
	// driveLimit is when a drive counts as hung.
	driveLimit = 20 * time.Second
)

// Drive is the measured speed of one that holds a model's file.
type Drive struct {
	File           string  `json:"file"`
	ReadsPerSecond float64 `json:"random_reads_per_s"`
	BytesPerSecond float64 `json:"sequential_bytes_per_s"`
	// Cached is set if the file system refuses to read past its cache, which may flatter the figures.
	Cached bool `json:"cached"`
	// Computed is set for a synthetic model's files, whose reads are the processor's work.
	Computed bool `json:"-"`
}

// TypicalDrive stands for one that can't be measured. It is a SATA SSD.
var TypicalDrive = Drive{ReadsPerSecond: 50e3, BytesPerSecond: 500e6}

// measureFolder measures a drive with a file that it writes in dir, or in the nearest folder above that exists.
func measureFolder(ctx context.Context, dir string) (Drive, error) {
	for _, err := os.Stat(dir); err != nil && dir != filepath.Dir(dir); _, err = os.Stat(dir) {
		dir = filepath.Dir(dir)
	}
	path, err := writeScratch(dir)
	defer os.Remove(path)
	if err != nil {
		return Drive{}, fmt.Errorf("%s: %w", dir, storage.Cause(err))
	}
	file, err := storage.FS{}.Open(path)
	if err != nil {
		return Drive{}, err
	}
	defer file.Close()
	d, err := MeasureDrive(ctx, file, 0, file.Size(), BriefProbe)
	d.File = dir
	return d, err
}

// writeScratch writes noise, which no file system can compress or share, and waits until the drive has it.
func writeScratch(dir string) (path string, err error) {
	f, err := os.CreateTemp(dir, ".strata-drive-test-")
	if err != nil {
		return "", err
	}
	_, err = io.CopyN(f, rand.NewChaCha8([32]byte{}), scratchBytes)
	return f.Name(), cmp.Or(err, f.Sync(), f.Close())
}

// MeasureDrive reads from size bytes of a file, which begin at offset. It takes about twice the given time at most.
func MeasureDrive(
	ctx context.Context, file *storage.File, offset, size int64, each time.Duration,
) (d Drive, err error) {
	hung := fmt.Errorf("%s: the drive gave no answer in %v", file.Name(), driveLimit)
	ctx, cancel := context.WithTimeoutCause(ctx, driveLimit, hung)
	defer cancel()
	d.File = file.Name()
	piece := min(randomBytes, size)
	d.ReadsPerSecond, err = readRate(ctx, file, reads{
		time: each, depth: randomDepth, most: randomReads, bytes: piece,
		offset: func(int64) int64 { return (offset + rand.Int64N(size-piece+1)) &^ (randomBytes - 1) },
	})
	if err != nil {
		return d, err
	}
	piece = min(streamBytes, file.Size())
	pieces, err := readRate(ctx, file, reads{
		time: each, depth: streamDepth, most: min(streamReads, file.Size()/piece), bytes: piece,
		offset: func(i int64) int64 { return i * piece },
	})
	d.BytesPerSecond = pieces * float64(piece)
	d.Cached = file.Refusal() != nil
	return d, err
}

// reads are those of one measurement, of which depth are in flight at once.
type reads struct {
	time        time.Duration
	depth       int
	most, bytes int64
	offset      func(i int64) int64
}

// readRate returns the reads a second that the drive gives.
func readRate(ctx context.Context, file *storage.File, r reads) (float64, error) {
	var (
		readers       errgroup.Group
		started, done atomic.Int64
	)
	began := time.Now()
	for range r.depth {
		readers.Go(func() error {
			buffer := make([]byte, r.bytes)
			for {
				i := started.Add(1) - 1
				if i >= r.most || i > 0 && time.Since(began) >= r.time {
					return nil
				}
				if _, err := file.Read(ctx, buffer, r.offset(i), storage.Uncached); err != nil {
					return err
				}
				done.Add(1)
			}
		})
	}
	if err := readers.Wait(); ctx.Err() != nil {
		return 0, context.Cause(ctx)
	} else if err != nil {
		return 0, err
	}
	return float64(done.Load()) / max(time.Since(began), time.Microsecond).Seconds(), nil
}
