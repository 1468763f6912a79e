package chat

import (
	"errors"
	"log/slog"

	"strata/internal/gguf"
	"strata/internal/sample"
	"strata/internal/tokenizer"
)

// Model is the text side of a model: its tokenizer, template and recommended sampling. It is safe for concurrent use.
type Model struct {
	Tokenizer *tokenizer.Tokenizer
}

// New reads a model's tokenizer and template. If the file has no usable template it logs one warning and uses a plain one.
func New(meta gguf.Metadata, log *slog.Logger) (*Model, error) {
	tok, err := tokenizer.New(meta)
	return &Model{Tokenizer: tok}, err
}

// Prompt is a conversation made ready for the engine.
type Prompt struct {
	Text     string
	Tokens   []int32
	Thinking bool          // the answer is expected to open with reasoning
	Sampling sample.Params // the model's recommended settings for this prompt, with no seed
}

// Prompt renders a conversation up to the start of the assistant's next turn. A fault of the conversation is a *RequestError.
func (m *Model) Prompt(c Conversation) (*Prompt, error) { return nil, errors.ErrUnsupported }

// CompletionSampling returns the recommended settings for plain text, which have no penalty and no seed.
func (m *Model) CompletionSampling() sample.Params { return sample.Params{} }

// NewParser returns a parser for one answer to the prompt. The stop strings apply to its text, not to reasoning or calls.
func (p *Prompt) NewParser(stop []string) *Parser { return &Parser{} }

// NewTextParser returns a parser for a plain completion: it gives only EventText, and keeps every byte before a stop string.
func (m *Model) NewTextParser(stop []string) *Parser { return &Parser{} }

// Parser turns the tokens of one answer into events. The events that a method returns are valid until the next call.
type Parser struct{}

// Token reads the next token. Tokens that end generation, and other control tokens, add no text.
func (p *Parser) Token(id int32) []Event { return nil }

// Close ends the answer, however it ended, and returns what was held back.
func (p *Parser) Close() []Event { return nil }

// Stopped returns the stop string that ended the answer, if one did. Generation should end then.
func (p *Parser) Stopped() (string, bool) { return "", false }

// Calls returns how many tool calls have begun.
func (p *Parser) Calls() int { return 0 }

// ReasoningTokens returns how many of the tokens so far were reasoning.
func (p *Parser) ReasoningTokens() int { return 0 }
