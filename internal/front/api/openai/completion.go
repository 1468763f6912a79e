package openai

import (
	"slices"
	"strings"
	"unicode/utf8"

	"strata/internal/contract"
	"strata/internal/front/api"
	"strata/internal/front/generate"
	"strata/internal/text/tokenizer"
)

type textChoice struct {
	Index          int           `json:"index"`
	Text           string        `json:"text"`
	Logprobs       *textLogprobs `json:"logprobs"`
	FinishReason   *string       `json:"finish_reason"`
	TokenIDs       []int32       `json:"token_ids,omitzero"`
	PromptTokenIDs []int32       `json:"prompt_token_ids,omitempty"`
}

// textLogprobs are parallel lists. The first token of an echoed prompt has nulls, since nothing predicts it.
type textLogprobs struct {
	Tokens   []string             `json:"tokens"`
	Logprobs []*float32           `json:"token_logprobs"`
	Top      []map[string]float32 `json:"top_logprobs"`
	Offsets  []int                `json:"text_offset"` // in characters
}

func completions(x *api.Exchange) error {
	var request completionRequest
	if err := x.Decode(&request); err != nil {
		return err
	}
	m, err := x.Model()
	if err != nil {
		return err
	}
	prompts, jobs, err := request.jobs(x.Request.Context(), m, x.Fields)
	if err != nil {
		return err
	}
	request.Prompt = nil // the prompts have all that is needed of it

	response := newEnvelope[textChoice]("cmpl-", "text_completion", m)
	var out *chunks[textChoice]
	if request.Stream {
		out = newChunks(x, response, len(jobs), request.emptyChoice)
	}
	answers := make([]*textAnswer, len(jobs))
	used, err := x.Run(jobs, func(i int) api.Listener {
		answers[i] = &textAnswer{
			request: &request, tokenizer: m.Text.Tokenizer, out: out, choice: request.emptyChoice(i),
		}
		answers[i].begin(prompts[i/request.answers])
		return answers[i]
	})
	if err != nil {
		return err
	}
	if request.Stream {
		return out.finish(&request.Options, used)
	}
	for _, a := range answers {
		response.Choices = append(response.Choices, a.take())
	}
	response.Usage = newUsage(used)
	return x.Reply(response)
}

func (r *completionRequest) emptyChoice(index int) textChoice {
	choice := textChoice{Index: index, TokenIDs: r.tokenIDs()}
	if r.logprobs {
		choice.Logprobs = &textLogprobs{
			Tokens: []string{}, Logprobs: []*float32{}, Top: []map[string]float32{}, Offsets: []int{},
		}
	}
	return choice
}

// textAnswer gathers a choice. A stream takes what there is after each token; a whole response, at the end.
type textAnswer struct {
	request   *completionRequest
	tokenizer *tokenizer.Tokenizer
	out       *chunks[textChoice] // nil unless streaming

	choice textChoice
	text   strings.Builder

	promptOffset, answerOffset int // where the next token of each begins
}

func (a *textAnswer) begin(p prompt) {
	if a.request.ReturnTokenIDs {
		a.choice.PromptTokenIDs = p.tokens
	}
	if !a.request.Echo {
		return
	}
	a.text.WriteString(p.text)
	a.answerOffset = utf8.RuneCountInString(p.text)
	if a.choice.Logprobs != nil {
		a.addLogprobs(p.tokens[0], nil, nil, &a.promptOffset)
		if p.addedBOS {
			a.promptOffset = 0
		}
	}
}

func (a *textAnswer) Step(s generate.Step) error {
	for _, e := range s.Events {
		a.text.WriteString(e.Text)
	}
	if s.Token == nil {
		return nil
	}
	a.record(*s.Token)
	if a.out == nil || s.Token.InPrompt {
		return nil
	}
	return a.out.send(a.take())
}

func (a *textAnswer) End(o generate.Outcome) error {
	a.choice.FinishReason = finishReason(o.Ending)
	if a.out == nil {
		return nil
	}
	last := a.take()
	return a.out.end(last.Index, last)
}

func (a *textAnswer) take() textChoice {
	choice := a.choice
	choice.Text = a.text.String()
	a.choice = a.request.emptyChoice(choice.Index)
	a.text.Reset()
	return choice
}

func (a *textAnswer) record(t contract.Token) {
	offset := &a.promptOffset
	if !t.InPrompt {
		offset = &a.answerOffset
		if a.request.ReturnTokenIDs {
			a.choice.TokenIDs = append(a.choice.TokenIDs, t.ID)
		}
	}
	if a.choice.Logprobs == nil {
		return
	}
	// As at OpenAI, the token itself is listed even if it is not among the likeliest.
	top := make(map[string]float32, len(t.Top)+1)
	for _, other := range slices.Backward(t.Top) { // of two that are spelled alike, the likelier stays
		top[tokenText(a.tokenizer.Piece(other.Token))] = other.Logprob
	}
	top[tokenText(a.tokenizer.Piece(t.ID))] = t.Logprob
	a.addLogprobs(t.ID, &t.Logprob, top, offset)
}

func (a *textAnswer) addLogprobs(id int32, logprob *float32, top map[string]float32, offset *int) {
	piece, l := a.tokenizer.Piece(id), a.choice.Logprobs
	l.Tokens = append(l.Tokens, tokenText(piece))
	l.Logprobs = append(l.Logprobs, logprob)
	l.Top = append(l.Top, top)
	l.Offsets = append(l.Offsets, *offset)
	for _, c := range []byte(piece) {
		if utf8.RuneStart(c) {
			*offset++
		}
	}
}
