//go:build !windows

package cli

import (
	"context"
	"os/exec"
)

func agentCommand(program string, args []string) (*exec.Cmd, error) {
	return exec.CommandContext(context.Background(), program, args...), nil
}
