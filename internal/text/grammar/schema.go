package grammar

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// This file turns a JSON schema into a graph of nodes. Two invariants hold of the result:
//   - Every rule in it can be met, so an answer never runs into a dead end.
//   - What is not understood, or is past the budget, only ever admits more.

const (
	// schemaBudget bounds the time and memory of one schema. It is enough for some thousands of properties.
	schemaBudget = 3_000_000
	// xmlBudget is kept back for the XML form's own rules, without which a value could be misread.
	xmlBudget = schemaBudget / 4
	// maxBranches bounds the alternatives of one value. Past it, an anyOf is left out.
	maxBranches = 256
	// maxReferenceDepth bounds a chain of references and combinations that all describe the same value.
	maxReferenceDepth = 64
)

// keywords is one object of a schema. A keyword whose value has the wrong type is taken as absent.
type keywords = map[string]any

// term is one alternative for a value: the schemas whose own keywords must all hold. Their references and combinations
// have been expanded.
type term []keywords

// schemaCompiler holds the state of one compilation.
type schemaCompiler struct {
	root     any
	budget   budget
	ids      map[any]int // of keywords, by address
	nodes    map[string]*node
	pending  []pendingNode // in the order of discovery, so that the budget goes to the outer levels first
	patterns map[string]*automaton
	numbers  map[string]*automaton
}

type pendingNode struct {
	node    *node
	schemas []any
}

func newSchemaCompiler(text []byte) *schemaCompiler {
	c := &schemaCompiler{
		budget: schemaBudget, ids: map[any]int{}, nodes: map[string]*node{},
		patterns: map[string]*automaton{}, numbers: map[string]*automaton{},
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&c.root) != nil {
		c.root = true
	}
	return c
}

// compile returns the node of the whole schema, and nil if no value fits it.
func (c *schemaCompiler) compile() *node {
	root := c.nodeOf([]any{c.root})
	for built := 0; built != len(c.pending); built++ { // building one node discovers more
		c.build(c.pending[built].node, c.pending[built].schemas)
	}
	if !c.settle() || !root.possible {
		return nil
	}
	return root
}

func (c *schemaCompiler) idOf(k keywords) int {
	address := any(reflect.ValueOf(k).UnsafePointer())
	if _, known := c.ids[address]; !known {
		c.ids[address] = len(c.ids)
	}
	return c.ids[address]
}

// nodeOf returns the node of the values that fit all the schemas. It may not have been built yet.
func (c *schemaCompiler) nodeOf(schemas []any) *node {
	var ids []int
	var distinct []any
	for _, schema := range schemas {
		if schema == false {
			return nothing
		}
		k, _ := schema.(keywords)
		if len(k) == 0 || !c.budget.spend(stateCost+len(ids)) {
			continue
		}
		if id := c.idOf(k); !slices.Contains(ids, id) {
			ids = append(ids, id)
			distinct = append(distinct, k)
		}
	}
	if len(ids) == 0 {
		return anything()
	}
	slices.Sort(ids)
	key := fmt.Sprint(ids)
	if c.nodes[key] == nil {
		c.nodes[key] = &node{}
		c.pending = append(c.pending, pendingNode{c.nodes[key], distinct})
	}
	return c.nodes[key]
}

func (c *schemaCompiler) build(n *node, schemas []any) {
	terms := []term{nil}
	for _, schema := range schemas {
		terms = c.conjoin(terms, schema, nil)
	}
	for _, t := range terms {
		if !c.budget.spend(5 * stateCost * (len(t) + 1)) {
			*n = *anything()
			return
		}
		c.addTerm(n, t)
	}
}

// conjoin returns the alternatives that meet both one of the terms and the schema. path has the schemas that led here.
func (c *schemaCompiler) conjoin(terms []term, schema any, path []int) []term {
	if schema == false || len(terms) == 0 {
		return nil
	}
	k, _ := schema.(keywords)
	if len(k) == 0 || c.budget < 0 || len(path) > maxReferenceDepth || slices.Contains(path, c.idOf(k)) {
		return terms
	}
	path = append(path, c.idOf(k))
	terms = slices.Clone(terms)
	for i, t := range terms {
		c.budget.spend(stateCost + len(t))
		terms[i] = append(slices.Clip(t), k)
	}
	if reference, ok := k["$ref"].(string); ok && c.budget.spend(len(reference)) {
		terms = c.conjoin(terms, c.follow(reference), path)
	}
	for _, part := range c.list(k["allOf"]) {
		terms = c.conjoin(terms, part, path)
	}
	for _, keyword := range []string{"anyOf", "oneOf"} {
		branches := c.list(k[keyword])
		var all []term
		for i := 0; i < len(branches) && len(all) <= maxBranches; i++ {
			all = append(all, c.conjoin(terms, branches[i], path)...)
		}
		if len(branches) > 0 && len(all) <= maxBranches {
			terms = all
		}
	}
	return terms
}

// list returns the elements of a keyword's value, which the caller will go through, if the budget covers that.
func (c *schemaCompiler) list(value any) []any {
	if elements, _ := value.([]any); c.budget.spend(len(elements)) {
		return elements
	}
	return nil
}

// follow returns what a JSON pointer into the schema refers to. Any other reference gives nil, which admits anything.
func (c *schemaCompiler) follow(reference string) any {
	reference, err := url.PathUnescape(reference)
	if err != nil || reference != "#" && !strings.HasPrefix(reference, "#/") {
		return nil
	}
	target := c.root
	for _, name := range strings.Split(reference, "/")[1:] {
		switch parent := target.(type) {
		case keywords:
			target = parent[strings.ReplaceAll(strings.ReplaceAll(name, "~1", "/"), "~0", "~")]
		case []any:
			i, err := strconv.Atoi(name)
			if err != nil || i < 0 || i >= len(parent) {
				return nil
			}
			target = parent[i]
		default:
			return nil
		}
	}
	return target
}

// settle finds the nodes that some finite value fits, and drops every rule that leads to the others. It reports false
// if that took too much work.
func (c *schemaCompiler) settle() bool {
	allowance := budget(schemaBudget)
	for changed := true; changed; {
		changed = false
		for _, p := range slices.Backward(c.pending) {
			if !p.node.possible && allowance.spend(p.node.size()) && p.node.hasValue() {
				p.node.possible = true
				changed = true
			}
		}
	}
	if allowance < 0 {
		return false
	}
	for _, p := range c.pending {
		p.node.prune()
	}
	return true
}
