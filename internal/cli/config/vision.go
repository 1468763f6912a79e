package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// noTower, as the value of mmproj, names no file.
const noTower = "none"

// upstreamVision reads upstream's vision key. That is a switch, or an object of which the rest steers its encoder.
func (r *reader) upstreamVision(vision member) error {
	const source = `"vision"`
	object, ok := vision.value.(*hujson.Object)
	if !ok {
		if value := strings.ToLower(vision.brief()); value == "no" || slices.Contains(offValues, value) {
			r.set("mmproj", noTower, source)
		}
		return nil
	}
	members, err := membersOf(object)
	for _, m := range members {
		switch value, _ := m.text(); {
		case m.key == "max_tokens" && value != "0":
			r.set("picture-tokens", value, source)
		case m.key == "mmproj" && value != "":
			if _, err := os.Stat(r.resolve(value)); errors.Is(err, fs.ErrNotExist) { // text needs no tower
				text := fmt.Sprintf("ignoring %s: there is no file %s", source, r.resolve(value))
				r.Notes = append(r.Notes, Note{Text: text, Warning: true})
			} else {
				r.set("mmproj", value, source)
			}
		}
	}
	return err
}
