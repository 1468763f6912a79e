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
	// bodyTimeout frees the memory of a request that is never finished.
	bodyTimeout = 2 * time.Minute
	// budgetWait is the part of that which a body may spend waiting for memory.
	budgetWait = time.Minute
	// pieceBytes of a body are read at a time.
	pieceBytes = 64 << 10
)

var errTooLarge = &Error{
	Status:  http.StatusRequestEntityTooLarge,
	Message: fmt.Sprintf("the request body is larger than %d MiB", MaxBodyBytes>>20),
}

// readBody returns a JSON object that is within the limits, once it is the request's turn to be worked on.
func (x *Exchange) readBody() ([]byte, error) {
	if x.Request.ContentLength > MaxBodyBytes {
		return nil, errTooLarge
	}
	if encoding := x.Request.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, &Error{
			Status: http.StatusUnsupportedMediaType, Message: "compressed request bodies are not supported",
		}
	}
	pieces, err := x.receive()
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
func (x *Exchange) receive() (pieces [][]byte, err error) {
	// net/http lifts this deadline once the body has been read. Only from then on does it notice a client hanging up.
	_ = http.NewResponseController(x.w).SetReadDeadline(time.Now().Add(bodyTimeout))
	noRoom := unavailable("too many large requests are being read; try again shortly")
	ctx, cancel := context.WithTimeoutCause(x.Request.Context(), budgetWait, noRoom)
	defer cancel()

	body := http.MaxBytesReader(x.w, x.Request.Body, MaxBodyBytes)
	for {
		piece, err := io.ReadAll(io.LimitReader(body, pieceBytes))
		if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
			return nil, errTooLarge
		}
		if err != nil {
			return nil, Invalid("", "could not be read: %v", err)
		}
		if len(piece) == 0 {
			return pieces, nil
		}
		if err := x.claim.grow(ctx, len(piece), x.expectedBytes(len(piece))); err != nil {
			x.claim.shrink(0)
			if errors.Is(err, noRoom) {
				_, _ = io.Copy(io.Discard, body) // many clients read no response until they have sent it all
			}
			return nil, err
		}
		pieces = append(pieces, piece)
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
