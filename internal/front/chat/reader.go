package chat

import (
	"slices"
	"strings"

	"strata/internal/text/markup"
)

// Stops say what ends an answer besides the model's own stop tokens, and how special tokens show in it.
type Stops struct {
	Strings     []string
	Tokens      []int32
	PastEOS     bool // generation goes on after the model's stop tokens
	Keep        bool // the string or the token of Tokens that ends the answer is added to its text
	ShowControl bool // control tokens are text
}

// Reader is a Parser that also finds the stop strings that a special token is part of. The parser can't, since such a
// token is not in the answer's text. They end the answer wherever they come, also in its reasoning.
type Reader struct {
	*Parser
	stops Stops
	texts []string // the stop strings that may hold a special token

	held   []int32 // not yet parsed, since they may begin one of texts
	match  string
	ended  bool // by match, or by a token of Stops.Tokens
	events []Event
}

// NewReader reads through a parser that has been given the same stop strings.
func NewReader(p *Parser, stops Stops) *Reader {
	plain := func(text string) bool { return !strings.ContainsAny(text, "<[") }
	return &Reader{Parser: p, stops: stops, texts: slices.DeleteFunc(slices.Clone(stops.Strings), plain)}
}

// Token reads the next token.
func (r *Reader) Token(id int32) []Event {
	r.events = r.events[:0]
	switch {
	case r.ended:
	case r.tokenizer.IsStop(id) && !r.stops.PastEOS: // the model is done, even if a stop string spells this token
		r.release(true)
		if !r.ended {
			r.events = append(r.events, r.Parser.Token(id)...)
		}
	case slices.Contains(r.stops.Tokens, id):
		r.release(true)
		if r.stops.Keep && !r.ended {
			r.parse(id)
		}
		r.ended = true
	default:
		r.held = append(r.held, id)
		r.release(false)
	}
	return r.events
}

// Close ends the answer, however it ended, and returns what was held back.
func (r *Reader) Close() []Event {
	r.events = r.events[:0]
	r.release(true)
	r.events = append(r.events, r.Parser.Close()...)
	if match, stopped := r.Stopped(); stopped && r.stops.Keep {
		r.events = append(r.events, Event{Kind: EventText, Text: match})
	}
	return r.events
}

// Stopped returns the stop string that ended the answer, if one did. Generation should end then.
func (r *Reader) Stopped() (string, bool) {
	if match, stopped := r.Parser.Stopped(); stopped {
		return match, true
	}
	return r.match, r.match != ""
}

// release parses the held tokens up to the first that may be part of a stop string. If last is set, no more are coming.
func (r *Reader) release(last bool) {
	text := r.tokenizer.Decode(r.held)
	for len(r.held) > 0 {
		size := len(r.tokenizer.Piece(r.held[0]))
		for at := range size {
			for _, stop := range r.texts {
				switch {
				case strings.HasPrefix(text[at:], stop) && r.coversSpecial(at, stop):
					r.events = append(r.events, r.write(r.shown(r.held[0], text[:at]))...)
					r.held = nil
					r.match = stop
					r.ended = true
					return
				case !last && len(text[at:]) < len(stop) && strings.HasPrefix(stop, text[at:]):
					return
				}
			}
		}
		r.parse(r.held[0])
		r.held = r.held[1:]
		text = text[size:]
	}
}

// coversSpecial reports whether a stop string, found at an offset of the held text, takes in part of a control token or
// the whole of a reasoning tag.
func (r *Reader) coversSpecial(at int, stop string) bool {
	start := 0
	for _, id := range r.held {
		piece := r.tokenizer.Piece(id)
		isTag := piece == markup.ThinkOpen || piece == markup.ThinkClose
		if start < at+len(stop) && (r.isHidden(id) || isTag && strings.Contains(stop, piece)) {
			return true
		}
		start += len(piece)
	}
	return false
}

// isHidden reports whether a token is a control token that is not one of the parser's tags.
func (r *Reader) isHidden(id int32) bool {
	return r.tokenizer.IsControl(id) && (r.raw || !markup.IsTag(r.tokenizer.Piece(id)))
}

// shown returns a part of a token's text, unless the token is not to be seen.
func (r *Reader) shown(id int32, part string) string {
	if r.isHidden(id) && !r.stops.ShowControl {
		return ""
	}
	return part
}

func (r *Reader) parse(id int32) {
	if r.isHidden(id) && r.stops.ShowControl {
		r.events = append(r.events, r.write(r.tokenizer.Piece(id))...)
	} else {
		r.events = append(r.events, r.Parser.Token(id)...)
	}
}
