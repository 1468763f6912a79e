package api_test

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"strata/internal/contract"
	"strata/internal/front/api/apitest"
	"strata/internal/front/chat"
)

const (
	visionFolder = "../../../testdata/qwen4exp-vision"
	pad          = "<|image_pad|>"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pictureFile(name string) []byte { return must(os.ReadFile(filepath.Join(visionFolder, name))) }

func dataURL(file []byte) string {
	return "data:image/png;base64," + base64.StdEncoding.EncodeToString(file)
}

func spelled(tokens int) string {
	return "<|vision_start|>" + strings.Repeat(pad, tokens) + "<|vision_end|>"
}

// claiming returns a PNG file whose header has another size.
func claiming(width, height uint32) []byte {
	file := pictureFile("small.png")
	binary.BigEndian.PutUint32(file[16:], width)
	binary.BigEndian.PutUint32(file[20:], height)
	binary.BigEndian.PutUint32(file[29:], crc32.ChecksumIEEE(file[12:29]))
	return file
}

// sighted is a client of a model with the tiny tower.
type sighted struct {
	*client
	log *bytes.Buffer
}

func withTower(t *testing.T, w wire, s contract.Settings) sighted {
	t.Helper()
	c := sighted{scripted(t, w, apitest.Script{Text: "a"}), new(bytes.Buffer)}
	c.model.Log = slog.New(slog.NewTextHandler(c.log, nil))
	s.Tower = filepath.Join(visionFolder, "mmproj-qwen4exp-tiny-BF16.gguf")
	c.model.OpenTower(s)
	return c
}

// content writes strings as text and bytes as pictures, in the API's own form. Other parts stay as they are.
func (c sighted) content(parts ...any) []any {
	for i, part := range parts {
		switch part := part.(type) {
		case string:
			kind := cmp.Or(map[string]string{"responses": "input_text"}[c.name], "text")
			parts[i] = object{"type": kind, "text": part}
		case []byte:
			source := object{"type": "base64", "media_type": "image/png", "data": part}
			parts[i] = map[string]object{
				"chat":      {"type": "image_url", "image_url": object{"url": dataURL(part), "detail": "auto"}},
				"responses": {"type": "input_image", "image_url": dataURL(part), "detail": "high"},
				"messages":  {"type": "image", "source": source},
			}[c.name]
		}
	}
	return parts
}

func (c sighted) turn(role string, parts ...any) object {
	return object{"role": role, "content": c.content(parts...)}
}

func (c sighted) result(parts ...any) object {
	content := c.content(parts...)
	return map[string]object{
		"chat":      {"role": "tool", "content": content},
		"responses": {"type": "function_call_output", "output": content},
		"messages":  {"role": "user", "content": []object{{"type": "tool_result", "content": content}}},
	}[c.name]
}

func (c sighted) question(turns ...object) question {
	field := cmp.Or(map[string]string{"responses": "input"}[c.name], "messages")
	return question{direct: true, more: object{field: turns}}
}

func TestTheFixturesPromptsInEveryAPI(t *testing.T) {
	var expected struct {
		Pictures map[string]struct {
			Grid [2]int `json:"token_grid"`
		}
		Cases map[string]struct {
			Request struct {
				Messages []struct{ Content []struct{ Text string } }
			}
			Pictures []string
			Tokens   []int32
		}
	}
	expected = must(expected, json.Unmarshal(pictureFile("expected.json"), &expected))
	counters := map[string]string{
		"messages": "POST /v1/messages/count_tokens", "responses": "POST /v1/responses/input_tokens",
	}
	for _, w := range wires {
		c := withTower(t, w, contract.Settings{})
		padID, _ := c.model.Text.Tokenizer.Added(pad)
		for name, want := range expected.Cases {
			var parts []any
			var pictures []contract.Picture
			from := 0
			for _, part := range want.Request.Messages[0].Content {
				if part.Text != "" {
					parts = append(parts, part.Text)
					continue
				}
				picture := want.Pictures[len(pictures)]
				file, grid := pictureFile(picture+".png"), expected.Pictures[picture].Grid
				at := from + slices.Index(want.Tokens[from:], padID)
				from = at + grid[0]*grid[1]
				parts = append(parts, file)
				pictures = append(pictures, contract.Picture{
					At: at, Across: grid[0], Down: grid[1], File: file, Digest: sha256.Sum256(file),
				})
			}
			q := c.question(c.turn("user", parts...))
			used := c.whole(q).Prompt
			got := c.lastRequest()
			same := slices.Equal(got.Prompt, want.Tokens) && reflect.DeepEqual(got.Pictures, pictures)
			if !same || used != len(got.Prompt) {
				t.Errorf("%s %s: usage has %d tokens, and the engine got %v", w.name, name, used, got.Prompt)
			}
			if route := counters[w.name]; route != "" {
				q.more["reasoning_effort"] = "none"
				counted := c.Do(route, encode(q.more)).Body()
				apitest.MatchJSON(t, counted, fmt.Sprintf(`{"input_tokens":%d}`, len(want.Tokens)))
			}
		}
	}
}

func TestPicturesInEveryRole(t *testing.T) {
	exact, large, small := pictureFile("exact.png"), pictureFile("large.png"), pictureFile("small.png")
	for _, w := range wires {
		c := withTower(t, w, contract.Settings{})
		c.whole(c.question(
			c.turn("system", "S", small), c.turn("user", spelled(1), exact, large), c.turn("assistant", small),
			c.result("T", large), c.turn("user", "U"),
		))
		c.wantInPrompt("system\nS"+spelled(8)+"<|im_end|>", "user\n"+spelled(1)+spelled(12)+spelled(18))
		c.wantInPrompt("<tool_response>\nT" + spelled(18) + "\n</tool_response>")

		r := c.lastRequest()
		var files [][]byte
		for _, p := range r.Pictures {
			files = append(files, p.File)
			if got := c.model.Text.Tokenizer.Decode(r.Prompt[p.At-1:][:p.Tokens()+2]); got != spelled(p.Tokens()) {
				t.Errorf("%s: a picture lies over %q", w.name, got)
			}
		}
		if !reflect.DeepEqual(files, [][]byte{small, exact, large, small, large}) {
			t.Errorf("%s: the engine got %d pictures, or others", w.name, len(files))
		}
		if shared := c.model.Text.Tokenizer.Decode(r.Prompt[:r.Marks[0]]); !strings.HasSuffix(shared, "user\n") {
			t.Errorf("%s: the mark is after %q", w.name, shared)
		}
	}
}

func TestPicturesAsClientsSpellThem(t *testing.T) {
	file := must(os.ReadFile("../../files/picture/testdata/444.jpg"))
	plain := base64.StdEncoding.EncodeToString(file)
	parts := []object{
		{"type": "image_url", "image_url": dataURL(file), "text": ""},
		{"type": "image", "data": plain, "mimeType": "image/jpeg"},
		{"type": "image", "image": dataURL(file)},
		{"type": "image", "source": object{"type": "url", "url": dataURL(file)}},
		{"type": "image", "source": object{"type": "base64", "data": dataURL(file)}},
		{"type": "input_file", "file_data": dataURL(file)},
		{"type": "file", "file": object{"file_data": dataURL(file)}},
	}
	for _, address := range []string{
		plain,
		"data:;base64," + base64.RawURLEncoding.EncodeToString(file),
		" DATA:application/octet-stream;charset=utf-8;BASE64, " + plain[:76] + "\r\n" + plain[76:] + "\n",
		"data:image/jpg;base64," + url.QueryEscape(plain),
		"data:image/jpeg," + plain,
		"data:image/jpeg," + url.PathEscape(string(file)),
		"data:image/jpeg;base64," + dataURL(file),
	} {
		parts = append(parts, object{"type": "image_url", "image_url": object{"url": address}})
	}
	for _, w := range wires {
		c := withTower(t, w, contract.Settings{})
		for _, part := range parts {
			c.whole(c.question(c.turn("user", part)))
			if got := c.lastRequest().Pictures; len(got) != 1 || !bytes.Equal(got[0].File, file) {
				t.Errorf("%s: %.100s gave no such picture", w.name, encode(part))
			}
		}
	}
}

func TestAPictureThatCannotBeHadBecomesANote(t *testing.T) {
	site := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("it was fetched") }))
	defer site.Close()
	good := pictureFile("exact.png")
	path := must(filepath.Abs(filepath.Join(visionFolder, "exact.png")))
	at := func(address string) object { return object{"type": "input_image", "image_url": address} }
	for _, w := range wires {
		c := withTower(t, w, contract.Settings{})
		for _, bad := range []struct {
			part  any
			cause string
		}{
			{at(site.URL + "/a.png"), "the server fetches no URLs"},
			{object{"type": "image", "source": object{"type": "url", "url": site.URL}}, "the server fetches no URLs"},
			{at(path), "the server opens no files"},
			{at("file://" + path), "the server opens no files"},
			{at("/pictures/ab"), "the server opens no files"},
			{object{"type": "input_image", "file_id": "f"}, "the server stores no files"},
			{object{"type": "image_url", "image_url": 7}, "it is empty"},
			{at("data:image/png;base64,b'AAAA'"), "its data is not valid base64"},
			{at("data:image/svg+xml,%3Csvg/%3E"), "it is an SVG file"},
			{good[:len(good)/2], "it is a damaged PNG file"},
			{good[:len(good)/2], "it is a damaged PNG file"}, // from the remembered verdict
		} {
			c.log.Reset()
			c.whole(c.question(c.turn("user", bad.part, good)))
			c.wantInPrompt("user\n[image left out: " + bad.cause)
			c.wantInPrompt("]" + spelled(12))
			if log := c.log.String(); strings.Count(log, bad.cause) != 1 || strings.Count(log, "\n") != 1 {
				t.Errorf("%s: %q was logged as %q", w.name, bad.cause, log)
			}
		}
	}
}

