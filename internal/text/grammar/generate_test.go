package grammar_test

import (
	"maps"
	"math/rand/v2"
	"slices"
)

type object = map[string]any

func pick[T any](rng *rand.Rand, options ...T) T { return options[rng.IntN(len(options))] }

var undeclaredKeys = []string{"pat", "path_22", "z z"}

// shuffledKeys puts the declared keys in any order, and the others after them.
func shuffledKeys(rng *rand.Rand, o object) []string {
	keys := slices.Sorted(maps.Keys(o))
	rng.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	slices.SortStableFunc(keys, func(a, b string) int {
		return slices.Index(undeclaredKeys, a) - slices.Index(undeclaredKeys, b)
	})
	return keys
}

// shape is a generated schema, and a source of values that mostly fit it and otherwise nearly do.
// Only the validator says which.
type shape struct {
	schema object
	sample func() any
}

// generator makes schemas of the keywords that are enforced. Each can be met.
type generator struct {
	rng         *rand.Rand
	definitions object
}

// generateArguments returns the schema of a tool.
func generateArguments(seed uint64) shape {
	g := &generator{rng: rand.New(rand.NewPCG(seed, 1)), definitions: object{}}
	s := g.object(3)
	switch g.rng.IntN(10) {
	case 0:
		s = g.either("anyOf", s, g.object(2))
	case 1:
		s = g.reference(s)
	}
	s.schema["$defs"] = g.definitions
	s.schema["$schema"] = "https://json-schema.org/draft/2020-12/schema"
	return s
}

func (g *generator) oneOf(values ...any) func() any {
	return func() any { return pick(g.rng, values...) }
}

func (g *generator) maybe(schema object, keyword string, value any) {
	if g.rng.IntN(2) == 0 {
		schema[keyword] = value
	}
}

func (g *generator) any(depth int) shape {
	kinds := 6
	if depth > 0 {
		kinds = 14
	}
	switch g.rng.IntN(kinds) {
	case 0, 1:
		return g.text()
	case 2:
		return g.number()
	case 3:
		return g.listed()
	case 4:
		return g.patterned()
	case 5:
		return pick(g.rng,
			shape{object{"type": "boolean", "default": false}, g.oneOf(true, false)},
			shape{object{"description": "anything"}, g.oneOf("word", 1.5, nil, []any{object{"k": true}})},
			shape{object{"type": []any{"string", "null"}, "maxLength": 5}, g.oneOf(nil, "nul", "nulls", "too long")},
			shape{object{"type": []any{"string", "integer"}, "minimum": 10}, g.oneOf(10, 25, "a1", "10 a", "")},
			shape{object{"allOf": []any{object{"type": []any{"string", "number"}}, object{"type": "string"}}},
				g.oneOf("a", "1a")})
	case 6, 7:
		return g.object(depth - 1)
	case 8, 9:
		return g.array(depth - 1)
	case 10:
		return g.either("anyOf", g.any(depth-1), g.any(depth-1))
	case 11:
		return g.either("oneOf", g.number(), g.array(depth-1))
	case 12:
		return g.reference(g.any(depth - 1))
	}
	return g.tree()
}

func (g *generator) text() shape {
	schema := object{"type": "string"}
	g.maybe(schema, "minLength", g.rng.IntN(4))
	g.maybe(schema, "maxLength", pick(g.rng, 3, 8, 35, 100))
	return shape{schema, g.oneOf("", "a", "é日😀", "abcd", "\tif a < b {\n\t\treturn \"\\n\"\n\t}\n",
		"\n\n", "a/b </parameter> c",
		"<think></tool_call>", "========================================", "ababababababababababababababababababab")}
}

func (g *generator) patterned() shape {
	s := pick(g.rng,
		shape{object{"pattern": `^[a-z][a-z0-9_-]*$`, "maxLength": 6, "minLength": 2},
			g.oneOf("ab", "a-0_zz", "a", "abcdefg", "A1")},
		shape{object{"pattern": `^(ab)+$`, "minLength": 3, "maxLength": 7}, g.oneOf("abab", "ababab", "ab", "aba")},
		shape{object{"pattern": `^\d{2,3}(\.\d)?x$`}, g.oneOf("10x", "250.5x", "1x")},
		shape{object{"pattern": `(?i)^(é|日本|😀|"\\)k$`}, g.oneOf("ék", "ÉK", "日本k", "😀k", `"\k`, "日k")},
		shape{object{"pattern": `a`, "maxLength": 4}, g.oneOf("xxxa", "a", "xxx")},
		shape{object{"pattern": `^[^\n]{1,25}$`}, g.oneOf("one line", "ababababababababababababab", "two\nlines")},
		shape{object{"format": "date"}, g.oneOf("2024-02-29", "1999-12-31", "1900-02-29", "2025-04-31")},
		shape{object{"format": "date-time"},
			g.oneOf("2000-02-29T23:59:59.25Z", "2026-01-01T00:00:00-08:00", "2026-01-01T24:00:00Z")},
		shape{object{"format": "uuid"}, g.oneOf("123e4567-e89b-12d3-A456-426614174000", "123e4567")},
		shape{object{"format": "ipv4"}, g.oneOf("192.0.2.255", "192.0.2.256")})
	s.schema["type"] = "string"
	return s
}

