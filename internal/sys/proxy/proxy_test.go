package proxy

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"golang.org/x/net/http/httpproxy"
)

// The notation is that of WINHTTP_PROXY_INFO in Microsoft's documentation. No request is sent.
func TestChoice(t *testing.T) {
	const hub = "https://hub.example/org/repo"
	manual := setting{"proxy:8080", "*.Corp.example; 10.*;<local>"}
	for _, c := range []struct {
		system        setting
		env           httpproxy.Config
		address, want string
	}{
		{system: setting{}, address: hub},
		{system: manual, address: hub, want: "http://proxy:8080"},
		{system: manual, address: "https://mirror.corp.example:8443"},
		{system: manual, address: "http://10.1.2.3"},
		{system: manual, address: "http://mirror"},
		{system: manual, address: "http://127.0.0.1:1"},
		{system: manual, env: httpproxy.Config{NoProxy: "hub.example"}, address: hub},
		{system: manual, env: httpproxy.Config{NoProxy: "other"}, address: hub, want: "http://proxy:8080"},
		{system: manual, env: httpproxy.Config{HTTPSProxy: "named:1"}, address: hub, want: "http://named:1"},
		{system: setting{proxies: "http=a:1;https=b:2;socks=c:3"}, address: hub, want: "http://b:2"},
		{system: setting{proxies: "http=a:1;socks=c:3"}, address: hub, want: "socks5://c:3"},
		{system: setting{proxies: "http=a:1"}, address: hub},
		{system: setting{proxies: "https://first:1 second:2"}, address: hub, want: "https://first:1"},
	} {
		asked := 0
		ch := &chooser{env: c.env, system: func(*url.URL) setting {
			asked++
			return c.system
		}}
		for range 2 {
			proxy, err := ch.choose(httptest.NewRequestWithContext(t.Context(), http.MethodGet, c.address, nil))
			got := ""
			if proxy != nil {
				got = proxy.String()
			}
			if got != c.want || err != nil || asked > 1 {
				t.Errorf("%+v: got %q, %v, after asking the system %d times", c, got, err, asked)
			}
		}
	}
}

func TestCancellingDoesNotWaitForTheSystem(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	ch := &chooser{system: func(*url.URL) setting {
		cancel()
		<-t.Context().Done()
		return setting{}
	}}
	_, err := ch.choose(httptest.NewRequestWithContext(ctx, http.MethodGet, "https://hub.example", nil))
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
