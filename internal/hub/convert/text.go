package convert

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"strata/internal/files/gguf"
	"strata/internal/files/safetensors"
	"strata/internal/files/storage"
)

const tokenizerKey = "tokenizer.ggml."

// tokenizerConfig is tokenizer_config.json, laid over the older files that hold parts of it.
type tokenizerConfig struct {
	BOS      tokenText       `json:"bos_token"`
	EOS      tokenText       `json:"eos_token"`
	Unknown  tokenText       `json:"unk_token"`
	Pad      tokenText       `json:"pad_token"`
	AddBOS   bool            `json:"add_bos_token"`
	Template json.RawMessage `json:"chat_template"`
	// Added may list tokens that tokenizer.json lacks.
	Added map[int]addedToken `json:"added_tokens_decoder"`
}

// generationConfig is generation_config.json.
type generationConfig struct {
	EOS               tokenIDs `json:"eos_token_id"`
	TopK              *int32   `json:"top_k"`
	Temperature       *float32 `json:"temperature"`
	TopP              *float32 `json:"top_p"`
	MinP              *float32 `json:"min_p"`
	RepetitionPenalty *float32 `json:"repetition_penalty"`
}

// tokenText is a token's text, given as a string or within an object.
type tokenText string

func (t *tokenText) UnmarshalJSON(data []byte) error {
	var object addedToken
	if json.Unmarshal(data, &object) == nil {
		*t = tokenText(object.Content)
		return nil
	}
	return json.Unmarshal(data, (*string)(t))
}

// tokenIDs is a list of ids, or one given bare.
type tokenIDs []int

func (t *tokenIDs) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case 'n':
		return nil
	case '[':
		return json.Unmarshal(data, (*[]int)(t))
	}
	*t = make(tokenIDs, 1)
	return json.Unmarshal(data, &(*t)[0])
}

// textMetadata returns the keys for the tokenizer, the chat template and the recommended sampling.
func textMetadata(fsys storage.FS, dir string, c *config) (gguf.Metadata, error) {
	var (
		file       tokenizerFile
		settings   tokenizerConfig
		generation generationConfig
	)
	path := filepath.Join(dir, "tokenizer.json")
	if err := safetensors.ReadJSON(fsys, path, &file); err != nil {
		return nil, err
	}
	for _, optional := range []struct {
		name string
		into any
	}{
		{"special_tokens_map.json", &settings},
		{"chat_template.json", &settings},
		{"tokenizer_config.json", &settings},
		{"generation_config.json", &generation},
	} {
		err := safetensors.ReadJSON(fsys, filepath.Join(dir, optional.name), optional.into)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	v, err := newVocabulary(&file, &settings, c.Vocab)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	v.setSpecialIDs(c, &settings, generation.EOS)
	if err := v.setAddedBoundaries(file.PostProcessor, settings.AddBOS); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	generation.setSampling(v.meta)
	return v.meta, setTemplates(fsys, v.meta, dir, settings.Template)
}

// setSpecialIDs names the special tokens. Where the tokenizer's config and the model's differ, the tokenizer's wins.
func (v *vocabulary) setSpecialIDs(c *config, settings *tokenizerConfig, moreEOS []int) {
	candidates := func(text tokenText, others ...[]int) (ids []int) {
		named := []int{slices.Index(v.tokens, string(text))}
		for _, id := range append(named, slices.Concat(others...)...) {
			if id >= 0 && id < len(v.tokens) && !slices.Contains(ids, id) {
				ids = append(ids, id)
			}
		}
		return ids
	}
	set := func(ids []int, roles ...string) {
		for i := range min(len(ids), len(roles)) {
			v.meta[tokenizerKey+roles[i]+"_token_id"] = uint32(ids[i])
		}
	}
	set(candidates(settings.BOS, c.BOS), "bos")
	set(candidates(settings.Unknown), "unknown")
	set(candidates(settings.Pad, c.Pad), "padding")
	if moreEOS == nil {
		moreEOS = c.EOS
	}
	endings := candidates(settings.EOS, moreEOS)
	roles := []string{"eos", "eot", "eom"}
	set(endings, roles...)
	if len(endings) > len(roles) {
		all := make([]int32, len(endings))
		for i, id := range endings {
			all[i] = int32(id)
		}
		v.meta[tokenizerKey+"eos_token_ids"] = all
	}
}

// setAddedBoundaries records which tokens the post-processor puts around a text. Without one, addBOS decides.
func (v *vocabulary) setAddedBoundaries(processor *step, addBOS bool) error {
	addBOS = addBOS && processor == nil
	addEOS := false
	for _, s := range processor.flatten() {
		if s.Type != "ByteLevel" && s.Type != "TemplateProcessing" {
			return fmt.Errorf("post-processor %.40q is not supported", s.Type)
		}
		for i, item := range s.Single {
			if item.Special == nil {
				continue
			}
			switch id := slices.Index(v.tokens, item.Special.Text); {
			case id >= 0 && i == 0:
				addBOS = true
				v.meta[tokenizerKey+"bos_token_id"] = uint32(id)
			case i == len(s.Single)-1 && v.meta[tokenizerKey+"eos_token_id"] == uint32(id):
				addEOS = true
			default:
				return fmt.Errorf("a post-processor that inserts %.40q is not supported", item.Special.Text)
			}
		}
	}
	v.meta[tokenizerKey+"add_bos_token"] = addBOS
	v.meta[tokenizerKey+"add_eos_token"] = addEOS
	return nil
}

func (g *generationConfig) setSampling(meta gguf.Metadata) {
	const prefix = "general.sampling."
	if g.TopK != nil {
		meta[prefix+"top_k"] = *g.TopK
	}
	floats := map[string]*float32{
		"temp": g.Temperature, "top_p": g.TopP, "min_p": g.MinP, "penalty_repeat": g.RepetitionPenalty,
	}
	for key, value := range floats {
		if value != nil {
			meta[prefix+key] = *value
		}
	}
}

// setTemplates stores chat_template.jinja or, failing that, tokenizer_config.json's template or list of named ones.
func setTemplates(fsys storage.FS, meta gguf.Metadata, dir string, inConfig json.RawMessage) error {
	const key = "tokenizer.chat_template"
	text, err := safetensors.ReadFile(fsys, filepath.Join(dir, "chat_template.jinja"))
	switch {
	case err == nil:
		meta[key] = string(text)
		return nil
	case !errors.Is(err, fs.ErrNotExist):
		return err
	case inConfig == nil:
		return nil
	}
	var named []struct{ Name, Template string }
	if json.Unmarshal(inConfig, &named) != nil {
		var text string
		if err := json.Unmarshal(inConfig, &text); err != nil {
			return fmt.Errorf("%s: chat_template is neither text nor a list of templates",
				filepath.Join(dir, "tokenizer_config.json"))
		}
		meta[key] = text
	}
	var others []string
	for _, t := range named {
		if t.Name == "default" {
			meta[key] = t.Template
			continue
		}
		others = append(others, t.Name)
		meta[key+"."+t.Name] = t.Template
		meta[key+"s"] = others
	}
	return nil
}