func (g *generator) number() shape {
	schema := object{"type": pick(g.rng, "integer", "number")}
	lo := pick(g.rng, -1000, -10.25, -1, 0, 0.05, 1, 99)
	hi := lo + pick(g.rng, 8, 10.5, 1000, 9007199254740991)
	g.maybe(schema, pick(g.rng, "minimum", "exclusiveMinimum"), lo)
	g.maybe(schema, pick(g.rng, "maximum", "exclusiveMaximum"), hi)
	if g.rng.IntN(6) == 0 {
		schema["multipleOf"] = pick(g.rng, 2, 3, 5)
	}
	return shape{schema, g.oneOf(
		lo, hi, lo+1, hi-1, int(lo)+2, int(lo)+3, int(lo)+6, int(lo)-1, hi+1, lo+0.125, lo-0.125, 0)}
}

func (g *generator) listed() shape {
	all := []any{
		"a", "ab", "abc", "", "é", "say \"hi\"\n", "25", 1, 10, -2.5, true,
		nil, []any{1, "a"}, object{"a": 1, "b": []any{}},
	}
	values := []any{pick(g.rng, all[:4]...)}
	for _, value := range all[4:] {
		if g.rng.IntN(4) == 0 && (value != "25" || g.rng.IntN(2) == 0) {
			values = append(values, value)
		}
	}
	sample := g.oneOf(append(slices.Concat(values, values, values), "abd")...)
	if len(values) == 1 {
		return shape{object{"const": values[0]}, sample}
	}
	return shape{object{"enum": values}, sample}
}

func (g *generator) array(depth int) shape {
	first, rest := g.any(depth), g.any(depth)
	schema := object{"type": "array", "items": rest.schema}
	g.maybe(schema, "minItems", g.rng.IntN(3))
	g.maybe(schema, "maxItems", 2+g.rng.IntN(2))
	if g.rng.IntN(3) == 0 {
		schema["prefixItems"] = []any{first.schema}
	} else {
		first = rest
	}
	return shape{schema, func() any {
		elements := []any{first.sample(), rest.sample(), rest.sample(), rest.sample()}
		return elements[:pick(g.rng, 0, 1, 2, 2, 2, 3, 4)]
	}}
}

func (g *generator) object(depth int) shape {
	names := []string{"a", "ab", "path", "path_2", "é日", "two words", "-n"}
	g.rng.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	names = names[:g.rng.IntN(5)]
	shapes, properties, required := map[string]shape{}, object{}, []string{}
	for _, name := range names {
		shapes[name] = g.any(depth)
		properties[name] = shapes[name].schema
		if g.rng.IntN(2) == 0 {
			required = append(required, name)
		}
	}
	schema := object{"type": "object", "properties": properties, "required": required}
	other := g.number()
	switch g.rng.IntN(8) {
	case 0:
		schema["additionalProperties"] = other.schema
	case 1:
		schema["maxProperties"] = len(required) + 1
	case 2: // the same, in two parts
		first := object{"type": "object", "required": required}
		schema = object{"allOf": []any{first, object{"properties": properties}}}
	default:
		schema["additionalProperties"] = false
		if g.rng.IntN(4) == 0 {
			schema["minProperties"] = min(len(names), 2)
		}
	}
	return shape{schema, func() any {
		value := object{}
		for _, name := range names {
			if g.rng.IntN(2) == 0 || slices.Contains(required, name) && g.rng.IntN(20) > 0 {
				value[name] = shapes[name].sample()
			}
		}
		if g.rng.IntN(8) == 0 {
			value[pick(g.rng, undeclaredKeys...)] = other.sample()
		}
		return value
	}}
}

func (g *generator) either(keyword string, a, b shape) shape {
	return shape{object{keyword: []any{a.schema, b.schema}}, func() any { return pick(g.rng, a, b).sample() }}
}

func (g *generator) reference(s shape) shape {
	name := string(rune('A' + len(g.definitions)))
	g.definitions[name] = s.schema
	return shape{object{"$ref": "#/$defs/" + name}, s.sample}
}

// tree is a schema that refers to itself.
func (g *generator) tree() shape {
	leaf, schema := g.any(0), object{"type": "object", "required": []any{"a"}, "additionalProperties": false}
	var sample func() any
	sample = func() any {
		if g.rng.IntN(2) == 0 {
			return object{"a": leaf.sample(), "more": []any{sample()}}
		}
		return object{"a": leaf.sample()}
	}
	s := g.reference(shape{schema, sample})
	schema["properties"] = object{"a": leaf.schema, "more": object{"type": "array", "items": maps.Clone(s.schema)}}
	return s
}
