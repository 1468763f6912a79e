package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"strata/internal/front/api"
	"strata/internal/text/shell"
)

const (
	// probeLimit is how long the program that has a port gets to say that it is strata.
	probeLimit = 2 * time.Second
	// maxStatusBytes is many times what /status takes.
	maxStatusBytes = 1 << 20
)

// occupant is what /status tells of the server that has a port.
type occupant struct {
	Version string
	Model   struct{ Name string }
	Engine  struct{ Restarts *int }
}

// explainTakenPort asks who has the port.
func (c *httpFlags) explainTakenPort(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	page := "http://" + localAddress(c.Host, c.Port) + "/"
	model, isStrata := askWhoServes(ctx, page, "")
	if !isStrata {
		return fmt.Errorf("port %d is already in use on %s; "+
			"stop the program that has it, or choose another with --port", c.Port, c.Host)
	}
	if model == "" && c.APIKey != "" { // only strata is shown the key
		model, _ = askWhoServes(ctx, page, c.APIKey)
	}
	serving := "is running"
	if model != "" {
		serving = "serves " + shell.Name(model)
	}
	return fmt.Errorf("port %d is already in use by strata, which %s at %s; "+
		"`strata load MODEL%[4]s` switches its model, `strata stop%[4]s` ends it, and another --port starts a second",
		c.Port, serving, page, portFlag(c.Port))
}

func askWhoServes(ctx context.Context, page, key string) (model string, isStrata bool) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, page+"status", nil)
	if err != nil {
		return "", false
	}
	request.Header.Set("X-Api-Key", key)
	// A bare transport uses no proxy and follows no redirect.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return "", false
	}
	defer response.Body.Close()
	var o occupant
	_ = json.NewDecoder(io.LimitReader(response.Body, maxStatusBytes)).Decode(&o) // any other reply says nothing
	// The first release sends no Server header, and is known by its fields.
	return o.Model.Name, response.Header.Get("Server") == api.Name || o.Version != "" && o.Engine.Restarts != nil
}
