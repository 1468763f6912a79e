package proxy

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
)

func TestASetupScriptIsRun(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/x-ns-proxy-autoconfig")
		_, _ = io.WriteString(w, `function FindProxyForURL(url, host) {
			return host == "hub.example" ? "PROXY 127.0.0.1:3128" : "DIRECT";
		}`)
	}))
	defer server.Close()
	for host, want := range map[string]string{"hub.example": "127.0.0.1:3128", "other.example": ""} {
		address := &url.URL{Scheme: "https", Host: host, Path: "/"}
		if s, ok := runScript(address, false, server.URL+"/proxy.pac"); !ok || s.proxyFor(address) != want {
			t.Errorf("%s: got %+v, %v, want %q", host, s, ok, want)
		}
	}
}
