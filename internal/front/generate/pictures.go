package generate

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"strata/internal/contract"
	"strata/internal/files/picture"
	"strata/internal/front/chat"
)

// Limits on one request. Past them the prompt counts as too long, so that an agent shortens its history and goes on.
const (
	// MaxPictures of the smallest size, 64 tokens, fill a context of 262,144.
	MaxPictures = 4096
	// maxMegapixels bound the time that decoding takes. A context full of 6K screenshots has 5,200.
	maxMegapixels = 8000
)

// maxCausesLogged keeps one request from flooding the log.
const maxCausesLogged = 8

// ReadsPictures reports whether the model has a vision tower that its engine can use.
func (m *Model) ReadsPictures() bool { return m.tower != nil && !m.TowerUnusable.Load() }

func (m *Model) log() *slog.Logger { return cmp.Or(m.Log, slog.Default()) }

// album is what is known of one conversation's pictures.
type album map[*chat.Picture]*entry

// entry is a picture that the model is to see or, if it has a fault, to be told of.
type entry struct {
	contract.Picture
	header *picture.File
	fault  error
}

// openAlbum reads the pictures' headers, and checks the limits. Without a tower the album is nil.
func (m *Model) openAlbum(messages []chat.Message) (album, error) {
	if !m.ReadsPictures() {
		return nil, nil
	}
	var files []*chat.Picture
	for _, message := range messages {
		for _, part := range message.Parts {
			if part.Picture != nil {
				files = append(files, part.Picture)
			}
		}
	}
	if len(files) > MaxPictures {
		return nil, &TooLongError{Field: "messages", Size: len(files), Limit: MaxPictures, Unit: "pictures"}
	}

	a := album{}
	var pixels int64
	for i, p := range files {
		header, err := picture.Open(p.File)
		if _, tooLarge := errors.AsType[*picture.TooLargeError](err); tooLarge {
			return nil, refusal("messages", fmt.Errorf("picture %d of the request is too large: %w", i+1, err))
		}
		e := &entry{Picture: contract.Picture{File: p.File}, header: header, fault: err}
		if err == nil {
			e.Across, e.Down = m.tower.sizing.Grid(header.Width, header.Height)
			pixels += int64(header.Width) * int64(header.Height)
		}
		a[p] = e
	}
	if megapixels := int(pixels / 1e6); megapixels > maxMegapixels {
		return nil, &TooLongError{Field: "messages", Size: megapixels, Limit: maxMegapixels, Unit: "megapixels"}
	}
	return a, nil
}

// withNotes returns the messages with a note in place of each picture that the model won't see.
func (a album) withNotes(messages []chat.Message) []chat.Message {
	messages = slices.Clone(messages)
	for i := range messages {
		parts := slices.Clone(messages[i].Parts)
		for j, part := range parts {
			switch {
			case part.Picture == nil && part.Media != chat.MediaImage:
			case a == nil:
				parts[j] = chat.Part{Media: chat.MediaImage}
			case part.Picture != nil && a[part.Picture].fault != nil:
				parts[j] = chat.Part{Media: chat.MediaImage, Cause: a[part.Picture].fault.Error()}
			}
		}
		messages[i].Parts = parts
	}
	return messages
}

// logNotes says why pictures were left out of the messages that withNotes returned.
func (m *Model) logNotes(messages []chat.Message) {
	var causes []string
	for _, message := range messages {
		for _, part := range message.Parts {
			if part.Media == chat.MediaImage && len(causes) < maxCausesLogged && !slices.Contains(causes, part.Cause) {
				causes = append(causes, part.Cause)
			}
		}
	}
	for _, cause := range causes {
		if m.ReadsPictures() {
			m.log().Warn("a picture is left out of a prompt, and the model is told why", "cause", cause)
			continue
		}
		m.noTowerWarning.Do(func() {
			m.log().Warn("a request has a picture, but the model has no vision tower that it can use, so it is told " +
				"that the picture was left out; `strata pull MODEL` fetches its tower, or --mmproj FILE names one")
		})
	}
}

// prompt is a rendered conversation. Its Tokens have one pad for each picture, and the engine needs all of them.
type prompt struct {
	*chat.Prompt
	album album
}

// padded returns the length that the first n of Tokens have once their pads are repeated.
func (p prompt) padded(n int) int {
	length := n
	for _, placed := range p.Pictures {
		if placed.At < n {
			length += p.album[placed.Picture].Tokens() - 1
		}
	}
	return length
}

func (p prompt) length() int { return p.padded(len(p.Tokens)) }

// forEngine returns the tokens with their pads repeated, and the pictures that those stand for.
func (p prompt) forEngine() (tokens []int32, pictures []contract.Picture) {
	if len(p.Pictures) == 0 {
		return p.Tokens, nil
	}
	tokens = make([]int32, 0, p.length())
	copied := 0
	for _, placed := range p.Pictures {
		tokens = append(tokens, p.Tokens[copied:placed.At]...)
		next := p.album[placed.Picture].Picture
		next.At = len(tokens)
		pictures = append(pictures, next)
		for range next.Tokens() {
			tokens = append(tokens, p.Tokens[placed.At])
		}
		copied = placed.At + 1
	}
	return append(tokens, p.Tokens[copied:]...), pictures
}

// renderWithPictures renders a conversation. Its pictures are decoded only if their headers show that it fits a limit.
func (m *Model) renderWithPictures(c chat.Conversation, o Options, limit int) (prompt, error) {
	a, err := m.openAlbum(c.Messages)
	if err != nil {
		return prompt{}, err
	}
	p := prompt{album: a}
	for damaged := true; damaged; { // a second round has notes for the damaged ones, and finds no more
		c.Messages = a.withNotes(c.Messages)
		p.Prompt, err = m.Text.Prompt(c)
		if err != nil {
			return p, err
		}
		if len(p.Pictures) == 0 {
			break
		}
		if length := p.length(); length > limit {
			return p, &TooLongError{Field: "messages", Size: length, Limit: limit}
		}
		damaged, err = m.tower.check(p, o.Aside)
		if err != nil {
			return p, err
		}
	}
	m.logNotes(c.Messages)
	return p, nil
}
