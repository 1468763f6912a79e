// Package infill serves llama.cpp's /infill, which editors' plug-ins call to fill in the text at the cursor.
package infill

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"

	"strata/internal/front/api"
	"strata/internal/front/api/openai"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
)

// Register adds the protocol's route to a server.
func Register(s *api.Server) { s.Handle(http.MethodPost, "/infill", openai.Protocol{}, infill) }

var route = api.Route{Limit: "n_predict"}

type request struct {
	Prefix         *string           `json:"input_prefix"`
	Suffix         string            `json:"input_suffix"`
	Begun          string            `json:"prompt"`
	Files          []json.RawMessage `json:"input_extra"`
	Stream         bool              `json:"stream"`
	ResponseFields []string          `json:"response_fields"`
}

type file struct {
	Name string `json:"filename"`
	Text string `json:"text"`
}

func infill(x *api.Exchange) error {
	var r request
	if err := x.Decode(&r); err != nil {
		return err
	}
	gap, gapErr := r.gap()
	settings, settingsErr := readSettings(x.Fields)
	if err := cmp.Or(gapErr, settingsErr); err != nil {
		return err
	}
	m, err := x.Model()
	if err != nil {
		return err
	}
	job, err := m.Infill("input_prefix", gap, settings)
	if err != nil {
		return err
	}
	return x.Answer(job, r.Stream, &reply{model: m.Name, fields: r.ResponseFields})
}

func (r *request) gap() (g chat.Gap, err error) {
	if r.Prefix == nil {
		return g, api.Invalid("input_prefix", "is required")
	}
	g = chat.Gap{Prefix: *r.Prefix, Suffix: r.Suffix, Begun: r.Begun}
	err = api.ReadEach("input_extra", r.Files, func(_ string, f file) error {
		g.Files = append(g.Files, chat.File(f))
		return nil
	})
	return g, err
}

func readSettings(f *api.Fields) (generate.Options, error) {
	const advice = "use /v1/completions with suffix"
	settings, settingsErr := f.Settings(route)
	answers, answersErr := f.Answers()
	top, logprobsErr := f.Logprobs(route, 0)
	switch err := cmp.Or(settingsErr, answersErr, logprobsErr); {
	case err != nil:
		return settings, err
	case answers > 1:
		return settings, api.Unsupported("n_cmpl", advice)
	case top != nil:
		return settings, api.Unsupported("n_probs", advice)
	}
	return settings, nil
}

var stopTypes = map[generate.Ending]string{
	generate.EndTurn: "eos", generate.EndStopString: "word", generate.EndLength: "limit",
}

// reply is an api.Composer.
type reply struct {
	model   string
	fields  []string // those of the response that the client wants; all, if it is empty
	text    strings.Builder
	outcome generate.Outcome
}

func (*reply) Begin() []api.Event { return nil }

func (r *reply) Add(e chat.Event) []api.Event {
	r.text.WriteString(e.Text)
	return []api.Event{{Data: api.Object{"content": e.Text, "stop": false}}}
}

func (*reply) KeepAlive(p *api.Progress) []api.Event {
	return []api.Event{{Data: api.Object{"content": "", "stop": false, "progress": p}}}
}

func (r *reply) End(o generate.Outcome) []api.Event {
	r.outcome = o
	return []api.Event{{Data: r.ending("")}}
}

func (*reply) Fail(e *api.Error) []api.Event {
	return []api.Event{{Data: openai.Protocol{}.ErrorBody(e)}}
}

func (r *reply) Whole() any { return r.ending(r.text.String()) }

func (r *reply) ending(content string) api.Object {
	o := r.outcome
	timings := api.Object{"cache_n": o.CachedTokens}
	addTimings(timings, "prompt", o.PromptTokens-o.CachedTokens, o.PromptSpeed())
	addTimings(timings, "predicted", o.GeneratedTokens, o.DecodeSpeed())
	return pick(r.fields, api.Object{
		"content": content, "model": r.model, "stop": true, "stop_type": stopTypes[o.Ending],
		"stopping_word": o.StopString, "truncated": false, "timings": timings,
		"tokens_evaluated": o.PromptTokens, "tokens_cached": o.CachedTokens, "tokens_predicted": o.GeneratedTokens,
	})
}

func addTimings(timings api.Object, stage string, tokens int, perSecond float64) {
	each := 0.0
	if perSecond > 0 {
		each = 1000 / perSecond
	}
	timings[stage+"_n"] = tokens
	timings[stage+"_ms"] = each * float64(tokens)
	timings[stage+"_per_token_ms"] = each
	timings[stage+"_per_second"] = perSecond
}

// pick returns the named fields. An inner one is named, and returned, as "outer/inner".
func pick(names []string, response api.Object) api.Object {
	if len(names) == 0 {
		return response
	}
	picked := api.Object{}
	for _, name := range names {
		value := response[name]
		if outer, inner, nested := strings.Cut(name, "/"); nested {
			object, _ := response[outer].(api.Object)
			value = object[inner]
		}
		if value != nil {
			picked[name] = value
		}
	}
	return picked
}
