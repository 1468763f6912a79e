package cli

import (
	"embed"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"strata/internal/hub"
)

//go:embed completion
var completionScripts embed.FS

type completionCommands struct {
	Completion completionCommand `cmd:"" help:"Print a script that makes a shell complete strata's commands."`
	Complete   completeCommand   `cmd:"" hidden:"" name:"complete-line"`
}

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish,powershell" help:"bash, zsh, fish or powershell."`
}

func (c *completionCommand) Run() error {
	script, err := completionScripts.ReadFile("completion/" + c.Shell)
	if err == nil {
		_, err = os.Stdout.Write(script)
	}
	return err
}

// completeCommand is what the scripts call. If it prints nothing, they complete file names.
type completeCommand struct {
	Line string `arg:"" help:"The command line up to the cursor."`
}

func (c *completeCommand) Run(ctx *kong.Context) error {
	for _, word := range completions(ctx.Model.Node, c.Line) {
		fmt.Println(word)
	}
	return nil
}

// completions returns the words that the last one of line could become.
func completions(root *kong.Node, line string) []string {
	words := strings.Fields(line)
	typed := "" // the beginning of the word at the cursor
	if len(words) > 1 && !strings.HasSuffix(line, " ") {
		typed = words[len(words)-1]
		words = words[:len(words)-1]
	}
	node := root
	flags := slices.Clone(root.Flags)
	arguments := 0
	var pending *kong.Flag // whose value comes next
	for _, word := range words[min(1, len(words)):] {
		flag := slices.IndexFunc(flags, func(f *kong.Flag) bool { return word == "--"+f.Name && !f.IsBool() })
		child := slices.IndexFunc(node.Children, func(n *kong.Node) bool {
			return n.Name == word || slices.Contains(n.Aliases, word)
		})
		switch {
		case word == "--": // the rest is a prompt, or another program's
			return nil
		case pending != nil:
			pending = nil
		case flag >= 0:
			pending = flags[flag]
		case child >= 0:
			node = node.Children[child]
			flags = append(flags, node.Flags...)
		case !strings.HasPrefix(word, "-"):
			arguments++
		}
	}
	var all []string
	switch {
	case pending != nil:
		all = choices(pending.Value, pending.PlaceHolder, typed)
	case strings.HasPrefix(typed, "-"):
		for _, flag := range flags {
			if !flag.Hidden {
				all = append(all, "--"+flag.Name)
			}
		}
	case len(node.Positional) > 0:
		if last := len(node.Positional) - 1; arguments <= last || node.Positional[last].IsSlice() {
			all = choices(node.Positional[min(arguments, last)], "", typed)
		}
	default:
		for _, child := range node.Children {
			if !child.Hidden {
				all = append(all, child.Name)
			}
		}
	}
	return slices.DeleteFunc(all, func(word string) bool { return !strings.HasPrefix(word, typed) })
}

// literalChoice matches the parts of a placeholder such as auto|N that stand for themselves.
var literalChoice = regexp.MustCompile(`[a-z][a-z0-9_-]*`)

func choices(value *kong.Value, placeholder, typed string) (all []string) {
	switch {
	case value.Enum != "":
		return value.EnumSlice()
	case value.Name == "model" && typed == "" && value.Flag != nil: // a file is as likely, so the shell lists those
	case value.Name == "model":
		for _, release := range hub.Catalogue() {
			all = append(all, release.Name)
		}
	case strings.Contains(placeholder, "|"):
		return literalChoice.FindAllString(placeholder, -1)
	}
	return all
}
