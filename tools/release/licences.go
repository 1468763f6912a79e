package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// webLicences is written with the web page's bundle, for the libraries in it.
const webLicences = "internal/front/web/dist/assets"

var licenceName = regexp.MustCompile(`(?i)(^|[-_.])((un)?licen[cs]es?|copying|notice|patents)([-_.]|$)`)

// licences gathers the licences of all that is built into the program for a platform. A missing one is an error.
func licences(env []string) (text []byte, err error) {
	const format = `{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}{{"\t"}}{{.Dir}}{{end}}{{end}}`
	modules, err := output(env, "go", "list", "-deps", "-f", format, program)
	if err != nil {
		return nil, err
	}
	root, err := output(env, "go", "env", "GOROOT")
	if err != nil {
		return nil, err
	}
	parts := slices.Compact(slices.Sorted(strings.SplitSeq(modules, "\n")))
	for _, part := range append(parts, "Go\t"+root, "The web page's libraries\t"+webLicences) {
		name, dir, ok := strings.Cut(part, "\t")
		if !ok {
			continue
		}
		found, err := licencesIn(dir)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		text = fmt.Appendf(text, "%s\n%s\n%[1]s\n\n%[3]s", strings.Repeat("=", 78), name, found)
	}
	return text, nil
}

func licencesIn(dir string) (text []byte, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		if !e.IsDir() && licenceName.MatchString(e.Name()) && filepath.Ext(e.Name()) != ".go" {
			data, err := os.ReadFile(filepath.Join(dir, e.Name()))
			if err != nil {
				return nil, err
			}
			text = fmt.Appendf(text, "%s\n\n", strings.TrimSpace(string(data)))
		}
	}
	if text == nil {
		return nil, fmt.Errorf("%s has no licence file", dir)
	}
	return text, nil
}
