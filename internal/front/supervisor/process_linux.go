package supervisor

import (
	"fmt"
	"os"
	"regexp"
	"syscall"
)

// executable is this very program, even if an upgrade has replaced its file.
func executable() (string, error) { return "/proc/self/exe", nil }

func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }

// becomeEngine names the process, which would otherwise be listed as "exe".
func becomeEngine() { _ = os.WriteFile("/proc/self/comm", []byte("strata-engine"), 0) }

// killed matches a zombie, or SIGKILL's bit (0x100) among the pending signals.
var killed = regexp.MustCompile(`(?m)^(State:\s+Z|(Sig|Shd)Pnd:\s+[0-9a-f]*[13579bdf][0-9a-f]{2}$)`)

// dying reports whether the process has been killed, but can't exit because one of its threads waits for a drive.
func (p *process) dying() bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.pid()))
	return killed.Match(status)
}
