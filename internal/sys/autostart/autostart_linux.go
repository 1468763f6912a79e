package autostart

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
)

// name leaves strata.service to a user who writes their own.
const (
	name = "strata-autostart"
	unit = name + ".service"
)

const unitText = `# Written by 'strata autostart on', and removed by 'strata autostart off'.
[Unit]
Description=strata inference server
StartLimitIntervalSec=600
StartLimitBurst=5

[Service]
ExecStart=%s
# 'strata stop' ends the server with status 0, so it stays stopped.
Restart=on-failure
RestartSec=10
# The server stops its engine itself, and restarts one that the system kills for memory.
KillMode=mixed
OOMPolicy=continue

[Install]
WantedBy=default.target
`

const desktopText = `# Written by 'strata autostart on', and removed by 'strata autostart off'.
[Desktop Entry]
Type=Application
Name=strata
Comment=Inference server
Exec=%s
Terminal=false
`

// paths are those of the systemd unit and of the desktop's autostart entry. Only one of the two is in use.
func paths() (unitPath, desktopPath string, err error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "systemd", "user", unit), filepath.Join(dir, "autostart", name+".desktop"), err
}

func systemctl(ctx context.Context, args ...string) error {
	out, err := exec.CommandContext(ctx, "systemctl", append([]string{"--user"}, args...)...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("systemctl --user %s: %s", args[0], cmp.Or(strings.TrimSpace(string(out)), err.Error()))
	}
	return nil
}

// Register replaces any earlier entry. It uses systemd if that runs for this user, and otherwise the desktop.
func Register(ctx context.Context, e Entry) error {
	unitPath, desktopPath, err := paths()
	if err != nil {
		return err
	}
	if systemctl(ctx, "show-environment") != nil {
		if err := write(desktopPath, fmt.Sprintf(desktopText, commandLine(e, quoteForDesktop))); err != nil {
			return err
		}
		return removeUnit(ctx, unitPath)
	}
	existed := exists(unitPath)
	if err := write(unitPath, fmt.Sprintf(unitText, commandLine(e, quoteForSystemd))); err != nil {
		return err
	}
	// By its path, since systemd may not have this shell's XDG_CONFIG_HOME. Enabling also reloads it.
	if err := systemctl(ctx, "enable", unitPath); err != nil {
		if !existed {
			_ = remove(unitPath)
		}
		return err
	}
	return remove(desktopPath)
}

// Unregister removes the entry, if there is one. What is running goes on.
func Unregister(ctx context.Context) error {
	unitPath, desktopPath, err := paths()
	if err != nil {
		return err
	}
	return errors.Join(removeUnit(ctx, unitPath), remove(desktopPath))
}

func removeUnit(ctx context.Context, path string) error {
	if !exists(path) {
		return nil
	}
	// If systemd is out of reach, as under su, removing the file and its link does the same.
	_ = systemctl(ctx, "disable", unit)
	err := errors.Join(remove(path), remove(filepath.Join(filepath.Dir(path), "default.target.wants", unit)))
	_ = systemctl(ctx, "daemon-reload")
	return err
}

// switchedOff is what desktops' settings write in an entry.
var switchedOff = regexp.MustCompile(`(?m)^(Hidden=true|X-GNOME-Autostart-enabled=false)`)

// Registered looks for the entry.
func Registered(ctx context.Context) Registration {
	unitPath, desktopPath, err := paths()
	if err != nil {
		return Registration{}
	}
	if exists(unitPath) {
		disabled := systemctl(ctx, "show-environment") == nil && systemctl(ctx, "is-enabled", unit) != nil
		return Registration{Where: unitPath, Disabled: disabled}
	}
	if text, err := os.ReadFile(desktopPath); err == nil {
		return Registration{Where: desktopPath, Disabled: switchedOff.Match(text)}
	}
	return Registration{}
}

// Start starts the entry now, in the background.
func Start(ctx context.Context, e Entry) error {
	if unitPath, _, err := paths(); err != nil || !exists(unitPath) {
		return detach(e)
	}
	_ = systemctl(ctx, "reset-failed", unit) // after five failures, systemd would refuse
	return systemctl(ctx, "start", unit)
}

// Detached gives the process a session of its own, and so no terminal.
func Detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// commandLine goes through the shell if the program's path has a character that systemd or a desktop accepts only in an
// argument.
func commandLine(e Entry, quote func(string) string) string {
	words := append([]string{e.Program}, e.Run...)
	if strings.ContainsAny(e.Program, "\"'\\$%=*?[\n\r\t") {
		words = append([]string{"/bin/sh", "-c", `exec "$0" "$@"`}, words...)
	}
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = `"` + quote(word) + `"`
		}
	}
	return strings.Join(words, " ")
}

var (
	plainWord = regexp.MustCompile(`^[\w./-]+$`)
	// The rules are in systemd.service(5), under "Command lines".
	quoteForSystemd = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", "$$", "%", "%%", "\n", `\n`, "\r", `\r`).Replace
	// The Desktop Entry Specification undoes backslashes twice: in the value, and then in each quoted argument.
	quoteForDesktop = strings.NewReplacer(
		`\`, `\\\\`, `"`, `\\"`, "$", `\\$`, "`", "\\\\`", "%", "%%", "\n", `\n`, "\r", `\r`).Replace
)

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func write(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(text), 0o644)
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
