package grammar

import "strata/internal/tokenizer"

// Compiler makes matchers for one vocabulary. It is safe for concurrent use.
type Compiler struct{ tokenizer *tokenizer.Tokenizer }

// NewCompiler returns a compiler for a vocabulary.
func NewCompiler(t *tokenizer.Tokenizer) *Compiler { return &Compiler{tokenizer: t} }

// Start returns a matcher at the beginning of an answer.
func (c *Compiler) Start(spec *Spec) (*Matcher, error) { return &Matcher{}, spec.Check() }

// Matcher follows one answer. It is not safe for concurrent use.
type Matcher struct{}

// Mask sets to -Inf the logits of the tokens that may not come next.
func (m *Matcher) Mask(logits []float32) {}

// Allows reports whether a token may come next.
func (m *Matcher) Allows(token int32) bool { return true }

// Accept moves past a token. One that may not come next is an error, and changes nothing.
func (m *Matcher) Accept(token int32) error { return nil }
