//go:build unix

package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"image"
	"image/jpeg"
	"image/png"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/storage"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

const (
	visionDir  = "../testdata/qwen4exp-vision/"
	formatsDir = "../internal/files/picture/testdata/"
	onePicture = visionDir + "exact.png"

	inTheBox  = ".composer img"
	inTheChat = ".question img"
)

func (s *stagedServer) takePictures(b tab) {
	s.report(`{"status": "ok", "model": {"name": "seeing", "pictures": true}}`)
	b.sees(".server", "seeing")
}

func absolute(paths []string) (all []string) {
	for _, path := range paths {
		all = append(all, must(filepath.Abs(path)))
	}
	return all
}

func (b tab) attach(paths ...string) {
	b.t.Helper()
	b.do(chromedp.SetUploadFiles(chromedp.CSS("input[type=file]"), absolute(paths)))
}

func (b tab) drop(paths ...string) {
	b.t.Helper()
	data := &input.DragData{Items: []*input.DragDataItem{}, Files: absolute(paths), DragOperationsMask: 1}
	for _, kind := range []input.DispatchDragEventType{"dragEnter", "dragOver", "drop"} {
		devTools(b, input.DispatchDragEvent, input.DispatchDragEventParams{Type: kind, X: 600, Y: 300, Data: data})
	}
}

// pasteFromClipboard puts a PNG file and some texts, by their types, on the browser's clipboard, and presses Ctrl-V.
func (b tab) pasteFromClipboard(path string, texts map[string]string) {
	b.t.Helper()
	b.click(box)
	b.eval(`navigator.clipboard.write([new ClipboardItem({...%s,
		"image/png": new Blob([Uint8Array.from(atob(%s), c => c.charCodeAt())], {type: "image/png"})})])`,
		texts, must(os.ReadFile(path)))
	devTools(b, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Commands: []string{"paste"}})
}

// showsPictures waits for exactly n pictures to have been drawn.
func (b tab) showsPictures(selector string, n int) {
	b.t.Helper()
	b.until(`(all => all.length === %s && all.every(i => i.naturalWidth))([...document.querySelectorAll(%s)])`,
		n, selector)
}

const pictureStore = `(await new Promise(opened => indexedDB.open("strata").onsuccess = e => opened(e.target.result)))
	.transaction("pictures", "readwrite").objectStore("pictures")`

func (b tab) storesPictures(n int) {
	b.t.Helper()
	b.until(`await (r => new Promise(done => r.onsuccess = () => done(r.result)))(`+pictureStore+`.count()) === %s`, n)
}

func asDataURL(kind, path string) string {
	return "data:image/" + kind + ";base64," + base64.StdEncoding.EncodeToString(must(os.ReadFile(path)))
}

// nextParts returns the texts and the pictures' URLs of the next request, in their order.
func (s *stagedServer) nextParts(b tab) (parts []string) {
	for _, m := range decode[struct {
		Messages []struct{ Content json.RawMessage }
	}](b.t, <-s.requests).Messages {
		if m.Content[0] == '"' {
			parts = append(parts, decode[string](b.t, m.Content))
			continue
		}
		for _, part := range decode[[]struct {
			Text     string
			ImageURL struct{ URL string } `json:"image_url"`
		}](b.t, m.Content) {
			parts = append(parts, part.Text+part.ImageURL.URL)
		}
	}
	return parts
}

func (s *stagedServer) wantParts(b tab, want ...string) {
	b.t.Helper()
	if got := s.nextParts(b); !slices.Equal(got, want) {
		b.t.Errorf("the page sent %.60q, want %.60q", got, want)
	}
}

func fromDataURL(url string) *bytes.Reader {
	_, data, _ := strings.Cut(url, ",")
	return bytes.NewReader(must(base64.StdEncoding.DecodeString(data)))
}

