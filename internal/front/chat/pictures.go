package chat

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
)

// Messages are merged, wrapped and trimmed as strings, here and in the template. So on that way each picture is a
// numbered tag in the text, and the tags that come out show which picture is where, whatever the template has dropped.

const (
	picturePad = "<|image_pad|>"
	// pictureMarkup is how every model with a vision tower spells a picture.
	pictureMarkup = "<|vision_start|>" + picturePad + "<|vision_end|>"
)

// tagPrefix is followed by a number and a semicolon. It is random, so that no client's text has it.
var tagPrefix = rand.Text()

// Picture is a picture's file, as the client sent it.
type Picture struct{ File []byte }

// PlacedPicture is a picture in a prompt.
type PlacedPicture struct {
	*Picture
	At int // the index of the one pad that stands for it
}

// HasPictureTokens reports whether the vocabulary can spell a picture.
func (m *Processor) HasPictureTokens() bool {
	pad, ok := m.Tokenizer.Added(picturePad)
	ids := m.Tokenizer.Encode(pictureMarkup)
	return ok && len(ids) == 3 && ids[1] == pad
}

// tagPictures returns the messages with a tag as the text of each picture, and the pictures by their tags' numbers.
func tagPictures(messages []Message) (tagged []Message, pictures []*Picture) {
	tagged = slices.Clone(messages)
	for i := range tagged {
		parts := slices.Clone(tagged[i].Parts)
		for j, part := range parts {
			if part.Picture != nil {
				parts[j].tag = fmt.Sprint(tagPrefix, len(pictures), ";")
				pictures = append(pictures, part.Picture)
			}
		}
		tagged[i].Parts = parts
	}
	return tagged, pictures
}

// note tells the model that a part was left out.
func (p Part) note() string {
	return fmt.Sprintf("[%.40s left out: %s]", p.Media, cmp.Or(p.Cause, "this model reads only text"))
}

// withPictureParts turns tagged text into the list that templates know, in which each tag follows an image part.
func withPictureParts(content string) jinja.Value {
	var parts []jinja.Value
	for i, text := range strings.Split(content, tagPrefix) {
		if i > 0 {
			parts = append(parts, object(optional("type", "image")))
			text = tagPrefix + text
		}
		if text != "" {
			parts = append(parts, object(optional("type", "text"), optional("text", text)))
		}
	}
	return jinja.NewList(parts)
}

// findPictureRoles sets the roles in whose messages the template itself spells a picture.
func (d *dialect) findPictureRoles(before ...Message) {
	var found []Role
	for _, role := range []Role{RoleUser, RoleTool} {
		d.pictureRoles = []Role{role}
		shown := Message{Role: role, Content: tagPrefix, ToolCallID: trialCallID}
		trial := Conversation{Messages: append(slices.Clip(before), shown)}
		if _, err := d.tryFor(pictureMarkup+tagPrefix, trial); err == nil {
			found = append(found, role)
		}
	}
	d.pictureRoles = found
}

// removeTags returns rendered text without its tags, and their numbers. It spells each picture that the template has
// not, so the model also sees one where the template would refuse it, as in a system message.
func removeTags(rendered string) (text string, numbers []int) {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(rendered, tagPrefix)
		if !found {
			return out.String() + rendered, numbers
		}
		out.WriteString(strings.TrimSuffix(before, pictureMarkup))
		out.WriteString(pictureMarkup)
		digits, rest, _ := strings.Cut(after, ";")
		number, _ := strconv.Atoi(digits)
		numbers = append(numbers, number)
		rendered = rest
	}
}

// placePictures pairs the pads of a prompt with the pictures whose tags it had.
func (m *Processor) placePictures(tokens []int32, numbers []int, pictures []*Picture) ([]PlacedPicture, error) {
	if len(numbers) == 0 {
		return nil, nil
	}
	pad, _ := m.Tokenizer.Added(picturePad)
	var placed []PlacedPicture
	for at, token := range tokens {
		if token == pad {
			placed = append(placed, PlacedPicture{At: at})
		}
	}
	if len(placed) != len(numbers) || slices.Max(numbers) >= len(pictures) {
		return nil, requestErrorf("the chat template makes %d places for %d pictures", len(placed), len(numbers))
	}
	for i, number := range numbers {
		placed[i].Picture = pictures[number]
	}
	return placed, nil
}
