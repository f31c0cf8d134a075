// Package awsconfig loads the AWS SDK's settings once, for the provider, the ledger and secrets alike.
package awsconfig

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go/logging"
)

// Loader returns the SDK's settings. The first call reads the environment and the shared files.
type Loader func() (aws.Config, error)

const (
	// idleConnections keeps a burst of events from opening a new connection for most calls.
	idleConnections = 128
	// credentialsTimeout ends a request for credentials. The SDK makes it without the caller's deadline, and every
	// later call waits for the same request.
	credentialsTimeout = 5 * time.Second
)

// New returns a Loader whose clients send their requests through wrap.
func New(wrap func(http.RoundTripper) http.RoundTripper) Loader {
	return sync.OnceValues(func() (aws.Config, error) {
		client := awshttp.NewBuildableClient().WithTimeout(credentialsTimeout).WithTransportOptions(func(t *http.Transport) {
			t.MaxIdleConns, t.MaxIdleConnsPerHost = 4*idleConnections, idleConnections
		})
		// The SDK's own log would put unstructured lines among ours.
		cfg, err := config.LoadDefaultConfig(context.Background(), config.WithHTTPClient(client),
			config.WithLogger(logging.Nop{}))
		if err != nil {
			return cfg, fmt.Errorf("load the AWS settings: %w", err)
		}
		// The sources of credentials keep that client. Other calls end by their callers' deadlines.
		client = cfg.HTTPClient.(*awshttp.BuildableClient).WithTimeout(0)
		// Wrapped only now, since AWS_CA_BUNDLE can be applied to the SDK's own client alone.
		cfg.HTTPClient = send(wrap(send(client.Do)).RoundTrip)
		return cfg, nil
	})
}

// send is both an SDK client and a transport.
type send func(*http.Request) (*http.Response, error)

func (s send) Do(r *http.Request) (*http.Response, error)        { return s(r) }
func (s send) RoundTrip(r *http.Request) (*http.Response, error) { return s(r) }
