package grammar_test

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"strata/internal/text/grammar"
)

// Each text ends with the answer; see rig.expect.
func TestKeywords(t *testing.T) {
	for schema, texts := range map[string][]string{
		`true`: {
			`[1.5E+10,-0,"\ud83d\ude00\u001f",{"":null}]`, `[ ¦ `, "[\n¦\n", `"\ud83d¦"`, `"\ud¦c`, "\"¦\n",
			`0¦1`, `1.¦`, `[1,¦]`, strings.Repeat("1", 24) + "¦1",
		},
		`{"type":"integer"}`: {`-12`, `1¦.0`, `1¦e2`},
		`{"type":"number","exclusiveMinimum":0,"maximum":1}`: {
			`1e-05`, `2.5e-1`, `1.000`, `0.0¦`, `1.00¦1`, `2e¦0`, `¦-`,
		},
		`{"minimum":-100,"maximum":-1}`:                                       {`-9.9e1`, `-100`, `-1e¦2`, `-¦0`},
		`{"type":"integer","minimum":5,"exclusiveMinimum":true}`:              {`6`, `5¦`},
		`{"type":"integer","minimum":15,"maximum":19}`:                        {`15`, `¦2`, `1¦4`},
		`{"type":"string","nullable":true}`:                                   {`null`, `"a"`, `¦1`},
		`{"enum":[1.0,2e1]}`:                                                  {`1`, `1.0`, `20`, `2¦`},
		`{"enum":["a","bb",1],"allOf":[{"enum":["bb","a"]},{"minLength":2}]}`: {`"bb"`, `"¦a`, `¦1`},

		`{"required":["path"]}`:                             {`{"path":1,"pat":2}`, `{"pat¦"`},
		`{"required":["path"],"additionalProperties":true}`: {`{"pat":2,"path":1}`, `{"pat":2¦}`},
		`{"items":[{"const":1}],"additionalItems":false}`:   {`[1]`, `[1¦,`},
		`{"properties":{"a":false,"b":{"$ref":"#"}}}`:       {`{"b":{"aa":1}}`, `{"b":{"a¦"`, `{"b":1,"b¦"`},

		`{"required":["ab"],"patternProperties":{"^a":{"type":"null"}}}`:            {`{"ab":null}`, `{"ab":¦1`},
		`{"$ref":"#/definitions/a~1b%20c/0","definitions":{"a/b c":[{"const":1}]}}`: {`1`, `¦2`},
		`{"pattern":"^[\\u00e0-\\u00ff]$"}`:                                         {`"é"`, `"\u00E9"`, `"\u00¦d`},

		// What cannot be enforced admits more, and leaves the rest in force.
		`{"type":"string","pattern":"^(?!a)","format":"email","not":{"const":"a"}}`: {`"a"`, `¦1`},
		`{"type":"array","uniqueItems":true,"items":{"$ref":"other.json"}}`:         {`[1,1]`, `¦1`},
		`{"type":"any","required":true,"minLength":"2","enum":[],"anyOf":{}}`:       {`"a"`},
		`{"type":"integer","minimum":2,"maximum":1}`:                                {`"anything"`},
		`{"type":"object","required":["a"],"properties":{"a":{"$ref":"#"}}}`:        {`{}`},
		`{"type":"null","$ref":"#"}`:                                                {`null`, `¦1`},
	} {
		t.Run(schema, func(t *testing.T) {
			for _, text := range texts {
				xmlRig().expect(t, grammar.Spec{Output: []byte(schema)}, text+endOfTurn)
			}
		})
	}
}

func joined(count int, format func(i int) string) string {
	parts := make([]string, count)
	for i := range parts {
		parts[i] = format(i)
	}
	return strings.Join(parts, ",")
}