func TestLimitsOnPictures(t *testing.T) {
	repeated := func(file []byte, n int) []any { return slices.Repeat([]any{file}, n) }
	for _, w := range wires {
		c := withTower(t, w, contract.Settings{})
		// None of these files decodes. If that were tried, each would become a note.
		for want, parts := range map[string][]any{
			"picture 2 of the request is too large: it has 20000 x 20000": {claiming(9, 9), claiming(20_000, 20_000)},
			"prompt is too long: 4097 pictures > 4096":                    repeated(claiming(9, 9)[:33], 4097),
			"prompt is too long: 8100 megapixels > 8000":                  repeated(claiming(10_000, 10_000), 81),
			"tokens > 4096 maximum":                                       repeated(claiming(192, 128), 170),
		} {
			response := c.send(c.question(c.turn("user", parts...)), false)
			if body := response.Body(); response.Status != 400 || !strings.Contains(body, want) {
				t.Errorf("%s: got %d %s, want %q", w.name, response.Status, body, want)
			}
		}
	}
}

func TestTheLimitOnAPicturesTokens(t *testing.T) {
	c := withTower(t, chatWire, contract.Settings{PictureTokens: 8})
	c.whole(c.question(c.turn("user", pictureFile("large.png"))))
	c.wantInPrompt(spelled(2 * 3))
}

