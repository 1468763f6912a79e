package main

import (
	"archive/tar"
	"archive/zip"
	"cmp"
	"compress/gzip"
	"io"
	"io/fs"
	"time"
)

// entry is a file of an archive. Its name has slashes.
type entry struct {
	name string
	mode fs.FileMode
	data []byte
}

func writeTar(out io.Writer, folder string, files []entry, stamp time.Time) error {
	compressed := gzip.NewWriter(out)
	w := tar.NewWriter(compressed)
	for _, f := range files {
		header := &tar.Header{
			Name: folder + "/" + f.name, Mode: int64(f.mode), Size: int64(len(f.data)), ModTime: stamp,
		}
		if err := w.WriteHeader(header); err != nil {
			return err
		}
		if _, err := w.Write(f.data); err != nil {
			return err
		}
	}
	return cmp.Or(w.Close(), compressed.Close())
}

// writeZip puts the files in no folder, because Windows unpacks an archive into a folder of its name.
func writeZip(out io.Writer, _ string, files []entry, stamp time.Time) error {
	w := zip.NewWriter(out)
	for _, f := range files {
		header := &zip.FileHeader{Name: f.name, Method: zip.Deflate, Modified: stamp}
		header.SetMode(f.mode)
		file, err := w.CreateHeader(header)
		if err == nil {
			_, err = file.Write(f.data)
		}
		if err != nil {
			return err
		}
	}
	return w.Close()
}
