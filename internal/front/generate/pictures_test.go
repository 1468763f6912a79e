package generate_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"strata/internal/contract"
	"strata/internal/front/api/apitest"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
)

const visionFolder = "../../../testdata/qwen4exp-vision/"

// withTower returns a model with a template of its own, or with none Qwen's.
func withTower(t *testing.T, template string) *generate.Model {
	t.Helper()
	overrides := map[string]any{}
	if template != "" {
		overrides["tokenizer.chat_template"] = template
	}
	m, _ := apitest.NewModel(t, apitest.Script{}, overrides)
	m.OpenTower(contract.Settings{Tower: visionFolder + "mmproj-qwen4exp-tiny-BF16.gguf"})
	return m
}

func showing(t *testing.T, role chat.Role, name string) chat.Message {
	t.Helper()
	file, err := os.ReadFile(visionFolder + name + ".png")
	if err != nil {
		t.Fatal(err)
	}
	parts := []chat.Part{{Text: "a"}, {Picture: &chat.Picture{File: file}}, {Text: "b"}}
	return chat.Message{Role: role, Parts: parts}
}

func TestPicturesInOtherTemplates(t *testing.T) {
	spelled := func(tokens int) string {
		return "<|vision_start|>" + strings.Repeat("<|image_pad|>", tokens) + "<|vision_end|>"
	}
	first, second := "a"+spelled(12)+"b", "a"+spelled(8)+"b"
	for name, c := range map[string]struct {
		template, want string
		options        chat.Options
	}{
		"one that takes only strings": {template: `{% for m in messages %}[{{ m.content }}]{% endfor %}`,
			want: "[" + first + "][" + second + "]"},
		"one that drops a turn": {template: `[{{ messages[-1].content }}]`, want: "[" + second + "]"},
		"one that reorders them": {template: `{% for m in messages[::-1] %}[{{ m.content }}]{% endfor %}`,
			want: "[" + second + "][" + first + "]"},
		"Qwen's, numbering them": {options: chat.Options{TemplateArgs: []byte(`{"add_vision_id":true}`)},
			want: "user\naPicture 1: " + spelled(12) + "b"},
		"an answer that has begun": {options: chat.Options{Continue: chat.ContinueIfAble},
			want: "a\n[image left out: an answer can't hold a picture]\nb"},
	} {
		m := withTower(t, c.template)
		messages := []chat.Message{showing(t, chat.RoleUser, "exact"), showing(t, chat.RoleAssistant, "small")}
		conversation := chat.Conversation{Messages: messages, Options: c.options}
		job, err := m.Chat(conversation, generate.ToolUse{}, generate.Options{})
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got := m.Text.Tokenizer.Decode(job.Prompt()); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestAPictureIsDecodedOnceUnlessTheClientLeaves(t *testing.T) {
	m := withTower(t, "")
	left := errors.New("the client left")
	gone, leave := context.WithCancelCause(t.Context())
	leave(left)
	for i, step := range []struct {
		clientLeft, decodes bool
		err                 error
	}{{true, true, left}, {false, true, nil}, {false, false, nil}} {
		decoded := false
		aside := func(work func(context.Context) error) error {
			decoded = true
			if step.clientLeft {
				return work(gone)
			}
			return work(t.Context())
		}
		c := chat.Conversation{Messages: []chat.Message{showing(t, chat.RoleUser, "large")}}
		_, err := m.Chat(c, generate.ToolUse{}, generate.Options{Aside: aside})
		if !errors.Is(err, step.err) || decoded != step.decodes {
			t.Errorf("request %d: decoded is %t, with %v", i, decoded, err)
		}
	}
}