func pageTakesPicturesThreeWays(b tab, s *stagedServer) {
	s.takePictures(b)
	photo := must(os.ReadFile(formatsDir + "turned-6.jpg"))
	misnamed := writeFile(b.t, filepath.Join(b.t.TempDir(), "<i>photo.png"), photo)
	b.attach(onePicture, formatsDir+"rgba.png", misnamed, formatsDir+"rgb.bmp")
	b.showsPictures(inTheBox, 4)
	b.press("Remove “rgba.png”")
	b.drop(formatsDir+"lossy.webp", formatsDir+"animated.gif")
	b.showsPictures(inTheBox, 5)
	must(chromedp.CallBrowser(b.ctx, browser.SetPermission, browser.SetPermissionParams{
		Permission: &browser.PermissionDescriptor{Name: "clipboard-write"}, Setting: "granted",
		BrowserContextID: chromedp.FromContext(b.ctx).BrowserContextID,
	}))
	b.pasteFromClipboard(onePicture, map[string]string{"text/html": "<td>A cell</td>", "text/plain": "A cell"})
	b.holds("A cell")
	b.pasteFromClipboard(visionDir+"small.png", nil)
	b.showsPictures(inTheBox, 6)
	b.storesPictures(6)

	b.enter()
	got := s.nextParts(b)
	if len(got) != 7 {
		b.t.Fatalf("the page sent %.60q", got)
	}
	// The BMP file becomes a PNG, and the clipboard writes its own.
	converted, pasted := must(png.DecodeConfig(fromDataURL(got[2]))), must(png.DecodeConfig(fromDataURL(got[5])))
	bmpWidth := binary.LittleEndian.Uint32(must(os.ReadFile(formatsDir + "rgb.bmp"))[18:])
	want := []string{
		asDataURL("png", onePicture), asDataURL("jpeg", misnamed), got[2], asDataURL("webp", formatsDir+"lossy.webp"),
		asDataURL("gif", formatsDir+"animated.gif"), got[5], "A cell",
	}
	if !slices.Equal(got, want) || converted.Width != int(bmpWidth) || pasted.Width != 47 {
		b.t.Errorf("the page sent %.60q", got)
	}
	b.showsPictures(inTheChat, 6)
	b.counts(inTheBox, 0)
	b.press("Enlarge “<i>photo.png”")
	b.showsPictures("dialog img", 1)
	b.sees("dialog h2", "<i>photo.png")
}

func pageKeepsPictures(b tab, s *stagedServer) {
	s.takePictures(b)
	url := asDataURL("png", onePicture)
	other := b.another()
	other.open(s.url)
	b.attach(onePicture)
	other.showsPictures(inTheBox, 1)
	b.do(chromedp.Reload())
	b.showsPictures(inTheBox, 1)

	b.press("Send")
	s.wantParts(b, url)
	s.events <- `{"error": {"message": "the drive failed"}}`
	<-s.hangUps
	other.counts(inTheBox, 0)
	b.press("Edit the question")
	b.counts(".chats li", 0)
	b.showsPictures(inTheBox, 1)
	b.press("Send")
	s.wantParts(b, url)
	s.finish("Alpha")
	b.counts("[aria-busy=false]", 1)
	b.do(chromedp.Reload())
	b.press("Retry")
	s.wantParts(b, url)
	s.finish("Beta")
	b.counts("[aria-busy=false]", 1)

	// The other tab has never shown the second picture when it deletes the chat.
	b.attach(visionDir + "other.png")
	b.storesPictures(2)
	other.until(`Object.keys(localStorage).some(key => key.startsWith("strata.attached."))`)
	other.press("Delete “exact.png”")
	b.storesPictures(0)
	other.press("Undo")
	b.storesPictures(2)
	b.do(chromedp.Reload())
	b.showsPictures(inTheChat, 1)
	b.showsPictures(inTheBox, 1)
	s.exchange(b, "And this?", "Gamma")
	s.wantParts(b, url, "Beta", asDataURL("png", visionDir+"other.png"), "And this?")

	b.press("Settings")
	backup := b.backup()
	pictures := decode[struct{ Pictures map[string]string }](b.t, []byte(backup)).Pictures
	for id := range pictures {
		if strings.Count(backup, id) != 2 {
			b.t.Errorf("no message names the picture %s", id)
		}
	}
	if len(pictures) != 2 || !strings.Contains(backup, url) {
		b.t.Errorf("the backup has %d pictures", len(pictures))
	}

	// Of the pictures that are over a day old, only those that no record names go.
	for _, id := range append(slices.Collect(maps.Keys(pictures)), "orphan") {
		b.eval(`(store => store.get(%s).onsuccess = ({target: {result}}) => store.put({
			version: 1, type: "image/png", data: new ArrayBuffer(), ...result, added: 1,
		}, %[1]s))(`+pictureStore+`)`, id)
	}
	b.storesPictures(3)
	b.do(chromedp.Reload())
	b.storesPictures(2)
	b.showsPictures(inTheChat, 2)

	b.eval(pictureStore + `.clear()`)
	b.storesPictures(0)
	b.do(chromedp.Reload())
	b.sees(".question", "“exact.png” is no longer in this browser's storage", "And this?")
	s.exchange(b, "Still?", "Delta")
	const gone = "[image left out: the browser no longer has it]"
	s.wantParts(b, gone, "Beta", gone, "And this?", "Gamma", "Still?")
}

