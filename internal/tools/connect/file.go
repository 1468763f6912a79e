package connect

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"unicode/utf8"
)

const byteOrderMark = "\uFEFF"

// Merge returns a file's text with the settings for a server. All else in it stays as it is.
func (c Client) Merge(text []byte, s Server) (merged []byte, err error) {
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("it is not UTF-8 text; save it as UTF-8")
	}
	merged, marked := bytes.CutPrefix(text, []byte(byteOrderMark))
	lines := bytes.Count(text, []byte("\n"))
	windows := lines > 0 && bytes.Count(text, []byte("\r\n")) == lines
	if windows {
		merged = bytes.ReplaceAll(merged, []byte("\r\n"), []byte("\n"))
	}
	for _, setting := range c.settings(s) {
		merged, err = c.merge(merged, setting)
		if err != nil {
			return nil, err
		}
	}
	if windows {
		merged = bytes.ReplaceAll(merged, []byte("\n"), []byte("\r\n"))
	}
	if marked {
		merged = append([]byte(byteOrderMark), merged...)
	}
	return merged, nil
}

// Write merges the settings into the file at path. If that changes a file, it returns where the old one was copied.
func (c Client) Write(path string, s Server) (changed bool, backup string, err error) {
	if target, err := filepath.EvalSymlinks(path); err == nil { // the link may lead into the user's dotfiles
		path = target
	}
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, "", err
	}
	merged, err := c.Merge(old, s)
	if err != nil {
		return false, "", fmt.Errorf("%s was left as it is: %w", path, err)
	}
	if bytes.Equal(merged, old) {
		return false, "", nil
	}
	mode := fs.FileMode(0o600)
	if info, err := os.Stat(path); err == nil {
		if s.Key == "" { // a file that holds a key is for its owner alone
			mode = info.Mode().Perm()
		}
		backup = path + ".bak"
		for n := 2; isTaken(backup); n++ {
			backup = fmt.Sprintf("%s.bak%d", path, n)
		}
		if err := replace(backup, old, info.Mode().Perm()); err != nil {
			return false, "", err
		}
	}
	return true, backup, replace(path, merged, mode)
}

// replace writes a file whole or not at all.
func replace(path string, text []byte, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(text)
	if err := cmp.Or(err, file.Chmod(mode), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
