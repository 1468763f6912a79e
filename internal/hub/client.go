package hub

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"strata/internal/sys/proxy"
)

// client speaks to a Hugging Face hub.
type client struct {
	env    environment
	http   *http.Client
	report *reporter
	sleep  func(context.Context, time.Duration) error
	// hurried is set when a model that is here will do in place of the one being fetched.
	hurried bool
	// answered is set once any request has had a response.
	answered atomic.Bool
	// unavailable, once set, is returned for every listing without asking the hub.
	unavailable error
}

func newClient(env environment, report *reporter) *client {
	c := &client{env: env, report: report, sleep: sleep}
	// Without HTTP/2 each request has a connection of its own, so a stalled one holds up no other.
	transport := &http.Transport{
		Proxy:               proxy.Chooser(),
		MaxIdleConnsPerHost: connections,
		Protocols:           new(http.Protocols),
	}
	transport.Protocols.SetHTTP1(true)
	endpoint, err := url.Parse(env.endpoint)
	switch {
	case env.offline:
		c.unavailable = errors.New("the model is not in the cache, and HF_HUB_OFFLINE forbids a download")
	case err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https":
		c.unavailable = errors.New("HF_ENDPOINT is not an http or https address")
	}
	c.http = &http.Client{Transport: &authorizer{transport, endpoint, env.token}}
	return c
}

// authorizer adds the token to requests for the hub itself, and so not to a redirect to a content
// network. net/http's own rule would let it through to subdomains and other ports.
type authorizer struct {
	*http.Transport
	hub   *url.URL
	token string
}

func (a *authorizer) RoundTrip(req *http.Request) (*http.Response, error) {
	if a.token != "" && req.URL.Scheme == a.hub.Scheme && strings.EqualFold(req.URL.Host, a.hub.Host) {
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", "Bearer "+a.token)
	}
	return a.Transport.RoundTrip(req)
}

// host names the hub in messages, without any password in its address.
func (c *client) host() string {
	if endpoint, err := url.Parse(c.env.endpoint); err == nil {
		return endpoint.Host
	}
	return "the hub"
}

// byteRange is the bytes from one offset up to another, which is excluded. A to of 0 means the end of the file.
type byteRange struct{ from, to int64 }

// get requests a range of address, and hands a good response to read.
// A connection that is silent for too long, at any stage, is dropped.
func (c *client) get(ctx context.Context, address string, want byteRange, read func(*http.Response) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(c.env.stall, func() { cancel(fmt.Errorf("nothing arrived for %v", c.env.stall)) })
	defer stall.Stop()

	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	req.Header.Set("User-Agent", "strata")
	if want.to > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", want.from, want.to-1))
	} else if want.from > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", want.from))
	}
	resp, err := c.http.Do(req)
	if err != nil {
		// url.Error is unwrapped because it would print a signed address hundreds of characters long.
		err = fmt.Errorf("cannot reach %s: %w", c.host(), cmp.Or(context.Cause(ctx), errors.Unwrap(err), err))
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
			return err
		}
		return transientError{error: err}
	}
	defer resp.Body.Close()
	c.answered.Store(true)
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusPartialContent {
		return c.refusal(resp)
	}
	resp.Body = &watchedBody{
		ReadCloser: resp.Body,
		alive:      func() { stall.Reset(c.env.stall) },
		cause:      func() error { return context.Cause(ctx) },
	}
	return read(resp)
}

// watchedBody calls alive before each read, and marks a failed read as transient.
type watchedBody struct {
	io.ReadCloser
	alive func()
	cause func() error
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.alive()
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = dropped(cmp.Or(b.cause(), err))
	}
	return n, err
}

func dropped(cause error) error {
	return transientError{error: fmt.Errorf("the connection was lost: %w", cause)}
}

var errGated = errors.New("the repository is gated: accept its terms on its Hugging Face page, " +
	"and set HF_TOKEN to that account's token")

// refusal explains a response that is not a success.
func (c *client) refusal(resp *http.Response) error {
	code, status := resp.Header.Get("X-Error-Code"), resp.StatusCode
	detail := resp.Header.Get("X-Error-Message")
	if detail == "" {
		// A proxy may say in plain text why it refuses.
		if body, _ := io.ReadAll(io.LimitReader(resp.Body, 200)); !strings.Contains(string(body), "<") {
			detail = strings.TrimSpace(string(body))
		}
	}
	answer := fmt.Sprintf("%s answered %d %s", resp.Request.URL.Host, status, http.StatusText(status))
	answer = join(answer, ": ", printable(detail))
	switch {
	case code == "GatedRepo":
		return errGated
	case code == "RevisionNotFound":
		return errors.New("the repository has no such revision")
	case code == "RepoNotFound" || status == http.StatusUnauthorized:
		// The hub answers alike for a private repository and for none.
		hint := "a private one needs HF_TOKEN"
		if c.env.token != "" {
			hint = "or else the token is invalid or may not read it"
		}
		return fmt.Errorf("no such file or folder, and %s has no such repository (%s)", c.host(), hint)
	case status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= 500:
		return transientError{errors.New(answer), askedWait(resp.Header)}
	default:
		return errors.New(answer)
	}
}