func TestClientsLearnWhetherPicturesAreRead(t *testing.T) {
	blind := sighted{scripted(t, chatWire, apitest.Script{Text: "a"}), new(bytes.Buffer)}
	blind.model.Log = slog.New(slog.NewTextHandler(blind.log, nil))
	for inputs, c := range map[string]sighted{
		`["text"]`: blind, `["text","image"]`: withTower(t, chatWire, contract.Settings{}),
	} {
		reads := c != blind
		apitest.MatchJSON(t, c.Do("GET /status", "").Body(), fmt.Sprintf(`{"model":{"pictures":%t}}`, reads))
		apitest.MatchJSON(t, c.Do("GET /v1/models/any", "").Body(), `{"architecture":{"input_modalities":`+inputs+`}}`)
		apitest.MatchJSON(t, c.Do("GET /v1/models/any", "", "anthropic-version: 2023-06-01").Body(),
			fmt.Sprintf(`{"capabilities":{"image_input":{"supported":%t}}}`, reads))
	}
	for range 2 {
		blind.whole(blind.question(blind.turn("user", claiming(20_000, 20_000))))
		blind.wantInPrompt("[" + chat.MediaImage + " left out: this model reads only text]")
	}
	if got := strings.Count(blind.log.String(), "--mmproj"); got != 1 {
		t.Errorf("the log says %d times how to get a tower", got)
	}
}

func TestAModelThatReadsPicturesTakesLargerBodies(t *testing.T) {
	c := withTower(t, chatWire, contract.Settings{})
	// Blanks are soon refused, but only once they have all been read.
	for size, want := range map[int]string{96 * mib: "a JSON object", 96*mib + 1: "context_length_exceeded"} {
		response := wantStatus(t, c.Do("POST /v1/chat/completions", strings.Repeat(" ", size)), http.StatusBadRequest)
		if got := fmt.Sprint(apitest.Decode[any](t, response)); !strings.Contains(got, want) {
			t.Errorf("%d bytes got %s, want %q", size, got, want)
		}
	}
}