// hostileSchemas are within the limits of Check, and would each take hours or gigabytes if compiled to the letter.
func hostileSchemas() map[string]string {
	chain := func(count int, link string) string {
		return `{"$ref":"#/$defs/0","$defs":{` + joined(count, func(i int) string {
			next := fmt.Sprintf(`{"$ref":"#/$defs/%d"}`, (i+1)%count)
			return fmt.Sprintf(`"%d":%s`, i, strings.ReplaceAll(link, "NEXT", next))
		}) + `}}`
	}
	properties := func(count int, schema string) string {
		return `{"additionalProperties":false,"properties":{` + joined(count, func(i int) string {
			return fmt.Sprintf(`"p%d":%s`, i, strings.ReplaceAll(schema, "#", fmt.Sprint(i+1)))
		}) + `}}`
	}
	return map[string]string{
		"doubling allOf": chain(60, `{"allOf":[NEXT,NEXT]}`),
		"doubling anyOf": chain(60, `{"anyOf":[NEXT,NEXT]}`),
		"ambiguous": chain(50,
			`{"anyOf":[{"required":["a"],"properties":{"a":NEXT}},{"additionalProperties":NEXT},{"items":NEXT}]}`),
		"long chain": chain(9000, `{"type":"object","required":["a"],"properties":{"a":NEXT}}`),
		"product": `{"allOf":[` + joined(200, func(i int) string {
			return fmt.Sprintf(`{"anyOf":[{"required":["a%d"]},{"required":["b%d"]}]}`, i, i)
		}) + `]}`,
		"overlapping strings": `{"required":["a"],"properties":{"a":{"anyOf":[` + joined(250, func(i int) string {
			return fmt.Sprintf(`{"type":"string","pattern":"^[^%c]*$","maxLength":%d}`, 'a'+i%26, i+5)
		}) + `]}}}`,
		"overlapping keys": `{"anyOf":[` + joined(250, func(i int) string {
			return fmt.Sprintf(`{"properties":{"%c%c":{"const":%d}}}`, 'a'+i%26, 'a'+i/26, i)
		}) + `]}`,
		"patterns":   properties(3000, `{"pattern":"(a|b)*a(a|b){30}#"}`),
		"classes":    properties(400, `{"pattern":"(?i)`+strings.Repeat(`[\\pL\\pN]`, 200)+`#"}`),
		"folding":    properties(400, `{"pattern":"(?i)`+strings.Repeat(`[B-\\x{1e900}]`, 140)+`#"}`),
		"repeats":    properties(3000, `{"pattern":"^(\\pL{30}){30}#$"}`),
		"lengths":    properties(9000, `{"minLength":#0000,"format":"date"}`),
		"numbers":    properties(9000, `{"minimum":-#e-300,"maximum":#e300,"exclusiveMaximum":1e999999999}`),
		"multiples":  properties(9000, `{"multipleOf":997,"maximum":#00000000000}`),
		"properties": properties(60000, `{}`),
		"enum": properties(1, `{"enum":[`+
			joined(60000, func(i int) string { return fmt.Sprintf(`"%x"`, i*2654435761) })+`]}`),
		"objects": `{"enum":[` + joined(50000, func(i int) string { return fmt.Sprintf(`{"a":[%d]}`, i) }) + `]}`,
	}
}

// What is allocated stands in for the time taken.
func TestHostileSchemasAreBounded(t *testing.T) {
	skipIfShort(t)
	for name, schema := range hostileSchemas() {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		r := xmlRig()
		r.babble(t, rand.New(rand.NewPCG(1, 1)), r.start(t, forced([]byte(schema))), 50)
		runtime.ReadMemStats(&after)
		if megabytes := (after.TotalAlloc - before.TotalAlloc) >> 20; megabytes > 150 {
			t.Errorf("%s: %d MB allocated", name, megabytes)
		}
	}
}

