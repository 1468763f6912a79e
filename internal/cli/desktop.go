package cli

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// desktopLine returns the command line for a start by double-click, or by a model or config file dropped on the program.
func desktopLine(args []string) (line []string, ok bool) {
	if len(args) > 1 || !ownsConsole() {
		return nil, false
	}
	if len(args) == 0 {
		return []string{"serve"}, true
	}
	flag := "--model"
	if strings.EqualFold(filepath.Ext(args[0]), ".json") {
		flag = "--config"
	}
	return []string{"serve", flag, args[0]}, filepath.IsAbs(args[0])
}

// fromDesktop serves in a window that closes with the process.
func fromDesktop(args []string) int {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stopFreezing()
	fmt.Fprintln(os.Stderr, versionLine()+"\nClose this window to stop the server. `strata --help`, in a terminal, lists the other commands.")
	status := execute(args, func(c *commands) { go browseWhenReady(ctx, c.Serve.Host, c.Serve.Port) })
	if cancel(); status != 0 && status != exitInterrupted {
		fmt.Fprint(os.Stderr, "Press Enter to close this window.")
		_, _ = bufio.NewReader(os.Stdin).ReadString('\n')
	}
	return status
}

// browseWhenReady opens the server's page once the model has loaded.
func browseWhenReady(ctx context.Context, host string, port int) {
	if host = strings.Trim(host, "[]"); host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	page := "http://" + net.JoinHostPort(host, strconv.Itoa(port)) + "/"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, page+"health", nil)
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}} // and no proxy
	for err == nil && port != 0 {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		if response, err := client.Do(request); err == nil {
			if response.Body.Close(); response.StatusCode == http.StatusOK {
				browse(page)
				return
			}
		}
	}
}