func pageTurnsAwayOtherFiles(b tab, s *stagedServer) {
	s.takePictures(b)
	dir, good := b.t.TempDir(), must(os.ReadFile(onePicture))
	vast := slices.Clone(good)
	binary.BigEndian.PutUint32(vast[16:], 20000)
	binary.BigEndian.PutUint32(vast[20:], 10000)
	binary.BigEndian.PutUint32(vast[29:], crc32.ChecksumIEEE(vast[12:29]))
	var paths []string
	for name, data := range map[string][]byte{
		"notes.png": []byte("BMW notes, and no picture"), "empty.jpg": nil, "cut.png": good[:len(good)/2],
		"vast.png": vast, "heavy.png": good,
		"drawing.svg": []byte(`<svg xmlns="http://www.w3.org/2000/svg" width="9"/>`),
	} {
		paths = append(paths, writeFile(b.t, filepath.Join(dir, name), data))
	}
	if err := os.Truncate(filepath.Join(dir, "heavy.png"), 65<<20); err != nil {
		b.t.Fatal(err)
	}
	b.paste(box, "My text")
	b.drop(append(paths, dir, onePicture)...)
	b.sees(".composer [role=alert]", "“notes.png” is not a picture", "“empty.jpg” is not a picture",
		"“drawing.svg” is not a picture", "“cut.png” is damaged",
		"“vast.png” is too large: 20,000 × 10,000 pixels",
		"“heavy.png” is too large: 65.0 MiB, and the limit is 64.0 MiB", "may be a folder")
	b.showsPictures(inTheBox, 1)
	b.holds("My text")

	s.report(`{"status": "ok", "model": {"name": "blind", "pictures": false}}`)
	b.sees(".composer", "blind takes no pictures. It is told only")
	b.attach(visionDir + "other.png")
	b.sees(".composer [role=alert]", "blind takes no pictures", "--mmproj")
	b.press("Send")
	s.wantParts(b, "[image left out: this model reads only text]", "My text")
	b.showsPictures(inTheChat, 1)
}

// noise is a PNG file that can't be compressed. Its left half is transparent.
func noise(width, height int) []byte {
	picture := image.NewNRGBA(image.Rect(0, 0, width, height))
	_, _ = rand.NewChaCha8([32]byte{}).Read(picture.Pix)
	for i := range width * height {
		picture.Pix[4*i+3] = byte(i % width * 2 / width * 255)
	}
	var file bytes.Buffer
	if err := (&png.Encoder{CompressionLevel: png.NoCompression}).Encode(&file, picture); err != nil {
		panic(err)
	}
	return file.Bytes()
}

