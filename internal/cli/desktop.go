package cli

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// desktopLine returns the command line for a double-click on the program, or a model or config file dropped on it.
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
	disableQuickEdit()
	fmt.Fprintln(os.Stderr, versionLine())
	fmt.Fprintln(os.Stderr, "Close this window to stop the server. "+
		"`strata --help`, in a terminal, lists the other commands.")
	status := execute(args, func(c *commands) { go browseWhenReady(ctx, c.Serve.Host, c.Serve.Port) })
	cancel()
	if status != 0 && status != exitInterrupted {
		fmt.Fprint(os.Stderr, "Press Enter to close this window.")
		_, _ = bufio.NewReader(os.Stdin).ReadString('\n')
	}
	return status
}

// browseWhenReady opens the server's page once the model has loaded.
func browseWhenReady(ctx context.Context, host string, port int) {
	page := "http://" + localAddress(host, port) + "/"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, page+"health", nil)
	if err != nil || port == 0 {
		return
	}
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}} // which uses no proxy
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		response, err := client.Do(request)
		if err != nil {
			continue
		}
		response.Body.Close()
		if response.StatusCode == http.StatusOK {
			browse(page)
			return
		}
	}
}
