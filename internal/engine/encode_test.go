package engine

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/files/storage"
	"strata/internal/sys/progress"
)

// startReading runs onRead before each read of the tower's file, once the engine has opened.
func (v seeing) startReading(o Options, onRead func() error) *running {
	var opened atomic.Bool
	o.FS.Intercept = func(c storage.Call) error {
		if c.Path == v.TowerPath && opened.Load() {
			return onRead()
		}
		return nil
	}
	defer opened.Store(true)
	return v.start(Settings{}, o)
}

func TestTheTowerIsLoadedAtTheFirstPictureAndGivenBack(t *testing.T) {
	v := newSeeing(t)
	var reads atomic.Int64
	e := v.startReading(Options{TowerIdle: time.Millisecond}, func() error {
		reads.Add(1)
		return nil
	})
	blind := startFixture(t, "qwen4exp", Settings{})
	r := v.request(20)
	if !reflect.DeepEqual(e.ask(r).tokens, blind.ask(r).tokens) {
		t.Error("a tower changes the answer to a text")
	}
	if s := e.Status(); reads.Load() > 0 || s.Tower.Loaded || s.Tower.RAM == 0 {
		t.Errorf("a text made %d reads of the tower: %+v", reads.Load(), s.Tower)
	}
	for _, name := range []string{"exact", "small"} {
		r := v.request(4, name, 4)
		v.check(r, e.ask(r))
		e.await(func(s contract.Status) bool { return !s.Tower.Loaded })
		if reads.Swap(0) == 0 {
			t.Errorf("the tower was not loaded for %s", name)
		}
	}
}

func TestSavesMakeRoomForTheTowerWhereRAMIsShort(t *testing.T) {
	v := newSeeing(t)
	e := v.start(Settings{RAM: 100 << 20})
	e.ask(v.request(9))
	before := e.Status().Cache.RAMLimit
	r := v.request(4, "exact", 4)
	v.check(r, e.ask(r))
	if during := e.Status().Cache.RAMLimit; during >= before || during < before/2 {
		t.Errorf("the cache's bound went from %d to %d", before, during)
	}
}

func TestAnswersAndHangUpsGoOnWhileTheTowerLoads(t *testing.T) {
	v, release := newSeeing(t), make(chan struct{})
	e := v.startReading(Options{}, func() error {
		<-release
		return nil
	})
	// The text would wait for the other's save of their opening, were it not for the picture.
	opening := text(v.rng, 100)
	r, plain := v.request(opening, "exact", 1, "small", 4), v.request(opening, 3)
	ctx, hangUp := context.WithCancel(t.Context())
	var asking sync.WaitGroup
	asking.Go(func() { _, _ = e.Generate(ctx, r, func(contract.Token) error { return nil }) })
	loading := func(w progress.State) bool { return w.Stage == "loading the vision tower" && w.Kind == progress.Drive }
	e.await(func(s contract.Status) bool { return slices.ContainsFunc(s.Waits, loading) })
	if p := e.Status().Requests[0]; p.Stage != contract.Encode || p.Picture != 1 || p.Pictures != 2 {
		t.Errorf("got %+v", p)
	}
	v.check(plain, e.ask(plain))
	hangUp()
	asking.Wait()
	e.await(func(s contract.Status) bool { return s.Running == 0 })
	close(release)
	v.check(r, e.ask(r))
}

func TestATowerThatCannotBeReadFailsOnlyTheRequestsWithPictures(t *testing.T) {
	v := newSeeing(t)
	var mended atomic.Bool
	e := v.startReading(Options{}, func() error {
		if mended.Load() {
			return nil
		}
		return errors.New("bad sector")
	})
	r, plain := v.request(4, "exact", 4), v.request(30)
	if err := e.try(r).err; err == nil || !strings.Contains(err.Error(), v.TowerPath) {
		t.Errorf("got %v", err)
	}
	v.check(plain, e.ask(plain))
	mended.Store(true)
	v.check(r, e.ask(r))
}

func TestADamagedTowerIsNamed(t *testing.T) {
	v, path := newSeeing(t), filepath.Join(t.TempDir(), "damaged.gguf")
	stored, err := os.ReadFile(v.TowerPath)
	copy(stored[len(stored)/2:], bytes.Repeat([]byte{0xff}, 64))
	if err != nil || os.WriteFile(path, stored, 0o600) != nil {
		t.Fatal("the tower can't be copied")
	}
	e := v.start(Settings{Tower: path})
	if err := e.try(v.request(4, "exact", 4)).err; err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v", err)
	}
	e.ask(v.request(9))
}

// The picture is enlarged so that it takes several steps. Its client hangs up once an answer has gone on
// between them.
func TestAnAnswerGoesOnBetweenAPicturesStepsAndARetryGoesOnWithThePicture(t *testing.T) {
	if testing.Short() {
		t.Skip("the picture is large")
	}
	v := newSeeing(t)
	large := v.Pictures["exact"]
	large.Across, large.Down = 28, 28
	r := v.request(3, large, 3)
	ctx, hangUp := context.WithCancel(t.Context())
	gone := make(chan struct{})
	var e *running
	watch := func([]int32) {
		for _, p := range e.Status().Requests {
			if p.Stage == contract.Encode && p.PictureDone > 0 {
				hangUp()
				<-gone
			}
		}
	}
	e = v.start(Settings{Window: 1, TableMode: contract.TableRAM}, Options{
		WrapDevice: func(d device.Device) device.Device { return passWatcher{d, watch} },
	})
	awaitTable(e)
	answering, stopAnswer := context.WithCancel(t.Context())
	var beside sync.WaitGroup
	beside.Go(func() {
		for answering.Err() == nil {
			endless := contract.Request{Prompt: []int32{1}, MaxTokens: 1000}
			_, _ = e.Generate(answering, endless, func(contract.Token) error { return nil })
		}
	})
	e.await(func(s contract.Status) bool { return s.GeneratedTokens > 0 })
	_, err := e.Generate(ctx, r, func(contract.Token) error { return nil })
	close(gone)
	stopAnswer()
	beside.Wait()
	if err == nil {
		t.Fatal("no answer went on while the picture was read")
	}
	if got := e.ask(undecodable(r)); len(got.ids) != r.MaxTokens || e.Status().PicturesEncoded != 1 {
		t.Errorf("the retry got %v", got.ids)
	}
}
