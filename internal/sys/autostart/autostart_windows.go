package autostart

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"unicode/utf16"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/registry"
)

// The Run key is used in place of a scheduled task, which gets a low priority for the CPU and the drive.
const (
	runKey = `Software\Microsoft\Windows\CurrentVersion\Run`
	// approvalKey has the switches of Task Manager's list of startup apps. An odd first byte means off.
	approvalKey = `Software\Microsoft\Windows\CurrentVersion\Explorer\StartupApproved\Run`
	valueName   = "strata"
	// maxCommand is the documented limit of a Run value.
	maxCommand = 260
)

// Register replaces any earlier entry.
func Register(_ context.Context, e Entry) error {
	command := `"` + e.Program + `" ` + windows.ComposeCommandLine(e.Launch)
	if n := len(utf16.Encode([]rune(command))); n > maxCommand {
		return fmt.Errorf("the command has %d characters, and Windows starts none over %d; "+
			"move the program to a shorter path", n, maxCommand)
	}
	key, _, err := registry.CreateKey(registry.CURRENT_USER, runKey, registry.SET_VALUE)
	if err != nil {
		return fmt.Errorf(`HKCU\%s: %w`, runKey, err)
	}
	defer key.Close()
	if err := key.SetStringValue(valueName, command); err != nil {
		return fmt.Errorf(`HKCU\%s: %w`, runKey, err)
	}
	return deleteValue(approvalKey)
}

// Unregister removes the entry, if there is one. What is running goes on.
func Unregister(context.Context) error {
	return errors.Join(deleteValue(runKey), deleteValue(approvalKey))
}

func deleteValue(path string) error {
	key, err := registry.OpenKey(registry.CURRENT_USER, path, registry.SET_VALUE)
	if err == nil {
		defer key.Close()
		err = key.DeleteValue(valueName)
	}
	if err != nil && !errors.Is(err, registry.ErrNotExist) {
		return fmt.Errorf(`HKCU\%s: %w`, path, err)
	}
	return nil
}

// value returns nothing if there is no such value.
func value(path string) []byte {
	key, err := registry.OpenKey(registry.CURRENT_USER, path, registry.QUERY_VALUE)
	if err != nil {
		return nil
	}
	defer key.Close()
	data := make([]byte, 4*maxCommand)
	n, _, err := key.GetValue(valueName, data)
	if err != nil {
		return nil
	}
	return data[:n]
}

// Registered looks for the entry.
func Registered(context.Context) Registration {
	if len(value(runKey)) == 0 {
		return Registration{}
	}
	approval := value(approvalKey)
	return Registration{Where: `HKCU\` + runKey + `\` + valueName, Disabled: len(approval) > 0 && approval[0]%2 == 1}
}

// Start starts the entry now, in the background.
func Start(_ context.Context, e Entry) error { return detach(e) }

// Detached gives the process no console, and so no window.
func Detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS | windows.CREATE_NEW_PROCESS_GROUP}
}
