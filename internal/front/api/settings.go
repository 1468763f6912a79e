package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"strata/internal/front/generate"
	"strata/internal/text/jsonsize"
)

// Fields are those of a request that every route shares, as listed in spellings.go. Reading one that is malformed
// gives the zero value and keeps the first such error, which Settings and Steer return.
type Fields struct {
	values map[string]value
	err    error
}

// value is a field that the request gives.
type value struct {
	name string // in full, for errors
	raw  json.RawMessage
}

// maxNameBytes holds any name of the tables, even with each letter escaped.
const maxNameBytes = 256

// readFields picks the shared fields out of a valid body, and out of the object in which ollama's clients put them.
func readFields(body []byte) *Fields {
	f := &Fields{values: pickFields("", body)}
	if options := f.values["options"]; Kind(options.raw) == JSONObject {
		outer := f.values
		f.values = pickFields("options.", options.raw)
		maps.Copy(f.values, outer)
	}
	return f
}

// pickFields passes over the other fields without decoding them, since they may be nearly all of a large body.
// As encoding/json does, it takes a name in any case, and the last of two alike.
func pickFields(prefix string, object []byte) map[string]value {
	values := map[string]value{}
	for member := range jsonsize.Members(object) {
		if len(member.Key) > maxNameBytes {
			continue
		}
		name, _ := strconv.Unquote(`"` + string(member.Key) + `"`) // an escape that Go lacks is in no name
		name = strings.ToLower(name)
		if !fieldNames[name] {
			continue
		}
		_, raw, _ := bytes.Cut(member.Text, []byte(":"))
		raw = bytes.TrimSpace(raw)
		delete(values, name)
		if !isAbsent(raw) {
			values[name] = value{prefix + name, bytes.Clone(raw)} // so that the body can be freed
		}
	}
	return values
}

// all returns a setting under each of its names that the request gives.
func (f *Fields) all(setting string) (found []value) {
	for _, name := range slices.Concat([]string{setting}, spellings[setting]) {
		if v, given := f.values[name]; given {
			found = append(found, v)
		}
	}
	return found
}

// first returns a setting, or the zero value if the request does not give it.
func (f *Fields) first(setting string) value { return append(f.all(setting), value{})[0] }

func (f *Fields) fail(err error) { f.err = cmp.Or(f.err, err) }

// decode returns nil for the zero value.
func decode[T any](f *Fields, v value) *T {
	if v.raw == nil {
		return nil
	}
	decoded := new(T)
	f.fail(Unmarshal(v.name, v.raw, decoded))
	return decoded
}

// is reports whether the request sets a switch in that way, under any of its names.
func (f *Fields) is(setting string, want bool) bool {
	return slices.ContainsFunc(f.all(setting), func(v value) bool { return *decode[bool](f, v) == want })
}

// integer returns a number that may not be below least, or nil if it is not given.
func (f *Fields) integer(v value, least int) *int {
	n := (*int)(decode[Int](f, v))
	if n != nil && *n < least {
		f.fail(Invalid(v.name, "must be at least %d, not %d", least, *n))
		return nil
	}
	return n
}

// orOff returns a limit, or 0 if it is -1 or not given.
func (f *Fields) orOff(setting string) int {
	return max(*cmp.Or(f.integer(f.first(setting), -1), new(0)), 0)
}

// Route is what differs between routes in the shared fields.
type Route struct {
	Limit        string // its own name for the token limit, which outranks the others
	LeastLimit   int    // under that name
	DefaultLimit *int
	// CountsLogprobs says that its own logprobs is the number of alternatives, so that 0 does not mean off.
	CountsLogprobs bool
}

