package estimate

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/files/quant"
	"strata/internal/files/statedir"
)

// A stored measurement is a record as JSON.
var speedKind = statedir.Kind{Name: "measured speed", Version: 1}

const (
	// believedFor is how long a measurement of the CPU or a drive stands.
	believedFor = 7 * 24 * time.Hour
	// A drive gets another try after retryPeriod, since another program may have been using it.
	retryPeriod = 10 * time.Minute
)

type record[T any] struct {
	Time   time.Time `json:"time"`
	Speeds T         `json:"speeds"`
	// Tried is when they were last measured, whether or not that gave better ones.
	Tried time.Time `json:"tried"`
}

func newRecord[T any](speeds T) record[T] {
	now := time.Now()
	return record[T]{Time: now, Speeds: speeds, Tried: now}
}

// Store keeps measurements in the state folder. If that is nil or can't be written, they are made each time.
type Store struct {
	State *statedir.Dir
	// Afresh passes over what is stored of the CPU and the drive.
	Afresh bool
}

// CPU returns the timings of every type. The description must change with the processor and the program.
func (s Store) CPU(description string, threads int) (CPU, error) {
	subject := fmt.Sprint("cpu ", description, kernel.Variants()[0].Name, threads)
	if r, ok := recent[CPU](s, subject); ok {
		return r.Speeds, nil
	}
	speeds, err := MeasureCPU(threads, quant.Types())
	if err == nil {
		keep(s, subject, newRecord(speeds))
	}
	return speeds, err
}

// Drive returns the speed of the drive that holds a folder.
func (s Store) Drive(ctx context.Context, dir string) (Drive, error) {
	return s.fastestDrive("drive "+dir, func() (Drive, error) { return measureFolder(ctx, dir) })
}

// fastestDrive returns the best of the recent measurements: other programs can only make one too slow.
func (s Store) fastestDrive(subject string, measure func() (Drive, error)) (Drive, error) {
	best, ok := recent[Drive](s, subject)
	if ok && time.Since(best.Tried).Abs() < retryPeriod {
		return best.Speeds, nil
	}
	d, err := measure()
	switch {
	case err != nil && !ok:
		return d, err
	case err == nil && (!ok || d.BytesPerSecond > best.Speeds.BytesPerSecond):
		best = newRecord(d)
	}
	best.Tried = time.Now()
	keep(s, subject, best)
	return best.Speeds, nil
}

// ForgetDrive has the next call of Drive measure afresh.
func (s Store) ForgetDrive(dir string) {
	name, _ := fileOf("drive " + dir)
	s.State.Remove(name)
}

// GPU returns the rates that KeepGPU stored for a card and its driver, or else a typical card's.
func (s Store) GPU(identity string, integrated bool) GPU {
	if r, ok := load[GPU](s, "gpu "+identity); ok {
		return r.Speeds
	}
	return TypicalGPU(integrated)
}

// KeepGPU stores a card's rates, which take too long to measure for each estimate.
func (s Store) KeepGPU(identity string, g GPU) { keep(s, "gpu "+identity, newRecord(g)) }

func recent[T any](s Store, subject string) (r record[T], ok bool) {
	r, ok = load[T](s, subject)
	return r, ok && !s.Afresh && time.Since(r.Time).Abs() < believedFor
}

func fileOf(subject string) (name string, identity [32]byte) {
	identity = sha256.Sum256([]byte(subject))
	return fmt.Sprintf("speeds/%x", identity[:8]), identity
}

func load[T any](s Store, subject string) (r record[T], ok bool) {
	name, identity := fileOf(subject)
	text, err := s.State.Read(name, speedKind, identity)
	ok = err == nil && json.Unmarshal(text, &r) == nil
	return r, ok
}

func keep[T any](s Store, subject string, r record[T]) {
	name, identity := fileOf(subject)
	if text, err := json.Marshal(r); err == nil {
		_ = s.State.Write(name, speedKind, identity, text) // it logs its own failure
	}
}
