// Package grammar keeps an answer to its required shape, by masking the tokens that would break it.
//
// A Compiler turns a request's Spec into a Matcher. A JSON schema becomes a graph of nodes (schema.go), whose strings
// and numbers are automata (automaton.go). A pushdown machine (machine.go) reads the answer a byte at a time, with one
// type of frame for each construct: calls (answer.go), free text and reasoning (prose.go), JSON (json.go), XML
// parameters (xml.go) and strings (string.go). A mask is made by running the machine over a trie of the vocabulary
// (mask.go).
package grammar

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"strata/internal/text/markup"
)

// Spec says what an answer must look like. It is plain data, and its zero value allows anything.
type Spec struct {
	Tools      []Tool
	Format     markup.Form
	Choice     Choice
	Name       string // the tool of ChoiceNamed
	SingleCall bool   // the answer ends after its first call

	// Output is the JSON schema of the answer's text, or AnyObject. Empty leaves the text free.
	// With tools and ChoiceAuto, the answer is either such JSON or calls.
	Output json.RawMessage

	Begun     string // the text with which the prompt has begun the open reasoning, or else the answer
	Reasoning Reasoning
	Stop      []int32 // tokens that end the answer, besides the vocabulary's own
}

// AnyObject is the Output of JSON mode.
const AnyObject = `{"type":"object"}`

// Tool is a function that the answer may call.
type Tool struct {
	Name   string
	Schema json.RawMessage // of its arguments; empty allows any
}

// Choice says whether the answer has calls.
type Choice uint8

// The choices of a request.
const (
	ChoiceAuto     Choice = iota // text, calls or both
	ChoiceRequired               // calls and nothing else
	ChoiceNamed                  // one call, to Spec.Name
	ChoiceNone                   // if there are tools, no call may be opened
)

// Reasoning describes the free text that comes before the answer proper.
type Reasoning struct {
	Start  ReasoningStart
	Budget int // the tokens after which it is closed by force; 0 is no limit
}

// ReasoningStart says where the prompt ends.
type ReasoningStart uint8

// The places at which a prompt may end.
const (
	ReasoningNone     ReasoningStart = iota // at the answer proper
	ReasoningOptional                       // where the model may open its reasoning
	ReasoningOpen                           // inside the reasoning
)

// The limits that Check applies. A coding agent's own tools are about a dozen, of 32 KB together.
const (
	MaxTools       = 2048
	MaxSchemaBytes = 1 << 20  // of one schema
	MaxTotalBytes  = 16 << 20 // of all the schemas of a request
	MaxSchemaDepth = 128      // levels of JSON within a schema
	MaxNameBytes   = 256      // of a tool
)

// Check reports why a request must be refused, in words for its sender. It takes one pass over the schemas.
// A schema that is well-formed JSON within the limits is never refused, whatever its keywords.
func (s *Spec) Check() error {
	switch r := s.Reasoning; {
	case s.Format > markup.Bare || s.Choice > ChoiceNone || r.Start > ReasoningOpen:
		return errors.New("unknown call format, tool choice or start of reasoning")
	case r.Budget < 0:
		return fmt.Errorf("the thinking budget is %d tokens; it cannot be negative", r.Budget)
	case len(s.Tools) > MaxTools:
		return fmt.Errorf("the request has %d tools; the limit is %d", len(s.Tools), MaxTools)
	case s.Choice == ChoiceRequired && len(s.Tools) == 0:
		return errors.New("tool_choice requires a call, but the request has no tools")
	case s.Choice == ChoiceNamed && !slices.ContainsFunc(s.Tools, func(t Tool) bool { return t.Name == s.Name }):
		return fmt.Errorf("tool_choice names %.80q, which is not among the tools", s.Name)
	}
	if err := checkSchema(s.Output); err != nil {
		return fmt.Errorf("the output schema %w", err)
	}
	total := len(s.Output)
	for _, tool := range s.Tools {
		if len(tool.Name) > MaxNameBytes {
			return fmt.Errorf("the name of tool %.80q is longer than the limit of %d bytes", tool.Name, MaxNameBytes)
		}
		total += len(tool.Schema)
		if total > MaxTotalBytes {
			return fmt.Errorf("the request's schemas add up to more than the limit of %d bytes", MaxTotalBytes)
		}
		if err := checkSchema(tool.Schema); err != nil {
			return fmt.Errorf("the schema of tool %.80q %w", tool.Name, err)
		}
	}
	return nil
}

func checkSchema(text []byte) error {
	switch {
	case len(text) == 0:
		return nil
	case len(text) > MaxSchemaBytes:
		return fmt.Errorf("has %d bytes; the limit is %d", len(text), MaxSchemaBytes)
	case nesting(text) > MaxSchemaDepth:
		return fmt.Errorf("is nested deeper than the limit of %d levels", MaxSchemaDepth)
	case !json.Valid(text):
		return errors.New("is not valid JSON")
	}
	return nil
}

// nesting returns how deep the brackets of JSON text go.
func nesting(text []byte) (deepest int) {
	depth, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
		case inString:
		case c == '{' || c == '[':
			depth++
			deepest = max(deepest, depth)
		case c == '}' || c == ']':
			depth--
		}
	}
	return deepest
}
