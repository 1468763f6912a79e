package grammar

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"slices"
)

// maxStep is the largest multipleOf that is enforced: the automaton has states for every remainder.
const maxStep = 1000

var namedTypes = map[string]types{
	"null": typeNull, "boolean": typeBoolean, "integer": typeInteger, "number": typeNumber,
	"string": typeString, "array": typeArray, "object": typeObject,
}

// addTerm adds to a node the rules of one of its alternatives.
func (c *schemaCompiler) addTerm(n *node, t term) {
	allowed, stated := c.typesOf(t)
	n.stated |= stated
	if values, listed := c.listedValues(t); listed {
		c.addValues(n, t, allowed, values)
		return
	}
	if allowed&typeNull != 0 {
		n.literals = appendNew(n.literals, nullLiteral())
	}
	if allowed&typeBoolean != 0 {
		n.literals = appendNew(appendNew(n.literals, trueLiteral()), falseLiteral())
	}
	if allowed&typeNumber != 0 {
		c.addNumbers(n, c.numberRange(t, allowed))
	}
	if allowed&typeString != 0 {
		if rule := c.stringRule(t); rule.possible() {
			n.strings = appendNew(n.strings, rule)
		}
	}
	if allowed&typeArray != 0 {
		n.arrays = appendNew(n.arrays, c.arrayRule(t))
	}
	if allowed&typeObject != 0 {
		n.objects = appendNew(n.objects, c.objectRule(t))
	}
}

func appendNew[T comparable](list []T, element T) []T {
	if slices.Contains(list, element) {
		return list
	}
	return append(list, element)
}

// typesOf returns the types that a term allows, and all that any part of it names or implies.
func (c *schemaCompiler) typesOf(t term) (allowed, stated types) {
	allowed = typeAny
	for _, k := range t {
		var named types
		for _, name := range append([]any{k["type"]}, c.list(k["type"])...) {
			text, _ := name.(string)
			named |= namedTypes[text]
		}
		stated |= named
		if named != 0 {
			if k["nullable"] == true {
				named |= typeNull
			}
			allowed &= named
			continue
		}
		for _, value := range c.valuesOf(k) {
			stated |= typeOfValue(value)
		}
		if k["properties"] != nil {
			stated |= typeObject
		}
		if k["items"] != nil {
			stated |= typeArray
		}
	}
	if stated == 0 {
		stated = typeAny
	}
	return allowed, stated
}

func typeOfValue(value any) types {
	switch value.(type) {
	case bool:
		return typeBoolean
	case json.Number:
		return typeNumber
	case string:
		return typeString
	case []any:
		return typeArray
	case keywords:
		return typeObject
	}
	return typeNull
}

// count returns the tightest bounds that a term puts on a count with a pair of keywords.
func (t term) count(minKeyword, maxKeyword string) (least, most int) {
	read := func(value any, absent int) int {
		text, _ := value.(json.Number)
		if number, err := text.Float64(); err == nil && number >= 0 && number < unlimited {
			return int(number)
		}
		return absent
	}
	most = unlimited
	for _, k := range t {
		least = max(least, read(k[minKeyword], 0))
		most = min(most, read(k[maxKeyword], unlimited))
	}
	return least, most
}

func (c *schemaCompiler) numberRange(t term, allowed types) numberRange {
	r := numberRange{integer: allowed&typeFraction == 0}
	for _, k := range t {
		for i, pair := range [2][2]string{{"minimum", "exclusiveMinimum"}, {"maximum", "exclusiveMaximum"}} {
			// In draft 4, the exclusive keyword is a flag on the other.
			r.bounds[i].tighten(c.rational(k[pair[0]]), k[pair[1]] == true, directions[i])
			r.bounds[i].tighten(c.rational(k[pair[1]]), true, directions[i])
		}
		if step := c.rational(k["multipleOf"]); step != nil && step.IsInt() && step.Sign() > 0 {
			r.integer = true
			if step.Cmp(big.NewRat(maxStep, 1)) <= 0 {
				r.step = int(step.Num().Int64())
			}
		}
	}
	return r
}

func (c *schemaCompiler) rational(value any) *big.Rat {
	if text, ok := value.(json.Number); !ok || !c.budget.spend(10*stateCost+len(text)) {
		return nil
	}
	return rational(value)
}

func (c *schemaCompiler) addNumbers(n *node, r numberRange) {
	low, high := r.bounds[0], r.bounds[1]
	key := fmt.Sprint(low.value, low.exclusive, high.value, high.exclusive, r.integer, r.step)
	a := c.numbers[key]
	if a == nil {
		a = r.automaton(&c.budget)
	}
	if a == nil { // out of budget, so the bounds are not enforced
		a = (&numberRange{integer: r.integer}).automaton(nil)
	}
	c.numbers[key] = a
	if !a.empty() {
		n.numbers = appendNew(n.numbers, a)
	}
}

