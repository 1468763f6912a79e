package grammar

import (
	"crypto/sha256"
	"sync"

	"strata/internal/text/tokenizer"
)

// cacheBudget bounds the compiled schemas that are kept between requests, in units of budget: tens of megabytes.
const cacheBudget = 4 * schemaBudget

// Compiler makes matchers for one vocabulary. It is safe for concurrent use.
type Compiler struct {
	vocabulary func() *vocabulary

	mutex   sync.Mutex
	schemas map[schemaKey]*compiledSchema
	cost    int
}

// NewCompiler returns a compiler for a vocabulary, which it indexes in the background. The first Start waits for that.
func NewCompiler(t *tokenizer.Tokenizer) *Compiler {
	c := &Compiler{
		vocabulary: sync.OnceValue(func() *vocabulary { return newVocabulary(t) }),
		schemas:    map[schemaKey]*compiledSchema{},
	}
	go c.vocabulary()
	return c
}

// Start returns a matcher at the beginning of an answer. Its only errors are those of Check.
// The Spec's slices must not change while the matcher is in use.
func (c *Compiler) Start(spec *Spec) (*Matcher, error) {
	if err := spec.Check(); err != nil {
		return nil, err
	}
	return newMatcher(c.vocabulary(), newPlan(c, spec)), nil
}

// form is what a schema describes.
type form uint8

const (
	formOutput form = iota
	formJSON        // the arguments of a call
	formXML
)

type schemaKey struct {
	hash [sha256.Size]byte
	form form
}

type compiledSchema struct {
	node *node
	xml  []*xmlRule
	cost int
}

// lazySchema is compiled when an answer gets to it: a request has many tools, and calls few.
type lazySchema struct {
	text     []byte
	form     form
	compiled *compiledSchema
}

func (s *lazySchema) get(c *Compiler) *compiledSchema {
	if s.compiled != nil {
		return s.compiled
	}
	key := schemaKey{sha256.Sum256(s.text), s.form}
	c.mutex.Lock()
	s.compiled = c.schemas[key]
	c.mutex.Unlock()
	if s.compiled == nil {
		s.compiled = compileSchema(s.text, s.form)
		c.remember(key, s.compiled)
	}
	return s.compiled
}

func (c *Compiler) remember(key schemaKey, schema *compiledSchema) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.schemas[key] != nil {
		return
	}
	for other, evicted := range c.schemas { // in random order, so that no cycle of requests misses every time
		if c.cost+schema.cost <= cacheBudget {
			break
		}
		c.cost -= evicted.cost
		delete(c.schemas, other)
	}
	c.schemas[key] = schema
	c.cost += schema.cost
}

// compileSchema never fails. A schema that nothing fits admits anything, and arguments are always an object.
func compileSchema(text []byte, f form) *compiledSchema {
	c := newSchemaCompiler(text)
	s := &compiledSchema{node: c.compile()}
	if s.node == nil || f != formOutput && len(s.node.objects) == 0 {
		s.node = anything()
	}
	c.budget = max(c.budget, 0) + xmlBudget
	if f == formXML {
		s.xml = c.xmlRules(s.node.objects)
	}
	s.cost = 1000 + len(text) + schemaBudget + xmlBudget - int(max(c.budget, 0))
	return s
}
