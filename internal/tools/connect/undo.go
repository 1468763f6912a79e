package connect

import (
	"bytes"
	"os"
	"slices"
	"strings"
)

// Undone is what Undo did.
type Undone struct {
	Changed bool
	// Backup is a copy of the file, which is made if there was no record of what had been written.
	Backup string
	// Kept has the keys that were left because the user has changed them since.
	Kept []string
}

// Undo takes our settings out of the file at path, and restores what they replaced. All else stays as it is.
func (c Client) Undo(path, stateDir string) (u Undone, err error) {
	f, err := c.open(path)
	if err != nil {
		return u, err
	}
	changes, recorded := c.changesTo(f, stateDir)
	if !slices.ContainsFunc(changes, func(ch change) bool { return f.document.has(ch.setting()) }) {
		return u, nil
	}
	text, err := edit(f.text, func(text []byte) (_ []byte, err error) {
		for _, ch := range slices.Backward(changes) {
			text, err = c.revert(text, ch)
			if err != nil {
				return nil, err
			}
		}
		return text, nil
	})
	if err != nil {
		return u, f.leftAlone(err)
	}
	for _, ch := range changes {
		value, _ := f.document.find(ch.Path...)
		if value != nil && !ch.Listed && !same(value, ch.Wrote) && !same(value, ch.Old) {
			u.Kept = append(u.Kept, strings.Join(ch.Path, "."))
		}
	}
	text = c.asOnceSpelled(text, f.backups())
	u.Changed = !bytes.Equal(text, f.text)
	if u.Changed && !recorded {
		u.Backup, err = f.backUp()
		if err != nil {
			return u, err
		}
	}
	if err := replace(f.path, text, f.mode); err != nil {
		return u, err
	}
	os.Remove(recordPath(stateDir, f.path))
	return u, nil
}

// revert takes back a change that is still in force, and then the tables that were made for it, if they are empty.
func (f format) revert(text []byte, c change) ([]byte, error) {
	d, err := f.decode(text)
	switch {
	case err != nil || !d.has(c.setting()):
	case c.Depth == len(c.Path) && !c.Listed:
		if !same(c.Old, c.Wrote) {
			text, err = f.set(text, set(c.Old, c.Path...))
		}
	default:
		text, err = f.unset(text, c.setting())
	}
	for depth := len(c.Path) - 1; depth > c.Depth && err == nil; depth-- {
		d, err = f.decode(text)
		if table := d.table(c.Path[:depth]...); table != nil && len(table) == 0 {
			text, err = f.unset(text, set(nil, c.Path[:depth]...))
		}
	}
	return text, err
}

// asOnceSpelled returns a backup that differs from the text only in spaces, commas and quotes, or else the text. Edits
// cannot bring those back.
func (f format) asOnceSpelled(text []byte, backups [][]byte) []byte {
	words := strings.NewReplacer(" ", "", "\t", "", "\r", "", "\n", "", ",", "", `"`, "", "'", "")
	now, _ := f.read(text)
	for _, backup := range backups {
		then, err := f.read(backup)
		if err == nil && same(now, then) && words.Replace(string(backup)) == words.Replace(string(text)) {
			return backup
		}
	}
	return text
}
