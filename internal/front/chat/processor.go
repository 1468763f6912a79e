package chat

import (
	"errors"
	"log/slog"
	"sync"

	"strata/internal/files/gguf"
	"strata/internal/text/sample"
	"strata/internal/text/tokenizer"
)

// Processor is the text side of a model: its tokenizer, template and recommended sampling.
// It is safe for concurrent use.
type Processor struct {
	Tokenizer *tokenizer.Tokenizer

	dialect       *dialect
	presets       presets
	infill        infillMarks
	leadingSpace  bool // the vocabulary opens a text with a space that is not part of it
	log           *slog.Logger
	warnNoTools   func()
	warnNoResults func()
}

// New reads a model's tokenizer and template.
// If the file has no usable template, it logs one warning and uses a plain one.
func New(meta gguf.Metadata, log *slog.Logger) (*Processor, error) {
	tok, err := tokenizer.New(meta)
	if err != nil {
		return nil, err
	}
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	var d *dialect
	if source, _ := meta.String("tokenizer.chat_template"); source == "" {
		err = errors.New("the file has none")
	} else {
		d, err = newDialect(source, tok)
	}
	if err != nil {
		log.Warn("no usable chat template; chats use a plain one, which the model may not know", "reason", err)
		d, err = fallbackDialect(tok)
		if err != nil {
			return nil, err
		}
	}
	vocabulary, _ := meta.String("tokenizer.ggml.model")
	return &Processor{
		Tokenizer:    tok,
		dialect:      d,
		presets:      readPresets(meta, d.thinks),
		infill:       readInfillMarks(meta, tok),
		leadingSpace: vocabulary == "llama",
		log:          log,
		warnNoTools: sync.OnceFunc(func() {
			log.Warn("a request offers tools, but this model's chat template has no place for them; "+
				"it will answer in text", "reason", d.toolsFault)
		}),
		warnNoResults: sync.OnceFunc(func() {
			log.Warn("a request has results of tools, but this model's chat template has no place for them; "+
				"the model gets them as the user's text", "reason", d.resultsFault)
		}),
	}, nil
}

// TakesTools reports whether the template has a place to show tools to the model.
func (m *Processor) TakesTools() bool { return m.dialect.toolsFault == nil }

// CompletionSampling returns the recommended settings for plain text, which have no penalty and no seed.
func (m *Processor) CompletionSampling() sample.Params {
	p := m.presets.thinking
	p.PresencePenalty, p.RepetitionPenalty = 0, 0
	return p
}