// Settings checks and translates the fields that say how the answer is generated.
func (f *Fields) Settings(r Route) (generate.Options, error) {
	o := generate.Options{
		Sampling:         f.sampling(),
		MaxTokens:        f.limit(r),
		Stop:             f.stopStrings(),
		IgnoreEOS:        f.is("ignore_eos", true),
		BanEOS:           f.is("ban_eos_token", true),
		KeepStop:         f.is("include_stop_str_in_output", true) || f.is("trim_stop", false),
		ShowControl:      f.is("skip_special_tokens", false) || f.is("render_special", true),
		HideReasoning:    f.is("include_reasoning", false),
		NoBOS:            f.is("add_special_tokens", false),
		TruncatePrompt:   f.orOff("truncate_prompt_tokens"),
		RepetitionWindow: f.orOff("repeat_last_n"),
		Lines: generate.LineLimits{
			Indent: f.orOff("n_indent"),
			Time:   time.Duration(min(f.orOff("t_max_predict_ms"), math.MaxInt32)) * time.Millisecond,
		},
	}
	if window := decode[Int](f, f.first("repeat_last_n")); window != nil && *window == 0 {
		o.RepetitionPenalty = new(float32(1))
	}
	ids := f.first("stop_token_ids")
	var err error
	o.StopTokens, err = ReadTokens(ids.name, ids.raw)
	f.fail(err)
	o.LogitBias = append(f.biases(), f.bans()...)
	f.readOutput(&o)
	f.fail(f.refuse())
	return o, f.err
}

func (f *Fields) sampling() generate.Sampling {
	number := func(setting string) *float32 { return decode[float32](f, f.first(setting)) }
	s := generate.Sampling{
		Temperature:       number("temperature"),
		TopK:              (*int)(decode[Int](f, f.first("top_k"))),
		TopP:              number("top_p"),
		MinP:              number("min_p"),
		PresencePenalty:   number("presence_penalty"),
		FrequencyPenalty:  number("frequency_penalty"),
		RepetitionPenalty: number("repetition_penalty"),
	}
	seed := f.first("seed")
	if unsigned, err := strconv.ParseUint(string(seed.raw), 10, 64); err == nil {
		s.Seed = new(int64(unsigned))
	} else if seed.raw != nil {
		s.Seed = new(int64(*decode[Int](f, seed)))
	}
	// Under the other servers' names, a penalty of 0 is off.
	if _, ours := f.values["repetition_penalty"]; !ours && s.RepetitionPenalty != nil && *s.RepetitionPenalty == 0 {
		*s.RepetitionPenalty = 1
	}
	return s
}

// limit returns nil for no limit. That is -1 to every server, -2 to ollama, and 0 under ollama's and koboldcpp's names.
func (f *Fields) limit(r Route) *int {
	v, ours := f.values[r.Limit]
	if !ours {
		v = f.first("max_completion_tokens")
	}
	n := decode[Int](f, v)
	zeroIsNone := slices.Contains([]string{"num_predict", "options.num_predict", "max_length"}, v.name)
	switch {
	case n == nil:
		return r.DefaultLimit
	case *n == -1 || *n == -2 || *n == 0 && zeroIsNone:
		return nil
	case v.name == "n_predict":
		return f.integer(v, 0)
	}
	return f.integer(v, r.LeastLimit)
}

// stopStrings joins the lists under every name. Front ends send the same list under several.
func (f *Fields) stopStrings() (all []string) {
	for _, v := range f.all("stop") {
		if Kind(v.raw) == JSONString {
			v.raw = slices.Concat([]byte("["), v.raw, []byte("]"))
		}
		if !isEmpty(v.raw) {
			all = append(all, *decode[[]string](f, v)...)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// MaxAnswers bounds n, and n times the number of prompts.
const MaxAnswers = 512

// Answers returns how many answers the request wants to each prompt.
func (f *Fields) Answers() (int, error) {
	v := f.first("n")
	n := *cmp.Or(decode[Int](f, v), new(Int(1)))
	if n < 1 || n > MaxAnswers {
		f.fail(Invalid(v.name, "must be from 1 to %d, not %d", MaxAnswers, n))
	}
	return int(n), f.err
}

// Logprobs returns how many alternatives to list with each token, or nil if no log-probabilities are wanted. Chat
// Completions has a switch and top_logprobs, and Completions a number; clients use either form for both.
func (f *Fields) Logprobs(r Route, top Int) (*int, error) {
	v := f.first("logprobs")
	switch string(v.raw) {
	case "", "false":
		return nil, f.err
	case "true":
		v.name = "top_logprobs"
	default:
		n := *decode[Int](f, v)
		if n == 0 && (!r.CountsLogprobs || v.name != "logprobs") {
			return nil, f.err
		}
		top = n
	}
	if top < 0 || top > generate.MaxTopLogprobs {
		f.fail(Invalid(v.name, "must be from 0 to %d, not %d", generate.MaxTopLogprobs, top))
	}
	return new(int(top)), f.err
}
