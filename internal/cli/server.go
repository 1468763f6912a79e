package cli

import (
	"fmt"
	"net/url"
	"strings"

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
