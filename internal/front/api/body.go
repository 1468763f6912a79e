package api

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"strata/internal/front/generate"
)

const (
	// MaxBodyBytes is many times what a full context of text takes. The rest is for pictures.
	MaxBodyBytes = 32 << 20
	// maxBodyWithPictures is for a model that reads them. Agents send all their screenshots again with each turn, and
	// this holds a context of 131,072 tokens that has nothing else, at half a megabyte each.
	maxBodyWithPictures = 3 * MaxBodyBytes
	// bodyTimeout frees the memory of a request that is never finished.
	bodyTimeout = 2 * time.Minute
	// budgetWait is how long a body may wait for memory besides. Agents give up on a silent request after five minutes.
	budgetWait = 4 * time.Minute
	// discardTimeout is how long the rest of a refused body may take.
	discardTimeout = 5 * time.Second
	// pieceBytes of a body are read at a time.
	pieceBytes = 64 << 10
)

func tooLarge(limit int64) *Error {
	message := fmt.Sprintf("the request body is larger than %d MiB", limit>>20)
	return &Error{Status: http.StatusRequestEntityTooLarge, Message: message}
}

// bodyLimit is lower for a body of unknown length, which can't be read until there is room for all of its limit.
func (x *Exchange) bodyLimit() int64 {
	m := x.server.options.Models.Current()
	if x.Request.ContentLength > MaxBodyBytes && (m == nil || m.ReadsPictures()) {
		return maxBodyWithPictures
	}
	return MaxBodyBytes
}

// tooManyPictures refuses a body past maxBodyWithPictures as a prompt that is too long. Agents then shorten their
// history, whereas they might send the same again after a 413.
func (x *Exchange) tooManyPictures() error {
	if x.Request.Header.Get("Expect") == "" { // many clients read no response until they have sent it all
		_ = http.NewResponseController(x.w).SetReadDeadline(time.Now().Add(discardTimeout))
		_, _ = io.Copy(io.Discard, x.Request.Body)
	}
	return &generate.TooLongError{Size: int(x.Request.ContentLength), Limit: maxBodyWithPictures, Unit: "bytes"}
}

// readBody returns a JSON object that is within the limits, once it is the request's turn to be worked on.
func (x *Exchange) readBody() ([]byte, error) {
	limit := x.bodyLimit()
	if x.Request.ContentLength > limit {
		if limit == maxBodyWithPictures {
			return nil, x.tooManyPictures()
		}
		return nil, tooLarge(limit)
	}
	if encoding := x.Request.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, &Error{
			Status: http.StatusUnsupportedMediaType, Message: "compressed request bodies are not supported",
		}
	}
	pieces, err := x.receive(limit)
	if err != nil {
		return nil, err
	}
	if err := x.claim.enterLane(x.Request.Context()); err != nil {
		return nil, err
	}
	body := bytes.Join(pieces, nil)
	if !bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) {
		return nil, Invalid("", "must be a JSON object")
	}
	return body, x.measure(body)
}

// receive reads the body into the budget's memory.
func (x *Exchange) receive(limit int64) (pieces [][]byte, err error) {
	noRoom := unavailable("too many large requests are being read; try again shortly")
	ctx, cancel := context.WithTimeoutCause(x.Request.Context(), budgetWait, noRoom)
	defer cancel()

	body := http.MaxBytesReader(x.w, x.Request.Body, limit)
	control, timeLeft := http.NewResponseController(x.w), bodyTimeout
	for {
		began := time.Now()
		_ = control.SetReadDeadline(began.Add(timeLeft))
		piece, err := io.ReadAll(io.LimitReader(body, pieceBytes))
		timeLeft -= time.Since(began)
		if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
			return nil, tooLarge(limit)
		}
		if err != nil {
			return nil, Invalid("", "could not be read: %v", err)
		}
		// Once the body has been read, net/http watches for a hang-up, and would take a deadline's passing for one.
		_ = control.SetReadDeadline(time.Time{})
		if err := x.claim.grow(ctx, len(piece), x.expectedBytes(len(piece))); err != nil {
			x.claim.shrink(0)
			if errors.Is(err, noRoom) {
				_ = control.SetReadDeadline(time.Now().Add(timeLeft))
				_, _ = io.Copy(io.Discard, body) // many clients read no response until they have sent it all
			}
			return nil, err
		}
		pieces = append(pieces, piece)
		if len(piece) < pieceBytes {
			return pieces, nil
		}
	}
}

// expectedBytes is the most that the body may have, given the piece that has just come.
func (x *Exchange) expectedBytes(piece int) int {
	switch {
	case x.Request.ContentLength >= 0:
		return int(x.Request.ContentLength)
	case piece < pieceBytes:
		return x.claim.bytes + piece
	}
	return MaxBodyBytes
}

// releaseBody gives back the memory that a request no longer needs once it has its jobs. An ordinary amount is not
// counted, since the engine's queue bounds the number of such requests.
func (x *Exchange) releaseBody(jobs []*generate.Job) {
	kept := x.claim.bytes - x.promptBytes
	for _, job := range jobs {
		if !job.IsVariant() {
			kept += job.PromptBytes()
		}
	}
	x.claim.leaveLane()
	x.claim.shrink(max(kept-ordinaryBytes, 0))
}
