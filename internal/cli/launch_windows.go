package cli

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"golang.org/x/sys/windows"
)

// cmdSpecial matches the characters that mean something to cmd.exe, unless a caret comes before them.
var cmdSpecial = regexp.MustCompile(`[()%!^"<>&|]`)

// agentCommand also runs the batch files that npm installs in place of programs. Only cmd.exe runs those, and it reads
// their arguments twice: on its own command line, and where the file passes them on.
func agentCommand(program string, args []string) (*exec.Cmd, error) {
	if extension := strings.ToLower(filepath.Ext(program)); extension != ".cmd" && extension != ".bat" {
		return exec.CommandContext(context.Background(), program, args...), nil
	}
	line := `"` + program + `"`
	for _, arg := range args {
		if strings.ContainsAny(arg, "\r\n") {
			return nil, fmt.Errorf("%s cannot be given an argument with a line break; pipe that text in", program)
		}
		line += " " + cmdSpecial.ReplaceAllString(windows.EscapeArg(arg), "^^^$0")
	}
	system, err := windows.GetSystemDirectory()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(context.Background(), filepath.Join(system, "cmd.exe"))
	cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: `cmd.exe /d /v:off /s /c "` + line + `"`}
	return cmd, nil
}
