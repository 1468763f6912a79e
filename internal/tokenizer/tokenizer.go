// Package tokenizer turns text into a model's tokens and back.
package tokenizer

import (
	"errors"

	"strata/internal/gguf"
)

// Tokenizer is a model's vocabulary. It is safe for concurrent use.
type Tokenizer struct{}

// New reads the tokenizer that a GGUF file describes.
func New(meta gguf.Metadata) (*Tokenizer, error) { return nil, errors.ErrUnsupported }

// Encode returns the tokens of text, in which added tokens such as <|im_end|> stand for themselves. It adds none.
func (t *Tokenizer) Encode(text string) []int32 { return nil }

// EncodePrompt is Encode for the start of a sequence: the result begins with one BOS token if the model wants that.
func (t *Tokenizer) EncodePrompt(text string) []int32 { return nil }

// Piece returns a token's bytes, which need not be whole UTF-8 characters. An unknown id has none.
func (t *Tokenizer) Piece(id int32) string { return "" }

// Decode joins the pieces of tokens, control tokens included.
func (t *Tokenizer) Decode(ids []int32) string { return "" }

// Size returns the number of tokens.
func (t *Tokenizer) Size() int { return 0 }

// BOS returns the token that begins a sequence, if there is one.
func (t *Tokenizer) BOS() (int32, bool) { return 0, false }

// EOS returns the token that ends a sequence, if there is one.
func (t *Tokenizer) EOS() (int32, bool) { return 0, false }

// StopTokens returns the tokens that end generation.
func (t *Tokenizer) StopTokens() []int32 { return nil }
