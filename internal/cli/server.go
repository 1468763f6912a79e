package cli

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"strata/internal/files/gguf"
	"strata/internal/files/storage"
	"strata/internal/hub"
	"strata/internal/text/shell"
	"strata/internal/tools/client"
)

// serverFlags find a running server. Like serve's flags of the same names, they can come from the configuration.
type serverFlags struct {
	URL    string `placeholder:"URL" help:"The server's address, in place of --host and --port."`
	Host   string `default:"127.0.0.1" help:"The server's host."`
	Port   int    `default:"8080" help:"The server's port."`
	APIKey string `placeholder:"KEY" help:"The server's key."`
}

func (f *serverFlags) client() (client.Client, error) {
	address := strings.TrimSuffix(strings.TrimRight(f.URL, "/"), "/v1")
	if address == "" {
		address = localAddress(f.Host, f.Port)
	}
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	if u, err := url.Parse(address); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return client.Client{}, fmt.Errorf("%q is not a server's address, such as http://127.0.0.1:8080", address)
	}
	return client.Client{URL: address, Key: f.APIKey}, nil
}

// withServer calls use once the server has shown that it is ours, so that no other program is sent a command.
func (f *serverFlags) withServer(use func(context.Context, client.Client, client.Status) error) error {
	ctx, interrupts := watchInterrupts()
	defer interrupts.close()
	server, err := f.client()
	if err != nil {
		return err
	}
	status, err := server.Status(ctx)
	if err != nil {
		return err
	}
	return use(ctx, server, status)
}

// awaitStatus returns the first status that is good enough, and shows the progress until then.
func awaitStatus(
	ctx context.Context, server client.Client, status client.Status, enough func(client.Status) bool,
) (_ client.Status, err error) {
	line := newProgressLine(os.Stderr)
	defer line.clear()
	for err == nil && !enough(status) {
		line.show(describeState(status))
		select {
		case <-ctx.Done():
			return status, ctx.Err()
		case <-time.After(progressPeriod):
		}
		status, err = server.Status(ctx)
	}
	return status, err
}

// isServed reports whether a name, as the user gave it, stands for a server's model.
func isServed(ctx context.Context, name string, m client.Model, stateDir string) bool {
	if _, missing := os.Stat(name); missing != nil && strings.EqualFold(name, m.Name) {
		return true
	}
	local, err := hub.Local(ctx, name, hub.Options{StateDir: stateDir, Progress: os.Stderr})
	if err != nil {
		return false
	}
	// Any shard names a model.
	return storage.SameFile(local.Path, m.Path) || storage.SameFile(firstShard(local.Path), firstShard(m.Path))
}

func firstShard(path string) string {
	shard, ok := gguf.ParseShard(path)
	if !ok {
		return path
	}
	return shard.Path(1)
}

// isGiven reports whether a flag is on the command line itself.
func (c *configuration) isGiven(flag string) bool {
	_, ok := c.layers[0].Settings[flag]
	return ok
}

// givenOf returns those of a struct's flags that are on the command line.
func (c *configuration) givenOf(flags any, except ...string) (names []string) {
	for _, flag := range kong.Must(flags, helpTexts).Model.Flags {
		if c.isGiven(flag.Name) && !slices.Contains(except, flag.Name) {
			names = append(names, "--"+flag.Name)
		}
	}
	return names
}

// notef tells the user something on standard error.
func notef(format string, args ...any) {
	fmt.Fprintln(os.Stderr, shell.Printable(fmt.Sprintf(format, args...)))
}
