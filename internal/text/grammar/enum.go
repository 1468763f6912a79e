package grammar

import (
	"encoding/json"
	"math/big"
	"slices"
	"strconv"
	"unicode/utf8"
)

// valuesOf returns the values that one schema lists.
func (c *schemaCompiler) valuesOf(k keywords) []any {
	if constant, ok := k["const"]; ok {
		return []any{constant}
	}
	return c.list(k["enum"])
}

// listedValues returns the values that every list in a term has, and whether there is a list.
func (c *schemaCompiler) listedValues(t term) (values []any, listed bool) {
	for _, k := range t {
		own := c.valuesOf(k)
		if len(own) == 0 || !c.budget.spend(stateCost*len(own)) {
			continue
		}
		if !listed {
			values = slices.Clone(own)
			listed = true
			continue
		}
		spellings := map[string]bool{}
		for _, value := range own {
			spellings[c.spelling(value)] = true
		}
		common := slices.DeleteFunc(slices.Clone(values), func(v any) bool { return !spellings[c.spelling(v)] })
		if c.budget >= 0 {
			values = common
		}
	}
	return values, listed
}

// spelling returns a text that is the same for equal values. It is not reliable once the budget has run out.
func (c *schemaCompiler) spelling(value any) string {
	if number := c.rational(value); number != nil {
		return number.RatString()
	}
	if c.budget < 0 {
		return ""
	}
	text, _ := json.Marshal(value) // it was decoded from JSON
	c.budget.spend(stateCost + 4*len(text))
	return string(text)
}

// addValues adds those of a list of values that the rest of their term allows.
func (c *schemaCompiler) addValues(n *node, t term, allowed types, values []any) {
	var words []string
	var numbers []json.Number
	var arrays, objects []keywords
	for _, value := range values {
		if typeOfValue(value)&allowed == 0 {
			continue
		}
		switch value := value.(type) {
		case nil:
			n.literals = appendNew(n.literals, nullLiteral())
		case bool:
			literal := falseLiteral()
			if value {
				literal = trueLiteral()
			}
			n.literals = appendNew(n.literals, literal)
		case json.Number:
			numbers = append(numbers, value)
		case string:
			words = append(words, value)
		case []any:
			arrays = append(arrays, c.exactArray(value))
		case keywords:
			objects = append(objects, c.exactObject(value))
		}
	}
	for _, exact := range fewOrAny(arrays) {
		n.arrays = appendNew(n.arrays, c.arrayRule(append(slices.Clip(t), exact)))
	}
	for _, exact := range fewOrAny(objects) {
		n.objects = appendNew(n.objects, c.objectRule(append(slices.Clip(t), exact)))
	}
	if len(words) > 0 {
		c.addWords(n, c.stringRule(t), words)
	}
	if len(numbers) > 0 {
		c.addListedNumbers(n, c.numberRange(t, allowed), numbers)
	}
}

// fewOrAny replaces too many alternatives with the schema that admits anything.
func fewOrAny(alternatives []keywords) []keywords {
	if len(alternatives) > maxBranches {
		return []keywords{nil}
	}
	return alternatives
}

func (c *schemaCompiler) addWords(n *node, within *stringRule, words []string) {
	words = slices.DeleteFunc(words, func(word string) bool {
		if !c.budget.spend(len(word)) {
			return false
		}
		length := int32(utf8.RuneCountInString(word))
		return length < within.min || length > within.max || !within.text.matches(word)
	})
	slices.Sort(words)
	if rule := newWordRule(&c.budget, slices.Compact(words)); rule == nil {
		n.strings = appendNew(n.strings, anyString())
	} else if rule.possible() {
		rule.words = nil // only a list of names needs to know which word was written
		n.strings = append(n.strings, rule)
	}
}

// addListedNumbers admits each number as the schema spells it, which the model has read, and in plain decimals.
func (c *schemaCompiler) addListedNumbers(n *node, within numberRange, numbers []json.Number) {
	var spellings []string
	for _, text := range numbers {
		value := c.rational(text)
		if value == nil {
			spellings = append(spellings, string(text))
		} else if within.admits(value) {
			spellings = append(spellings, spellingsOf(value, string(text), within.integer)...)
		}
	}
	slices.Sort(spellings)
	if a, _ := trieOf(&c.budget, slices.Compact(spellings)); a == nil {
		c.addNumbers(n, within)
	} else if !a.empty() {
		n.numbers = append(n.numbers, a)
	}
}

func spellingsOf(value *big.Rat, given string, integer bool) []string {
	places, _ := value.FloatPrec()
	if integer {
		return []string{value.FloatString(0)}
	}
	return []string{given, value.FloatString(places)}
}

// exactArray returns a schema that only this array fits.
func (c *schemaCompiler) exactArray(elements []any) keywords {
	if !c.budget.spend(stateCost * (len(elements) + 1)) {
		return nil
	}
	prefix := make([]any, len(elements))
	for i, element := range elements {
		prefix[i] = keywords{"const": element}
	}
	return keywords{"prefixItems": prefix, "items": false, "minItems": json.Number(strconv.Itoa(len(elements)))}
}

// exactObject returns a schema that only this object fits.
func (c *schemaCompiler) exactObject(members keywords) keywords {
	if !c.budget.spend(stateCost * (len(members) + 1)) {
		return nil
	}
	properties := keywords{}
	required := []any{}
	for name, value := range members {
		properties[name] = keywords{"const": value}
		required = append(required, name)
	}
	return keywords{"properties": properties, "required": required, "additionalProperties": false}
}
