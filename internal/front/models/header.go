package models

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"

	"strata/internal/contract"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
	"strata/internal/hub"
)

// header is all that is known of a model without an engine.
type header struct {
	source   hub.Resolved
	settings contract.Settings // with the model's files
	// digest is that of the file's keys, among which are the vocabulary and the template, and of its tower's path.
	digest [sha256.Size]byte
	// model has yet to be given an engine.
	model *generate.Model
	// textFault says why the vocabulary can't be used.
	textFault error
}

// readHeader reads a model's header. If that and the tower are as in an earlier one, which may be nil, the two share
// their model.
func readHeader(ctx context.Context, source hub.Resolved, s contract.Settings, earlier *header) (*header, error) {
	s, meta, err := source.Apply(ctx, s, hubOptions(s))
	if err != nil {
		return nil, err
	}
	h := &header{source: source, settings: s, digest: sha256.Sum256(fmt.Append(nil, meta))}
	if earlier != nil && earlier.digest == h.digest && earlier.settings.Tower == s.Tower {
		h.model = earlier.model
		return h, nil
	}
	text, err := chat.New(meta, slog.Default())
	h.textFault = inFile(source.Path, err)
	h.model = &generate.Model{Name: source.Name, Text: text}
	if h.textFault == nil {
		h.model.OpenTower(s)
	}
	return h, nil
}