// pattern returns a pattern's automaton, or nil if it is not enforced. A pattern gets at most a third of the remaining
// budget, so that one cannot starve the rest of the schema.
func (c *schemaCompiler) pattern(source string) *automaton {
	a, known := c.patterns[source]
	if !known {
		share := c.budget / 3
		left := share
		a = compilePattern(&left, source)
		c.patterns[source] = a
		c.budget -= share - max(left, 0)
	}
	return a
}

func (c *schemaCompiler) stringRule(t term) *stringRule {
	var text *automaton
	narrow := func(a *automaton) {
		if text == nil {
			text = a
		} else if both := intersect(&c.budget, text, a); both != nil {
			text = both
		}
	}
	for _, k := range t {
		if source, ok := k["pattern"].(string); ok && len(source) <= maxPatternBytes {
			narrow(c.pattern(source))
		}
		if name, _ := k["format"].(string); formats[name] != nil {
			narrow(formats[name]())
		}
	}
	least, most := t.count("minLength", "maxLength")
	if text == nil {
		if least == 0 && most == unlimited {
			return anyString()
		}
		text = anyString().text
	}
	if rule := newStringRule(&c.budget, text, least, most); rule != nil {
		return rule
	}
	return anyString()
}

func (c *schemaCompiler) arrayRule(t term) *arrayRule {
	prefixes := make([][]any, len(t))
	rests := make([]any, len(t))
	length := 0
	for i, k := range t {
		prefixes[i], rests[i] = c.list(k["prefixItems"]), k["items"]
		if _, isTuple := k["items"].([]any); isTuple { // as drafts before 2020 write it
			prefixes[i], rests[i] = c.list(k["items"]), k["additionalItems"]
		}
		length = max(length, len(prefixes[i]))
	}
	if !c.budget.spend(length * len(t)) {
		return anyArray()
	}
	r := &arrayRule{rest: c.nodeOf(rests)}
	r.min, r.max = t.count("minItems", "maxItems")
	for position := range length {
		schemas := slices.Clone(rests)
		for i, prefix := range prefixes {
			if position < len(prefix) {
				schemas[i] = prefix[position]
			}
		}
		r.prefix = append(r.prefix, c.nodeOf(schemas))
	}
	if length == 0 && r.rest == anything() && r.min == 0 && r.max == unlimited {
		return anyArray()
	}
	return r
}

func (c *schemaCompiler) objectRule(t term) *objectRule {
	required := map[string]bool{} // by name, of every property that is mentioned
	var others []any
	var invitesOthers bool
	for _, k := range t {
		properties, _ := k["properties"].(keywords)
		if !c.budget.spend(stateCost * len(properties)) {
			return anyObject()
		}
		for name := range properties {
			if _, known := required[name]; !known {
				required[name] = false
			}
		}
		for _, name := range c.list(k["required"]) {
			if name, ok := name.(string); ok {
				required[name] = true
			}
		}
		invitesOthers = invitesOthers || k["additionalProperties"] != nil || k["patternProperties"] != nil
		if k["patternProperties"] == nil {
			others = append(others, k["additionalProperties"])
		}
	}
	r := &objectRule{other: c.nodeOf(others), invitesOthers: invitesOthers}
	r.min, r.max = t.count("minProperties", "maxProperties")
	if len(required) == 0 && r.other == anything() && r.min == 0 && r.max == unlimited {
		return anyObject()
	}
	// A nameSet is copied for each name that is added, hence the quadratic term.
	if !c.budget.spend(len(required) * (stateCost + len(t) + len(required)/64)) {
		return anyObject()
	}
	r.names = slices.Sorted(maps.Keys(required))
	for i, name := range r.names {
		r.values = append(r.values, c.nodeOf(c.propertySchemas(t, name)))
		if required[name] {
			r.required = r.required.with(i)
		}
	}
	r.keys = newWordRule(&c.budget, r.names)
	if r.keys == nil {
		return anyObject()
	}
	if r.other != nothing {
		r.otherKeys = newStringRule(&c.budget, complement(&c.budget, r.keys.text), 0, unlimited)
		if r.otherKeys == nil {
			return anyObject()
		}
	}
	return r
}

// propertySchemas returns the schemas that the value of a property must fit.
func (c *schemaCompiler) propertySchemas(t term, name string) (schemas []any) {
	for _, k := range t {
		properties, _ := k["properties"].(keywords)
		schema, covered := properties[name]
		schemas = append(schemas, schema)
		patterns, _ := k["patternProperties"].(keywords)
		if !c.budget.spend(len(patterns) * (stateCost + len(name))) {
			continue
		}
		for _, source := range slices.Sorted(maps.Keys(patterns)) {
			if a := c.pattern(source); a == nil {
				covered = true
			} else if a.matches(name) {
				schemas = append(schemas, patterns[source])
				covered = true
			}
		}
		if !covered {
			schemas = append(schemas, k["additionalProperties"])
		}
	}
	return schemas
}
