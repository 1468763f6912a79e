// Package proxy chooses the proxy for a request to the internet.
package proxy

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/http/httpproxy"
)

// setting is what the system says about one address, in Windows' notation.
type setting struct {
	// proxies lists [scheme=][scheme://]host[:port], where the first scheme is that of the requests.
	proxies string
	// bypass lists patterns of hosts, and "<local>" for those without a dot.
	bypass string
}

// Chooser returns a function for http.Transport's Proxy. It follows HTTPS_PROXY and HTTP_PROXY if either is set, and
// otherwise, on Windows, the user's proxy settings. NO_PROXY holds for both.
func Chooser() func(*http.Request) (*url.URL, error) {
	c := &chooser{env: *httpproxy.FromEnvironment(), system: systemSetting}
	return c.choose
}

type chooser struct {
	env    httpproxy.Config
	system func(address *url.URL) setting
	// known has a func() setting for each scheme and host, since finding a setup script can take seconds.
	known sync.Map
}

func (c *chooser) choose(req *http.Request) (*url.URL, error) {
	if c.env.HTTPSProxy != "" || c.env.HTTPProxy != "" {
		return c.env.ProxyFunc()(req.URL)
	}
	through := func(proxy string) (*url.URL, error) {
		config := httpproxy.Config{HTTPSProxy: proxy, HTTPProxy: proxy, NoProxy: c.env.NoProxy}
		return config.ProxyFunc()(req.URL)
	}
	if proxy, _ := through("any"); proxy == nil {
		return through("") // the address is this machine's, or in NO_PROXY
	}
	s, err := c.ask(req.Context(), &url.URL{Scheme: req.URL.Scheme, Host: req.URL.Host, Path: "/"})
	if err != nil {
		return nil, err
	}
	return through(s.proxyFor(req.URL))
}

// ask stops waiting when ctx ends, though the system's call can't be interrupted.
func (c *chooser) ask(ctx context.Context, address *url.URL) (setting, error) {
	once, _ := c.known.LoadOrStore(address.String(), sync.OnceValue(func() setting { return c.system(address) }))
	answer := make(chan setting, 1)
	go func() { answer <- once.(func() setting)() }()
	select {
	case s := <-answer:
		return s, nil
	case <-ctx.Done():
		return setting{}, context.Cause(ctx)
	}
}

// proxyFor returns nothing for a direct connection.
func (s setting) proxyFor(address *url.URL) string {
	host := strings.ToLower(address.Hostname())
	for _, pattern := range entries(strings.ToLower(s.bypass)) {
		matches, _ := path.Match(pattern, host)
		if matches || pattern == "<local>" && !strings.Contains(host, ".") {
			return ""
		}
	}
	byScheme := map[string]string{}
	for _, entry := range slices.Backward(entries(s.proxies)) { // the first of several is used
		scheme, proxy, found := strings.Cut(entry, "=")
		if !found {
			scheme, proxy = "", entry
		}
		byScheme[strings.ToLower(scheme)] = proxy
	}
	if socks := byScheme["socks"]; socks != "" && !strings.Contains(socks, "://") {
		byScheme["socks"] = "socks5://" + socks
	}
	return cmp.Or(byScheme[address.Scheme], byScheme[""], byScheme["socks"])
}

func entries(list string) []string { return strings.Fields(strings.ReplaceAll(list, ";", " ")) }
