package convert

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	"strata/internal/files/storage"
	"strata/internal/text/tokenizer"
)

// TestTokenizerForms checks that an imported tokenizer gives the ids that Hugging Face's own library does.
func TestTokenizerForms(t *testing.T) {
	var groups []struct {
		Base  json.RawMessage
		Texts []string
		Forms []struct {
			Name  string
			Patch json.RawMessage
			IDs   [][]int32
		}
	}
	if err := json.Unmarshal(must(os.ReadFile("testdata/forms.json")), &groups); err != nil {
		t.Fatal(err)
	}
	for _, group := range groups {
		for _, form := range group.Forms {
			t.Run(form.Name, func(t *testing.T) {
				c := &checkpoint{t: t, dir: t.TempDir()}
				c.write("tokenizer.json", patched(group.Base, form.Patch))
				imported := must(tokenizer.New(must(textMetadata(storage.FS{}, c.dir, &config{Vocab: 512}))))
				for i, text := range group.Texts {
					if got := imported.EncodePrompt(text); !slices.Equal(got, form.IDs[i]) {
						t.Errorf("%q:\n got %v\nwant %v", text, got, form.IDs[i])
					}
				}
			})
		}
	}
}

func TestTextKeys(t *testing.T) {
	const endOfText, startOfTurn, endOfTurn = uint32(360), uint32(361), uint32(362)
	for name, test := range map[string]struct {
		change func(*checkpoint)
		want   map[string]any
	}{
		"only config.json names tokens": {func(c *checkpoint) {
			c.remove("tokenizer_config.json")
			c.remove("generation_config.json")
			c.patch("config.json", `{"bos_token_id": 361, "eos_token_id": 360, "pad_token_id": -1}`)
		}, map[string]any{
			"tokenizer.ggml.bos_token_id": startOfTurn, "tokenizer.ggml.eos_token_id": endOfText,
			"tokenizer.ggml.padding_token_id": nil, "general.sampling.temp": nil,
		}},
		"many endings": {func(c *checkpoint) {
			c.patch("generation_config.json", `{"eos_token_id": [7, 362, 8, 9], "min_p": 0}`)
		}, map[string]any{
			"tokenizer.ggml.eos_token_id": endOfTurn, "tokenizer.ggml.eot_token_id": uint32(7),
			"tokenizer.ggml.eom_token_id":  uint32(8),
			"tokenizer.ggml.eos_token_ids": []int32{362, 7, 8, 9}, "general.sampling.min_p": float32(0),
		}},
		"BOS by tokenizer_config.json": {func(c *checkpoint) {
			c.patch("tokenizer.json", `{"post_processor": null}`)
			c.patch("tokenizer_config.json", `{"add_bos_token": true, "bos_token": {"content": "<|im_start|>"}}`)
		}, map[string]any{"tokenizer.ggml.add_bos_token": true, "tokenizer.ggml.bos_token_id": startOfTurn}},
		"a token that only tokenizer_config.json adds": {func(c *checkpoint) {
			c.patch("tokenizer_config.json",
				`{"added_tokens_decoder": {"370": {"content": "<late>"}}, "pad_token": "<late>"}`)
		}, map[string]any{"tokenizer.ggml.padding_token_id": uint32(370)}},
		"named templates": {func(c *checkpoint) {
			c.remove("chat_template.jinja")
			c.patch("tokenizer_config.json",
				`{"chat_template": [{"name": "tool_use", "template": "B"}, {"name": "default", "template": "A"}]}`)
		}, map[string]any{
			"tokenizer.chat_template": "A", "tokenizer.chat_template.tool_use": "B",
			"tokenizer.chat_templates": []string{"tool_use"},
		}},
		"the template's own file wins": {func(c *checkpoint) {
			c.write("chat_template.jinja", []byte("new"))
			c.patch("tokenizer_config.json", `{"chat_template": "old"}`)
		}, map[string]any{"tokenizer.chat_template": "new"}},
		"no template": {func(c *checkpoint) {
			c.remove("chat_template.jinja")
		}, map[string]any{"tokenizer.chat_template": nil}},
	} {
		t.Run(name, func(t *testing.T) {
			c := copyCheckpoint(t, "qwen3")
			test.change(c)
			checkKeys(t, c.imported(Options{}).Meta, test.want)
		})
	}
}