func FuzzSchema(f *testing.F) {
	for seed := range uint64(12) {
		f.Add(marshal(generateArguments(seed).schema), seed)
	}
	f.Add([]byte(`{"properties":{"a>":{"type":"null"},"":{}},"required":["a>"],"patternProperties":{"\\b":false}}`),
		uint64(0))
	f.Fuzz(func(t *testing.T, schema []byte, seed uint64) {
		r, spec := rigs()[seed%3], forced(schema)
		if spec.Check() != nil {
			return
		}
		rng := rand.New(rand.NewPCG(seed, 6))
		r.babble(t, rng, r.start(t, grammar.Spec{Output: schema}), 50)
		answer, ended := r.babble(t, rng, r.start(t, spec), 200)
		if ended {
			// The prompt's template may be stricter about the schema than the grammar is, so it is not shown it.
			tool := grammar.Tool{Name: "edit", Schema: []byte(grammar.AnyObject)}
			parsed := parse(promptFor(t, r.model, forced(tool.Schema)), answer)
			checkCall(t, tool, r.model.Tokenizer.Decode(answer), parsed)
		}
	})
}

// Whatever text gets through, every call that the parser finds in it fits its tool.
func FuzzAnswer(f *testing.F) {
	tools := []grammar.Tool{
		twoTools[0], shell[0],
		{Name: "read_all", Schema: []byte(`{"additionalProperties":{"type":["string","integer"],"maximum":9}}`)},
	}
	f.Add("So\n"+readCall+allCall, uint64(0))
	f.Add("<tool_call>\n<function=read_all>\n<parameter=k>\n1 </parameter> "+callTail, uint64(0))
	f.Add(`<tool_call>{"name": "read_all", "arguments": {"\u00e9": 1}}</tool_call>`, uint64(1))
	f.Add(`{"name": "read", "parameters": {"path": "é"}}`, uint64(2))
	for seed, text := range markdownSoup {
		f.Add(rigs()[seed%3].spell(text+"CALL"+text+"\n</think>"), uint64(seed))
	}
	f.Fuzz(func(t *testing.T, text string, seed uint64) {
		spec := grammar.Spec{Tools: tools}
		if seed%4 == 3 {
			spec.Reasoning.Start = grammar.ReasoningOpen
		}
		rigs()[seed%3].checkAgreement(t, rand.New(rand.NewPCG(seed, 7)), spec, text)
	})
}

func TestCheck(t *testing.T) {
	large := []byte(`"` + strings.Repeat("a", grammar.MaxSchemaBytes-2) + `"`)
	many := make([]grammar.Tool, 17)
	for i := range many {
		many[i].Schema = large
	}
	for want, spec := range map[string]grammar.Spec{
		`tool "edit" is not valid JSON`:      forced([]byte("{")),
		"output schema has 1048577 bytes":    {Output: append([]byte(" "), large...)},
		"deeper than the limit of 128":       {Output: []byte(strings.Repeat("[", 129) + strings.Repeat("]", 129))},
		"add up to more than":                {Tools: many},
		"2049 tools":                         {Tools: make([]grammar.Tool, 2049)},
		"has no tools":                       {Choice: grammar.ChoiceRequired},
		`"write", which is not among`:        {Tools: twoTools, Choice: grammar.ChoiceNamed, Name: "write"},
		"budget is -1":                       {Reasoning: grammar.Reasoning{Budget: -1}},
		"longer than the limit of 256 bytes": {Tools: []grammar.Tool{{Name: strings.Repeat("a", 257)}}},
	} {
		if _, err := xmlRig().compiler.Start(&spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	quoted := grammar.Spec{Output: []byte(`{"const":"\"` + strings.Repeat("[", 200) + `"}`)}
	if err := quoted.Check(); err != nil {
		t.Errorf("brackets in a string count as nesting: %v", err)
	}
}

func TestSpecCrossesAPipe(t *testing.T) {
	sent := grammar.Spec{
		Tools: twoTools, Output: []byte(grammar.AnyObject), Reasoning: grammar.Reasoning{Budget: 1}, Stop: []int32{1},
	}
	var pipe bytes.Buffer
	var received grammar.Spec
	if err := gob.NewEncoder(&pipe).Encode(sent); err != nil {
		t.Fatal(err)
	}
	if err := gob.NewDecoder(&pipe).Decode(&received); err != nil || !reflect.DeepEqual(sent, received) {
		t.Errorf("received %+v, %v", received, err)
	}
}
