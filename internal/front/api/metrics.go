package api

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"strata/internal/contract"
	"strata/internal/front/generate"
)

const metricPrefix = "strata_"

// metrics are a server's figures for Prometheus.
type metrics struct {
	handler                  http.Handler
	requests                 *prometheus.CounterVec
	duration, firstToken     prometheus.Histogram
	promptSpeed, decodeSpeed prometheus.Histogram
}

func newMetrics(status func() contract.Status) *metrics {
	histogram := func(name, help string, least float64) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: metricPrefix + name, Help: help, Buckets: prometheus.ExponentialBuckets(least, 2, 16),
		})
	}
	m := &metrics{
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: metricPrefix + "requests_total",
			Help: "Finished requests, apart from successful GETs. Status 499 is a client that hung up.",
		}, []string{"route", "status"}),
		duration: histogram("request_duration_seconds", "Time that a request for tokens took.", 0.1),
		firstToken: histogram("time_to_first_token_seconds",
			"Time to an answer's first token, with any wait in the queue.", 0.05),
		promptSpeed: histogram("prompt_tokens_per_second",
			"Rate at which a request's uncached prompt tokens were read.", 1),
		decodeSpeed: histogram("decode_tokens_per_second", "Rate at which a request's answer was generated.", 0.25),
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.requests, m.duration, m.firstToken, m.promptSpeed, m.decodeSpeed)
	registry.MustRegister(engineCollector(status), collectors.NewGoCollector())
	m.handler = promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return m
}

func (m *metrics) observe(route string, status int, took time.Duration, u generate.Usage) {
	m.requests.WithLabelValues(route, strconv.Itoa(status)).Inc()
	if u.PromptTokens == 0 {
		return
	}
	for histogram, value := range map[prometheus.Histogram]float64{
		m.duration:    took.Seconds(),
		m.firstToken:  u.FirstToken.Seconds(),
		m.promptSpeed: u.PromptSpeed(),
		m.decodeSpeed: u.DecodeSpeed(),
	} {
		if value > 0 {
			histogram.Observe(value)
		}
	}
}

// engineCollector reports one snapshot of the engine for each scrape.
type engineCollector func() contract.Status

func (c engineCollector) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, out) }

func (c engineCollector) Collect(out chan<- prometheus.Metric) {
	report := func(kind prometheus.ValueType, name string, value float64, help string) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(metricPrefix+name, help, nil, nil), kind, value)
	}
	gauge := func(name string, value float64, help string) { report(prometheus.GaugeValue, name, value, help) }
	counter := func(name string, value int64, help string) {
		report(prometheus.CounterValue, name+"_total", float64(value), help)
	}
	s := c()
	ready := 0.0
	if s.Ready {
		ready = 1
	}
	gauge("ready", ready, "1 if the weights are loaded.")
	gauge("requests_running", float64(s.Running), "Requests that are being computed.")
	gauge("requests_queued", float64(s.Queued), "Requests that wait their turn.")
	counter("engine_restarts", int64(s.Restarts), "Times that the engine was started again.")
	counter("prompt_tokens", s.PromptTokens, "Prompt tokens, cached or not.")
	counter("cached_tokens", s.CachedTokens, "Prompt tokens that came from a saved prefix.")
	counter("generated_tokens", s.GeneratedTokens, "Tokens of answers.")
	counter("drafted_tokens", s.Drafted, "Tokens that were drafted.")
	counter("accepted_tokens", s.Accepted, "Drafted tokens that were right.")
	counter("pictures_encoded", s.PicturesEncoded, "Pictures that the vision tower has read.")
	counter("expert_lookups", s.ExpertLookups, "Uses of an expert.")
	counter("expert_vram_hits", s.ExpertHits, "Uses of an expert that was in VRAM.")
	counter("table_rows_asked", s.Table.RowsAsked, "Rows of the n-gram table that requests needed.")
	counter("table_rows_read", s.Table.RowsRead, "Rows of the n-gram table that came from the drive.")
	counter("table_reads", s.Table.Reads, "Reads of rows from the drive.")
	counter("table_read_bytes", s.Table.BytesRead, "Bytes of those reads.")
	gauge("table_ram_bytes", float64(s.Table.BytesInRAM), "The part of the n-gram table that is in RAM.")
	gauge("prefix_cache_ram_bytes", float64(s.Cache.RAM), "Memory of running sequences and saved prefixes.")
	gauge("prefix_cache_disk_bytes", float64(s.Cache.Disk), "Saved prefixes in the state folder.")
}
