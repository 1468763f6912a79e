package engine

import (
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/engine/model/modeltest"
	"strata/internal/files/storage/storagetest"
	"strata/internal/text/sample"
)

const slowPass = 80 * time.Millisecond

// slowDevice takes slowPass for each pass, and notes its rows.
type slowDevice struct {
	device.Device
	rows []int
}

func (s *slowDevice) Embed(table *device.Weight, tokens []int32, streams int) device.Buffer {
	s.rows = append(s.rows, len(tokens))
	time.Sleep(slowPass)
	return s.Device.Embed(table, tokens, streams)
}

// startSlow has the n-gram table on a drive of its own. It must run in a synctest bubble.
func startSlow(t *testing.T) (*running, *slowDevice, *storagetest.Drive) {
	t.Helper()
	path, slow := modeltest.Load(t, "qwen4exp").Path, new(slowDevice)
	drive := storagetest.Mount(t, filepath.Dir(path), 1)
	wrap := func(d device.Device) device.Device {
		slow.Device = d
		return slow
	}
	e := start(t, path, Settings{Window: 1, TableMode: contract.TableDirect}, Options{FS: drive.FS, WrapDevice: wrap})
	return e, slow, drive
}

func randomAnswer(seed, tokens int) contract.Request {
	sampling := sample.Params{Temperature: 100, Seed: uint64(seed)}
	return contract.Request{Prompt: []int32{int32(seed)}, MaxTokens: tokens, Sampling: sampling}
}

func TestAnswersShareTheirStepsThoughTheirRowsArriveApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, slow, drive := startSlow(t)
		e.ask(randomAnswer(9, 1))
		drive.Set(storagetest.Faults{ReadsPerSecond: 20_000})
		var requests []contract.Request
		for seed := range 4 {
			requests = append(requests, randomAnswer(seed, 10))
		}
		e.askAtOnce(requests)
		// Ten steps would do if all four began together. They may begin one after another.
		if passes := slow.rows[1:]; len(passes) > 13 {
			t.Errorf("40 tokens took passes of %v rows", passes)
		}
	})
}

func TestAnAnswerWaitsOnlyOnceAndBrieflyForAnothersHungRows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, _, drive := startSlow(t)
		// These leave in RAM the rows of one whole answer, and of the other's prompt.
		e.ask(randomAnswer(1, 10))
		e.ask(randomAnswer(2, 1))
		drive.Set(storagetest.Hung)
		var stuck sync.WaitGroup
		stuck.Go(func() { e.ask(randomAnswer(2, 10)) })
		time.Sleep(slowPass / 2)
		began := time.Now()
		e.ask(randomAnswer(1, 10))
		if took, want := time.Since(began), slowPass/2+slowPass/gatherDivisor+10*slowPass; took > want {
			t.Errorf("ten tokens took %v, not %v", took, want)
		}
		if left := e.Status().Requests; len(left) != 1 {
			t.Errorf("the other answer did not wait for its rows: %+v", left)
		}
		drive.Set(storagetest.Faults{})
		stuck.Wait()
	})
}
