package chat

import (
	"errors"
	"log/slog"
	"strings"
	"sync"

	"strata/internal/gguf"
	"strata/internal/sample"
	"strata/internal/tokenizer"
)

// Model is the text side of a model: its tokenizer, template and recommended sampling. It is safe for concurrent use.
type Model struct {
	Tokenizer *tokenizer.Tokenizer

	dialect      *dialect
	presets      presets
	leadingSpace bool // the vocabulary opens a text with a space that is not part of it
	warnNoTools  func()
}

// New reads a model's tokenizer and template. If the file has no usable template it logs one warning and uses a plain one.
func New(meta gguf.Metadata, log *slog.Logger) (*Model, error) {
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
		if d, err = fallbackDialect(tok); err != nil {
			return nil, err
		}
	}
	vocabulary, _ := meta.String("tokenizer.ggml.model")
	return &Model{
		Tokenizer:    tok,
		dialect:      d,
		presets:      readPresets(meta, d.thinks),
		leadingSpace: vocabulary == "llama",
		warnNoTools: sync.OnceFunc(func() {
			log.Warn("a request offers tools, but this model's chat template has no place for them; it will answer in text")
		}),
	}, nil
}

// Prompt is a conversation made ready for the engine.
type Prompt struct {
	Text     string
	Tokens   []int32
	Thinking bool          // the answer is expected to open with reasoning
	Sampling sample.Params // the model's recommended settings for this prompt, with no seed

	model       *Model
	inReasoning bool   // the prompt has opened the reasoning
	mayReason   bool   // the answer may open it
	tools       []Tool // those that the answer may call
}

// Prompt renders a conversation up to the start of the assistant's next turn. A fault of the conversation is a *RequestError.
func (m *Model) Prompt(c Conversation) (*Prompt, error) {
	d := m.dialect
	vars, err := d.variables(c)
	if err != nil {
		return nil, err
	}
	text, err := d.template.Render(vars)
	if err != nil {
		return nil, requestErrorf("the model's chat template refuses this conversation: %v", err)
	}
	thinkingOff := vars[varThinking].IsBool() && !vars[varThinking].AsBool()
	if thinkingOff && endsWithTag(text, thinkOpen) { // the template has no switch
		text += "\n" + thinkClose + "\n\n"
	}

	p := &Prompt{Text: text, Tokens: m.Tokenizer.EncodePrompt(text), model: m, inReasoning: endsWithTag(text, thinkOpen)}
	if len(p.Tokens) == 0 {
		return nil, requestErrorf("the model's chat template makes an empty prompt of this conversation")
	}
	p.mayReason = d.knowsThinkTags && !p.inReasoning && !endsWithTag(text, thinkClose)
	p.Thinking = p.inReasoning || p.mayReason && d.thinks && !thinkingOff
	p.Sampling = m.presets.direct
	if p.Thinking {
		p.Sampling = m.presets.thinking
	}
	if len(c.Tools) > 0 && !d.showsTools {
		m.warnNoTools()
	} else if !c.NoToolCalls {
		p.tools = c.Tools
	}
	return p, nil
}

func endsWithTag(text, tag string) bool {
	return strings.HasSuffix(strings.TrimRight(text, whitespace), tag)
}

// CompletionSampling returns the recommended settings for plain text, which have no penalty and no seed.
func (m *Model) CompletionSampling() sample.Params {
	p := m.presets.thinking
	p.PresencePenalty, p.RepetitionPenalty = 0, 0
	return p
}
