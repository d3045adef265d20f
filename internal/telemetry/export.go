package telemetry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"sandbar/internal/settings"
)

// exportSettings are OpenTelemetry's standard variables. The standard's default
// endpoint is not taken: spans go only where an operator sends them.
type exportSettings struct {
	Endpoint       string `env:"OTEL_EXPORTER_OTLP_ENDPOINT"`
	TracesEndpoint string `env:"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"`
	Protocol       string `env:"OTEL_EXPORTER_OTLP_PROTOCOL" envDefault:"http/protobuf"`
	Headers        string `env:"OTEL_EXPORTER_OTLP_HEADERS"`
	// TimeoutMillis is short because a Lambda's reply waits for its spans.
	TimeoutMillis int `env:"OTEL_EXPORTER_OTLP_TIMEOUT" envDefault:"1500"`
}

// provider is a tracer provider that knows how long its collector may take.
type provider struct {
	*sdk.TracerProvider
	timeout time.Duration
}

// Start sends the process's log to out, and its spans to the collector that the
// environment names, if any. The log works even after an error.
func Start(service string, out io.Writer) error {
	slog.SetDefault(NewLogger(out))
	to, err := newCollector(os.Environ())
	if to == nil {
		return err
	}
	ctx := context.Background()
	source, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", service)), resource.WithHost(), resource.WithFromEnv())
	if err != nil {
		return fmt.Errorf("read OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	exporter, err := otlptrace.New(ctx, to)
	if err != nil {
		return fmt.Errorf("start the trace exporter: %w", err)
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { slog.Warn("cannot export spans", "error", err) }))
	otel.SetTracerProvider(provider{sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(source)), to.client.Timeout})
	return nil
}

// Flush exports the spans that have ended, before the process is frozen or exits.
func Flush() {
	if active, ok := otel.GetTracerProvider().(provider); ok {
		ctx, cancel := context.WithTimeout(context.Background(), active.timeout)
		defer cancel()
		if err := active.ForceFlush(ctx); err != nil {
			otel.Handle(err)
		}
	}
}

// collector is an OTLP/HTTP client. OpenTelemetry's own would link gRPC into every Lambda.
type collector struct {
	url    string
	header http.Header
	client http.Client
}

// newCollector returns nil if environ names no endpoint. Its errors quote no
// endpoint or header, which can hold a credential.
func newCollector(environ []string) (*collector, error) {
	set, err := settings.Parse[exportSettings](environ)
	if err != nil || set.Endpoint == "" && set.TracesEndpoint == "" {
		return nil, err
	}
	to := &collector{url: set.TracesEndpoint, header: http.Header{}}
	if to.url == "" {
		to.url = strings.TrimSuffix(set.Endpoint, "/") + "/v1/traces"
	}
	to.client.Timeout = time.Duration(set.TimeoutMillis) * time.Millisecond
	switch parsed, err := url.Parse(to.url); {
	case err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https":
		return nil, errors.New("OTEL_EXPORTER_OTLP_ENDPOINT or OTEL_EXPORTER_OTLP_TRACES_ENDPOINT is not an http or https URL")
	case set.Protocol != "http/protobuf":
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q; only http/protobuf is supported", set.Protocol)
	case set.TimeoutMillis <= 0:
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_TIMEOUT is %d; it must be a positive number of milliseconds", set.TimeoutMillis)
	}
	for pair := range strings.FieldsFuncSeq(set.Headers, func(r rune) bool { return r == ',' }) {
		name, escaped, ok := strings.Cut(pair, "=")
		value, err := url.PathUnescape(strings.TrimSpace(escaped))
		if !ok || err != nil {
			return nil, errors.New("OTEL_EXPORTER_OTLP_HEADERS must be name=value pairs, percent-encoded and joined by commas")
		}
		to.header.Add(strings.TrimSpace(name), value)
	}
	to.header.Set("Content-Type", "application/x-protobuf")
	return to, nil
}

func (*collector) Start(context.Context) error { return nil }
func (*collector) Stop(context.Context) error  { return nil }

func (c *collector) UploadTraces(ctx context.Context, spans []*otlp.ResourceSpans) error {
	// On the wire, TracesData is the same as ExportTraceServiceRequest.
	body, err := proto.Marshal(&otlp.TracesData{ResourceSpans: spans})
	if err != nil {
		return fmt.Errorf("encode spans: %w", err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = c.header.Clone()
	response, err := c.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("the collector answered %s", response.Status)
	}
	return nil
}
