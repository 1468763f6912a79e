package main

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"strings"
	"testing"
	"time"
)

func TestZipHoldsItsFiles(t *testing.T) {
	var out bytes.Buffer
	files := []entry{{"strata.exe", 0o755, []byte("MZ")}, {"docs/a.md", 0o644, []byte("text")}}
	if err := writeZip(&out, "unused", files, time.Unix(1e9, 0)); err != nil {
		t.Fatal(err)
	}
	archive, err := zip.NewReader(bytes.NewReader(out.Bytes()), int64(out.Len()))
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"strata.exe": "MZ", "docs/a.md": "text"} {
		if got, err := fs.ReadFile(archive, name); string(got) != want {
			t.Errorf("%s holds %q, %v", name, got, err)
		}
	}
}

func TestAMissingLicenceStopsTheRelease(t *testing.T) {
	if _, err := licencesIn(t.TempDir()); err == nil || !strings.Contains(err.Error(), "no licence file") {
		t.Errorf("got %v", err)
	}
}
