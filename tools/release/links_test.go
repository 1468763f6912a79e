package main

import (
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

var droppedFromAnchors = regexp.MustCompile(`[^\pL\pN _-]`)

// outline returns a page's links, and its headings as GitHub names them in a link.
func outline(page []byte) (links, anchors []string) {
	root := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(page))
	_ = ast.Walk(root, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Link:
			links = append(links, string(node.Destination))
		case *ast.Image:
			links = append(links, string(node.Destination))
		case *ast.Heading:
			words := droppedFromAnchors.ReplaceAllString(strings.ToLower(string(node.Lines().Value(page))), "")
			anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
		}
		return ast.WalkContinue, nil
	})
	return links, anchors
}

// deadLinks lists the relative links that lead to no file or heading among files.
func deadLinks(files []entry) (dead []string) {
	links, anchors := map[string][]string{}, map[string][]string{}
	for _, f := range files {
		anchors[f.name] = nil
		if path.Ext(f.name) == ".md" {
			links[f.name], anchors[f.name] = outline(f.data)
		}
	}
	for _, f := range files {
		for _, link := range links[f.name] {
			u, err := url.Parse(link)
			if err == nil && u.IsAbs() {
				continue
			}
			file, anchor, _ := strings.Cut(link, "#")
			target := f.name
			if file != "" {
				target = path.Join(path.Dir(f.name), file)
			}
			if headings, ok := anchors[target]; !ok || anchor != "" && !slices.Contains(headings, anchor) {
				dead = append(dead, f.name+": "+link)
			}
		}
	}
	return dead
}

func TestDeadLinksAreFound(t *testing.T) {
	got := deadLinks([]entry{
		{name: "README.md", data: []byte("[a](docs/a.md#the-run-command) [b](https://example.com) ![c](c.png)")},
		{name: "docs/a.md", data: []byte("# The `run` command\n\n|a|\n|-|\n|[d](#absent) [e](../README.md)|\n")},
	})
	if want := []string{"README.md: c.png", "docs/a.md: #absent"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEveryLinkOfTheManualResolvesInTheArchive(t *testing.T) {
	t.Chdir("../..")
	files, err := manual()
	if err != nil || len(files) < len(documents) {
		t.Fatalf("got %d files, %v", len(files), err)
	}
	for _, link := range deadLinks(files) {
		t.Errorf("%s leads nowhere in the archive", link)
	}
}
