package api

import (
	"cmp"
	"context"
	"encoding/base64"
	"net/url"
	"strings"

	"strata/internal/files/picture"
	"strata/internal/front/chat"
	"strata/internal/front/generate"
)

// The causes that the model is given for a picture that a request does not hold.
const (
	sendTheData = "; the picture itself must be sent, in base64"
	causeURL    = "the server fetches no URLs" + sendTheData
	causePath   = "the server opens no files that a request names" + sendTheData
	causeStored = "the server stores no files" + sendTheData
	causeEmpty  = "it is empty"
	causeBase64 = "its data is not valid base64"
)

// longestPath is Linux's.
const longestPath = 4096

// PictureFields are the fields of a part in which clients put a picture. Clients mix up the APIs' forms, so each route
// reads them all. They are loosely typed, since other kinds of parts may use the same names.
type PictureFields struct {
	ImageURL any `json:"image_url"` // OpenAI's: a URL, or an object that has one
	FileID   any `json:"file_id"`
	Source   any `json:"source"` // Anthropic's
	Data     any `json:"data"`   // MCP's, which agents may pass on as it is
	Image    any `json:"image"`  // these two are transformers'
	URL      any `json:"url"`
	FileData any `json:"file_data"` // a file of any kind, in Responses
	File     any `json:"file"`      // and in Chat Completions
}

// Picture returns the picture that a part of some type holds, or the reason that it can't be had, and reports whether
// the part is meant as one.
func (f PictureFields) Picture(partType string) (chat.Part, bool) {
	switch partType {
	case "image", "image_url", "input_image":
	case "file", "input_file":
		address := cmp.Or(textAt(f.FileData), textAt(f.File, "file_data"))
		if !strings.HasPrefix(address, "data:image/") {
			return chat.Part{}, false
		}
		return readAddress(address), true
	default:
		return chat.Part{}, false
	}
	data := cmp.Or(textAt(f.Source, "data"), textAt(f.Data))
	address := cmp.Or(
		textAt(f.ImageURL), textAt(f.ImageURL, "url"), textAt(f.Source, "url"), textAt(f.Image), textAt(f.URL),
	)
	switch {
	case data != "":
		return readData(data), true
	case address != "":
		return readAddress(address), true
	case textAt(f.FileID) != "" || textAt(f.Source, "file_id") != "":
		return leftOut(causeStored), true
	}
	return leftOut(causeEmpty), true
}

// textAt returns the string that some keys lead to in decoded JSON, or nothing.
func textAt(value any, keys ...string) string {
	for _, key := range keys {
		object, _ := value.(map[string]any)
		value = object[key]
	}
	text, _ := value.(string)
	return strings.TrimSpace(text)
}

func leftOut(cause string) chat.Part { return chat.Part{Media: chat.MediaImage, Cause: cause} }

func hasScheme(address, scheme string) bool {
	return len(address) >= len(scheme) && strings.EqualFold(address[:len(scheme)], scheme)
}

// readAddress reads a data URL, or bare base64 as llama.cpp takes it. Nothing is ever fetched or opened.
func readAddress(address string) chat.Part {
	switch {
	case hasScheme(address, "data:"):
		return readData(address)
	case hasScheme(address, "file:"):
		return leftOut(causePath)
	case strings.Contains(address, "://"):
		return leftOut(causeURL)
	case len(address) > longestPath:
		return readData(address)
	}
	// A path may be valid base64, and a JPEG's base64 begins with a slash.
	if part := readData(address); part.Picture != nil && picture.IsKnown(part.Picture.File) {
		return part
	}
	return leftOut(causePath)
}

// toStandardBase64 undoes line breaks and the alphabet for URLs.
var toStandardBase64 = strings.NewReplacer(" ", "", "\t", "", "\r", "", "\n", "", "-", "+", "_", "/")

// readData reads base64, or a data URL. The declared type is ignored, since it is often wrong.
func readData(data string) chat.Part {
	mayBePlain := false
	for hasScheme(data, "data:") { // some clients write it twice
		var header string
		header, data, _ = strings.Cut(data, ",")
		mayBePlain = !strings.Contains(strings.ToLower(header), "base64")
	}
	if unescaped, err := url.PathUnescape(data); err == nil {
		data = unescaped
	}
	file, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(toStandardBase64.Replace(data), "="))
	switch {
	case err != nil && mayBePlain:
		file = []byte(data)
	case err != nil:
		return leftOut(causeBase64)
	}
	return chat.Part{Picture: &chat.Picture{File: file}}
}

// Aside is the request's generate.Aside. The request gives up its lane meanwhile.
func (x *Exchange) Aside(work func(context.Context) error) error {
	_, err := x.outsideLane(func() (*generate.Model, error) { return nil, work(x.Request.Context()) })
	return err
}
