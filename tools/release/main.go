// Release builds the archives of a release, and their checksums. In the repository's root:
//
//	go run ./tools/release [-version v1.2.3] [-out dist] [-platforms linux/amd64,windows/amd64]
//
// The same commit, version and Go toolchain give the same bytes.
package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const program = "./cmd/strata"

// documents go into every archive, if they exist.
var documents = []string{"README.md", "LICENSE", "docs", "deploy"}

func main() {
	version := flag.String("version", "", "the version; by default, what 'git describe' says")
	out := flag.String("out", "dist", "the folder to write to")
	platforms := flag.String("platforms", "linux/amd64,linux/arm64,windows/amd64,darwin/arm64",
		"the systems to build for")
	flag.Parse()
	if err := release(*version, *out, strings.Split(*platforms, ",")); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func release(version, out string, platforms []string) error {
	if _, err := os.Stat(program); err != nil {
		return errors.New("run this in the repository's root")
	}
	described, _ := output(nil, "git", "describe", "--tags", "--always", "--dirty")
	version = cmp.Or(version, described)
	if !regexp.MustCompile(`^[\w.+-]+$`).MatchString(version) {
		return fmt.Errorf("%q is no version; give one with -version, such as v1.2.3", version)
	}
	// Files carry the commit's time, or else the earliest that a zip file can.
	committed, _ := output(nil, "git", "log", "-1", "--format=%ct")
	seconds, _ := strconv.ParseInt(committed, 10, 64)
	stamp := time.Unix(max(seconds, time.Date(1980, 1, 2, 0, 0, 0, 0, time.UTC).Unix()), 0).UTC()

	if err := os.MkdirAll(out, 0o777); err != nil {
		return err
	}
	var sums []byte
	for _, platform := range platforms {
		system, arch, _ := strings.Cut(platform, "/")
		files, err := contents(system, arch, version)
		if err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
		folder := fmt.Sprintf("strata-%s-%s-%s", version, strings.Replace(system, "darwin", "macos", 1), arch)
		name, write := folder+".tar.gz", writeTar
		if system == "windows" {
			name, write = folder+".zip", writeZip
		}
		var archive bytes.Buffer
		if err := write(&archive, folder, files, stamp); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(out, name), archive.Bytes(), 0o666); err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(archive.Bytes()), name)
		fmt.Println(filepath.Join(out, name))
	}
	return os.WriteFile(filepath.Join(out, "SHA256SUMS"), sums, 0o666)
}

// contents builds the program, and returns it with everything that goes with it.
func contents(system, arch, version string) ([]entry, error) {
	scratch, err := os.MkdirTemp("", "strata-release-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	name := "strata"
	if system == "windows" {
		name += ".exe"
	}
	// The kernels are chosen at run time, so the rest must not need a newer processor than the oldest.
	env := []string{"GOOS=" + system, "GOARCH=" + arch, "CGO_ENABLED=0", "GOAMD64=v1", "GOARM64=v8.0"}
	path := filepath.Join(scratch, name)
	linkFlags := "-ldflags=-s -w -X strata/internal/cli.released=" + version
	if _, err := output(env, "go", "build", "-trimpath", linkFlags, "-o", path, program); err != nil {
		return nil, err
	}
	binary, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	notices, err := licences(env)
	if err != nil {
		return nil, err
	}
	pages, err := manual()
	return append([]entry{{name, 0o755, binary}, {"THIRD-PARTY-LICENSES.txt", 0o644, notices}}, pages...), err
}

// manual reads the documents.
func manual() (files []entry, err error) {
	for _, root := range documents {
		err := filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
			if err != nil || d.IsDir() {
				return err
			}
			data, err := os.ReadFile(path)
			files = append(files, entry{filepath.ToSlash(path), 0o644, data})
			return err
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return files, nil
}

// output runs a command with env added to its environment, and returns what it prints.
func output(env []string, name string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(context.Background(), name, args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stderr = &stderr
	text, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %s", name, args[0], cmp.Or(strings.TrimSpace(stderr.String()), err.Error()))
	}
	return strings.TrimSpace(string(text)), nil
}
