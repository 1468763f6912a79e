package modeltest

import (
	"crypto/sha256"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"strata/internal/contract"
)

// SeeingArchitectures have a tower each.
var SeeingArchitectures = []string{"qwen4exp", "qwen35moe", "qwen35"}

// Vision is a tower for an architecture's fixture, and what the two make of prompts with pictures.
type Vision struct {
	TowerPath string
	// Pictures are in no prompt yet.
	Pictures map[string]contract.Picture
	Pad      int32
	Cases    map[string]Case
}

// LoadVision reads the fixture of an architecture's tower.
func LoadVision(tb testing.TB, architecture string) *Vision {
	tb.Helper()
	folder := filepath.Join(testdata(), architecture+"-vision")
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(folder, name))
		if err != nil {
			tb.Fatal(err)
		}
		return data
	}
	var index struct {
		Files    struct{ MMProj string }
		Pictures map[string]struct {
			File string
			Grid [2]int `json:"token_grid"`
		}
		Cases map[string]struct {
			Case
			Names []string `json:"pictures"`
		}
	}
	if err := json.Unmarshal(read("expected.json"), &index); err != nil {
		tb.Fatal(err)
	}
	v := &Vision{
		TowerPath: filepath.Join(folder, index.Files.MMProj),
		Pictures:  map[string]contract.Picture{}, Cases: map[string]Case{},
	}
	for name, p := range index.Pictures {
		file := read(p.File)
		v.Pictures[name] = contract.Picture{Across: p.Grid[0], Down: p.Grid[1], File: file, Digest: sha256.Sum256(file)}
	}
	// This token is inside the picture in every fixture.
	v.Pad = index.Cases["one_image"].Tokens[10]
	for name, c := range index.Cases {
		end := 0
		for _, picture := range c.Names {
			p := v.Pictures[picture]
			p.At = end + slices.Index(c.Tokens[end:], v.Pad)
			end = p.At + p.Tokens()
			c.Pictures = append(c.Pictures, p)
		}
		v.Cases[name] = c.Case
	}
	return v
}

// Append adds a picture's pads to a request's prompt, which it does not change in place.
func (v *Vision) Append(r *contract.Request, p contract.Picture) {
	p.At = len(r.Prompt)
	r.Pictures = append(slices.Clip(r.Pictures), p)
	r.Prompt = slices.Concat(r.Prompt, slices.Repeat([]int32{v.Pad}, p.Tokens()))
}
