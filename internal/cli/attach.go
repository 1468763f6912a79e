package cli

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"strata/internal/cli/config"
	"strata/internal/files/picture"
	"strata/internal/files/storage"
	"strata/internal/front/chat"
	"strata/internal/text/units"
)

// maxPictureBytes fits within a request to a server, once it is in base64.
const maxPictureBytes = 23 << 20

type pictureFile struct {
	name    string
	picture *chat.Picture
}

func readPictures(ctx context.Context, paths []string) (pictures []pictureFile, err error) {
	for _, path := range paths {
		p, err := readPicture(ctx, path)
		if err != nil {
			return nil, err
		}
		pictures = append(pictures, pictureFile{filepath.Base(path), p})
	}
	return pictures, nil
}

// readPicture decodes the whole file, so that the user hears of a damaged one, and not only the model.
func readPicture(ctx context.Context, path string) (*chat.Picture, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, storage.Cause(err))
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxPictureBytes+1))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, storage.Cause(err))
	}
	if len(data) > maxPictureBytes {
		return nil, fmt.Errorf("%s: it is larger than %s; save it smaller", path, units.Memory(maxPictureBytes))
	}
	opened, err := picture.Open(data)
	if err == nil {
		err = opened.Check(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &chat.Picture{File: data}, nil
}

// A terminal spells a file that is dragged onto it in one of these ways.
const (
	singleQuoted = `'(?:[^'\n]|'\\'')+'`
	doubleQuoted = `"[^"\n]+"`
	escaped      = `(?:file://|[A-Za-z]:[\\/]|[~.]*[/\\])(?:\\ |[^\s"])+`
)

var (
	draggedPath      = regexp.MustCompile(`(?:^|[^\w/\\.~])(` + singleQuoted + `|` + doubleQuoted + `|` + escaped + `)`)
	pictureExtension = regexp.MustCompile(`(?i)^.*\.(?:png|jpe?g|webp|gif|bmp)\b`)
	shellEscape      = regexp.MustCompile(`\\(.)`)
)

// unquotePath undoes the quoting of a dragged or typed path.
func unquotePath(word string) string {
	switch {
	case len(word) > 2 && word[0] == '\'' && strings.HasSuffix(word, "'"):
		word = strings.ReplaceAll(word[1:len(word)-1], `'\''`, "'")
	case len(word) > 2 && word[0] == '"' && strings.HasSuffix(word, `"`):
		word = word[1 : len(word)-1]
	case runtime.GOOS != "windows":
		word = shellEscape.ReplaceAllString(word, "$1")
	}
	if u, err := url.Parse(word); err == nil && u.Scheme == "file" {
		word = u.Path
		if filepath.VolumeName(strings.TrimPrefix(word, "/")) != "" {
			word = strings.TrimPrefix(word, "/")
		}
	}
	return config.AbsolutePath(word)
}

// cutPictures takes the paths of picture files that exist out of a message.
func cutPictures(message string) (rest string, paths []string) {
	var text strings.Builder
	copied := 0
	for _, match := range draggedPath.FindAllStringSubmatchIndex(message, -1) {
		word := message[match[2]:match[3]]
		if !strings.ContainsAny(word[:1], `'"`) { // a question mark may follow it
			word = pictureExtension.FindString(word)
		}
		path := unquotePath(word)
		// Windows would log in to another machine merely to look for a file on its share.
		if !pictureExtension.MatchString(word) || strings.HasPrefix(path, `\\`) {
			continue
		}
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			paths = append(paths, path)
			text.WriteString(message[copied:match[2]])
			copied = match[2] + len(word)
		}
	}
	if len(paths) == 0 {
		return message, nil
	}
	return strings.TrimSpace(text.String() + message[copied:]), paths
}