func pageShrinksALargePicture(b tab, s *stagedServer) {
	s.takePictures(b)
	b.paste(box, "At once")
	b.eval(`(decode => window.createImageBitmap = blob => new Promise(go => window.go = go).then(() => decode(blob)))(
		createImageBitmap.bind(window))`)
	b.attach(writeFile(b.t, filepath.Join(b.t.TempDir(), "large.png"), noise(1200, 1000)))
	b.until(`window.go`)
	b.enter() // before the file has been read
	b.eval(`go()`)
	got := s.nextParts(b)
	file := fromDataURL(got[0])
	sent := must(jpeg.Decode(file))
	red, green, blue, _ := sent.At(9, 9).RGBA()
	if got[1] != "At once" || file.Size() > 4<<20 || sent.Bounds().Dx() != 1200 || min(red, green, blue) < 0xf000 {
		b.t.Errorf("the page sent %d bytes, of %v, with the colour %v", file.Size(), sent.Bounds(), sent.At(9, 9))
	}
}

func pageKeepsPicturesThatStorageRefuses(b tab, s *stagedServer) {
	s.takePictures(b)
	quota := func(size *float64) {
		devTools(b, storage.OverrideQuotaForOrigin,
			storage.OverrideQuotaForOriginParams{Origin: s.url, QuotaSize: size})
	}
	quota(new(100_000.0))
	b.do(chromedp.Reload())
	path := writeFile(b.t, filepath.Join(b.t.TempDir(), "noise.png"), noise(400, 400))
	b.attach(path)
	b.sees("[role=alert]", "not saved")
	s.exchange(b, "My text", "Alpha")
	s.wantParts(b, asDataURL("png", path), "My text")
	b.showsPictures(inTheChat, 1)
	b.until(`["My text", "Alpha"].every(text => JSON.stringify(localStorage).includes(text))`)
	if !strings.Contains(b.backup(), asDataURL("png", path)) {
		b.t.Error("the backup lacks the picture")
	}

	quota(nil)
	s.exchange(b, "Room again", "Beta")
	b.counts("[role=alert]", 0)
	b.do(chromedp.Reload())
	b.showsPictures(inTheChat, 1)
}

func pageMovesOnFromTooManyPictures(b tab, s *stagedServer) {
	s.takePictures(b)
	b.attach(onePicture)
	b.showsPictures(inTheBox, 1)
	s.exchange(b, "First", "Alpha")
	<-s.requests
	// It now counts as all that a request holds.
	b.eval(`Object.keys(localStorage).forEach(key =>
		localStorage[key] = localStorage[key].replace(/"bytes":\d+/, '"bytes":' + (66 << 20)))`)
	b.do(chromedp.Reload())
	b.attach(visionDir + "other.png")
	b.showsPictures(inTheBox, 1)
	b.say("Second")
	b.sees(".answer", "a request holds 66.0 MiB", "no room for more pictures")
	b.press("Ask in a new chat")
	b.holds("Second")
	b.press("Send")
	s.wantParts(b, asDataURL("png", visionDir+"other.png"), "Second")
}

// The page's answer must be the one that the reference's own request gets.
func pageShowsAPictureToTheModel(b tab, _ *stagedServer) {
	const tower = visionDir + "mmproj-qwen4exp-tiny-BF16.gguf"
	s := serve(b.t, "--model", fixture, "--mmproj", tower, "--presence-penalty", "0")
	cases := decode[struct {
		Cases map[string]struct{ Request map[string]any }
	}](b.t, must(os.ReadFile(visionDir+"expected.json"))).Cases
	answers := map[string]bool{}
	b.open(s.url)
	b.press("Settings")
	b.fill("[name=effort]", "Off"+kb.Tab+"0"+kb.Tab+"10"+kb.Tab+kb.Escape)
	for name, file := range map[string]string{"one_image": "exact.png", "other_image": "other.png"} {
		var reply struct {
			Choices []struct{ Message struct{ Content string } }
		}
		if err := s.client.Post(b.t.Context(), "chat/completions", cases[name].Request, &reply); err != nil {
			b.t.Fatal(err)
		}
		want := reply.Choices[0].Message.Content
		answers[want] = true
		b.click(".chats .button")
		b.counts(".welcome", 1)
		b.attach(visionDir + file)
		b.say("like they the 16")
		b.sees(".answer", "10 tokens")
		b.until(`JSON.parse(localStorage["strata.chat." + location.hash.slice(6)]).data.messages[1].content === %s`,
			want)
	}
	if len(answers) != 2 {
		b.t.Error("both pictures have the same answer")
	}
}
