package connect

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const byteOrderMark = "\uFEFF"

// format reads and edits one kind of settings file. An edit leaves the rest of the text as it is.
type format struct {
	decode func(text []byte) (document, error)
	set    func(text []byte, s setting) ([]byte, error)
	// unset removes the key at a setting's path, which must exist, or a listed value from its list.
	unset func(text []byte, s setting) ([]byte, error)
}

// edit hands change the text without a byte order mark or Windows' line endings, and then puts those back.
func edit(text []byte, change func([]byte) ([]byte, error)) ([]byte, error) {
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("it is not UTF-8 text; save it as UTF-8")
	}
	plain, marked := bytes.CutPrefix(text, []byte(byteOrderMark))
	lines := bytes.Count(text, []byte("\n"))
	windows := lines > 0 && bytes.Count(text, []byte("\r\n")) == lines
	if windows {
		plain = bytes.ReplaceAll(plain, []byte("\r\n"), []byte("\n"))
	}
	edited, err := change(plain)
	if err != nil {
		return nil, err
	}
	if windows {
		edited = bytes.ReplaceAll(edited, []byte("\n"), []byte("\r\n"))
	}
	if marked {
		edited = append([]byte(byteOrderMark), edited...)
	}
	return edited, nil
}

func (f format) read(text []byte) (d document, err error) {
	_, err = edit(text, func(plain []byte) ([]byte, error) {
		d, err = f.decode(plain)
		return nil, err
	})
	return d, err
}

// Merge returns a file's text with the settings for a server. All else in it stays as it is.
func (c Client) Merge(text []byte, s Server) ([]byte, error) { return c.merge(text, c.settings(s)) }

func (f format) merge(text []byte, settings []setting) ([]byte, error) {
	return edit(text, func(text []byte) (_ []byte, err error) {
		for _, s := range settings {
			text, err = f.set(text, s)
			if err != nil {
				return nil, err
			}
		}
		return text, nil
	})
}

// file is a client's settings file as it was read.
type file struct {
	path     string
	text     []byte
	document document
	exists   bool
	mode     fs.FileMode
}

// open takes a missing file for an empty one.
func (f format) open(path string) (*file, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil { // the link may lead into the user's dotfiles
		path = target
	}
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	opened := &file{path: path, text: text, mode: 0o600}
	if info, err := os.Stat(path); err == nil {
		opened.exists = true
		opened.mode = info.Mode().Perm()
	}
	opened.document, err = f.read(text)
	if err != nil {
		return nil, opened.leftAlone(err)
	}
	return opened, nil
}

func (f *file) leftAlone(cause error) error {
	return fmt.Errorf("%s was left as it is: %w", f.path, cause)
}

// Write merges the settings into the file at path, and notes in the state folder what they replaced. If that changes a
// file, it returns where the old one was copied.
func (c Client) Write(path string, s Server, stateDir string) (changed bool, backup string, err error) {
	f, err := c.open(path)
	if err != nil {
		return false, "", err
	}
	merged, err := c.Merge(f.text, s)
	if err != nil {
		return false, "", f.leftAlone(err)
	}
	if bytes.Equal(merged, f.text) {
		return false, "", nil
	}
	changes, _ := c.changesTo(f, stateDir)
	backup, err = f.backUp()
	if err != nil {
		return false, "", err
	}
	mode := f.mode
	if s.Key != "" { // a file that holds a key is for its owner alone
		mode = 0o600
	}
	if err := replace(f.path, merged, mode); err != nil {
		return false, "", err
	}
	saveRecord(stateDir, f.path, withChanges(changes, f.document, c.settings(s)))
	return true, backup, nil
}

// backUp copies the file, if there is one, to the first free name of FILE.bak, FILE.bak2 and so on.
func (f *file) backUp() (backup string, err error) {
	if !f.exists {
		return "", nil
	}
	backup = f.path + ".bak"
	for n := 2; isTaken(backup); n++ {
		backup = fmt.Sprintf("%s.bak%d", f.path, n)
	}
	return backup, replace(backup, f.text, f.mode)
}

var backupSuffix = regexp.MustCompile(`^\.bak\d*$`)

// backups returns the texts of the file's copies, newest first.
func (f *file) backups() (texts [][]byte) {
	folder := filepath.Dir(f.path)
	entries, _ := os.ReadDir(folder) // what cannot be read is no help
	var found []fs.FileInfo
	for _, entry := range entries {
		suffix, ours := strings.CutPrefix(entry.Name(), filepath.Base(f.path))
		if info, err := entry.Info(); err == nil && ours && backupSuffix.MatchString(suffix) {
			found = append(found, info)
		}
	}
	slices.SortFunc(found, func(a, b fs.FileInfo) int {
		return cmp.Or(b.ModTime().Compare(a.ModTime()), len(b.Name())-len(a.Name()), cmp.Compare(b.Name(), a.Name()))
	})
	for _, info := range found {
		if text, err := os.ReadFile(filepath.Join(folder, info.Name())); err == nil {
			texts = append(texts, text)
		}
	}
	return texts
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
