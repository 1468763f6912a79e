package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// usage is the VRAM that the engine has allocated.
func (g *gpuRig) usage() int64 {
	return must(strconv.ParseInt(string(must(os.ReadFile(filepath.Join(g.faults, "usage")))), 10, 64))
}

// leave has other programs take all VRAM but what the engine holds and so many bytes.
func (g *gpuRig) leave(bytes int64) {
	next := writeFile(g.t, filepath.Join(g.faults, "budget.new"), strconv.AppendInt(nil, g.usage()+bytes, 10))
	if err := os.Rename(next, filepath.Join(g.faults, "budget")); err != nil {
		g.t.Fatal(err)
	}
}

func (f gpuFigures) expertsInVRAM() int64 {
	for _, item := range f.Plan {
		if item.Name == "experts" {
			return item.VRAM
		}
	}
	return 0
}

func TestTheExpertCacheGivesWayToOtherProgramsAndComesBack(t *testing.T) {
	g, r := newGPURig(t), expected(t).Cases["long"]
	g.inject("discrete")
	s := g.serve("--cache-disk-mib", "0")
	s.check(r, nil)
	before, held := s.figures(), g.usage()
	waitFor := func(what string, bytes int64) {
		t.Helper()
		if !s.reaches(func() bool { return s.figures().expertsInVRAM() == bytes }) {
			t.Fatalf("the cache has not %s: %+v", what, s.figures())
		}
	}

	g.leave(100 << 20) // while the server is idle
	waitFor("shrunk", 0)
	s.wantLog("other programs need VRAM, so the expert cache has shrunk")
	if freed := held - g.usage(); freed < before.expertsInVRAM() || freed == 0 {
		t.Errorf("%d of the experts' %d bytes were freed", freed, before.expertsInVRAM())
	}
	s.check(r, nil)
	shrunk := s.figures()
	if before.Experts.Misses > 0 || shrunk.Experts.Hits != before.Experts.Hits || shrunk.Experts.Misses == 0 {
		t.Errorf("the experts' figures went from %+v to %+v", before.Experts, shrunk.Experts)
	}

	g.leave(2 << 30)
	waitFor("grown", before.expertsInVRAM())
	s.wantLog("VRAM is free again, so the expert cache has grown")
	// The slots are filled on the side, so the first answers may still miss some.
	if !s.reaches(func() bool {
		misses := s.figures().Experts.Misses
		s.check(r, nil)
		return s.figures().Experts.Misses == misses
	}) {
		t.Error("the experts have not come back")
	}
	if after := s.wantDevice("vulkan", 0); !slices.Equal(after.Plan, before.Plan) {
		t.Errorf("the plan went from %v to %v", before.Plan, after.Plan)
	}

	s.check(expected(t).Cases["short"], func() { g.leave(100 << 20) }) // while it answers
	waitFor("shrunk again", 0)
	s.wantDevice("vulkan", 0)
}

func TestTheTowerBorrowsFromTheExpertCache(t *testing.T) {
	const reserve = 700 << 20
	g, cases := newGPURig(t), pictureCases(t)
	s := g.serve("--device", "vulkan", "--mmproj", tinyTower, "--image-max-tokens", "24")
	s.check(expected(t).Cases["short"], nil)
	before := s.figures()
	g.leave(reserve + before.Pictures.TowerVRAM - before.expertsInVRAM()/4)
	for _, name := range []string{"one_image", "other_image", "two_images"} {
		cases[name].check(t, s.server, name)
	}
	s.wantLog("the vision tower has borrowed")
	after := s.wantDevice("vulkan", 0)
	if after.Pictures.TowerVRAM == 0 || after.expertsInVRAM() > before.expertsInVRAM()*3/4 {
		t.Errorf("from %+v to %+v", before, after)
	}
}

func TestTheTowerGivesWayToTheCPU(t *testing.T) {
	for want, prepare := range map[string]func(*gpuRig){
		"of VRAM, and 0 B can be spared":  func(g *gpuRig) { g.leave(500 << 20) },
		"the GPU failed the self-test of": func(g *gpuRig) { g.inject("later") },
	} {
		t.Run(want, func(t *testing.T) {
			g := newGPURig(t)
			if strings.Contains(want, "self-test") {
				g.inject("discrete") // since a software driver is trusted
			}
			s := g.serve("--device", "vulkan", "--mmproj", tinyTower, "--expert-cache", "0")
			prepare(g)
			pictureCases(t)["one_image"].check(t, s.server, "one_image")
			s.wantLog("the vision tower runs on the CPU")
			s.wantLog(want)
			if f := s.wantDevice("vulkan", 0); f.Pictures.TowerVRAM > 0 {
				t.Errorf("%+v", f)
			}
		})
	}
}
