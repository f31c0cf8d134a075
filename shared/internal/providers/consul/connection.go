package consul

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/shared/internal/resource"
)

// connection is the way to Consul: what a spec sets on top of the CONSUL_* environment variables.
// It is part of a Ref's locator.
type connection struct {
	Agent         string          `json:"agent,omitempty"           alias:"host" muster:"id,static,instance" default:"CONSUL_HTTP_ADDR" doc:"The agent to talk to, as host, host:port or a URL."`
	Port          int             `json:"port,omitempty"            min:"1" max:"65535" muster:"id,static" default:"8500" doc:"The agent's port, if agent has none. The service's port is service_port."`
	Scheme        string          `json:"scheme,omitempty"          enum:"http,https" muster:"id,static" default:"that of CONSUL_HTTP_ADDR and CONSUL_HTTP_SSL" doc:"The scheme, if agent has none."`
	Datacenter    string          `json:"datacenter,omitempty"      muster:"id,static" default:"the agent's" doc:"The datacenter whose catalog holds the entry."`
	Namespace     string          `json:"namespace,omitempty" pattern:"^[A-Za-z0-9]([-A-Za-z0-9]{0,62}[A-Za-z0-9])?$" muster:"id,static" default:"CONSUL_NAMESPACE" doc:"The namespace, in Consul Enterprise."`
	Partition     string          `json:"partition,omitempty" pattern:"^[A-Za-z0-9]([-A-Za-z0-9]{0,62}[A-Za-z0-9])?$" muster:"id,static" default:"CONSUL_PARTITION" doc:"The admin partition, in Consul Enterprise."`
	Token         resource.Secret `json:"token,omitempty"           muster:"id,static" default:"CONSUL_HTTP_TOKEN" doc:"A reference to the ACL token."`
	CAPath        string          `json:"ca_path,omitempty"         alias:"ca_file" muster:"id,static" default:"CONSUL_CACERT" doc:"A PEM file of the authorities to trust."`
	ClientCert    string          `json:"client_cert,omitempty"     muster:"id,static" default:"CONSUL_CLIENT_CERT" doc:"A PEM file with the client's certificate."`
	ClientKey     string          `json:"client_key,omitempty"      muster:"id,static" default:"CONSUL_CLIENT_KEY" doc:"A PEM file with that certificate's key."`
	TLSServerName string          `json:"tls_server_name,omitempty" muster:"id,static" default:"CONSUL_TLS_SERVER_NAME" doc:"The name to expect in the agent's certificate."`
	ValidateCerts *bool           `json:"validate_certs,omitempty"  muster:"id,static" default:"true" doc:"Verify the agent's certificate."`
}

const defaultPort = 8500

// Service implements resource.Served: each agent can be slow on its own.
func (c connection) Service(use resource.Usage) resource.Service {
	if use.Dynamic("agent") {
		return resource.Service{Name: "on the instances"}
	}
	service := resource.Service{Width: maxConnections}
	if u, err := c.agentURL(); c.Agent != "" && err == nil {
		service.Name = agentID(u)
	}
	return service
}

// agentURL parses Agent, and fills in the port. Its scheme is empty if Agent gives none.
func (c connection) agentURL() (*url.URL, error) {
	text := c.Agent
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.User != nil || u.RawQuery != "" || u.Fragment != "" ||
		u.Scheme != "" && u.Scheme != "http" && u.Scheme != "https" {
		// The text is not repeated, since it may hold a password.
		return nil, resource.Permanentf(
			"agent must be host, host:port or an http or https URL without credentials or a query")
	}
	if u.Port() == "" && (u.Scheme == "" || c.Port != 0) {
		u.Host = net.JoinHostPort(u.Hostname(), strconv.Itoa(cmp.Or(c.Port, defaultPort)))
	}
	u.Host, u.Path = strings.ToLower(u.Host), strings.TrimSuffix(u.Path, "/")
	return u, nil
}

// agentID is the same for every spelling of one agent's address, and empty for the configured agent.
func agentID(u *url.URL) string {
	configured, err := connection{Agent: os.Getenv(api.HTTPAddrEnvName)}.agentURL()
	if err == nil && configured.Host == u.Host && configured.Path == u.Path {
		return ""
	}
	return u.Host + u.Path
}

// client is Consul's own client with the settings that it ended up with.
type client struct {
	*api.Client
	config *api.Config
}

// connect does no network I/O. The client keeps its token, so it is for one pass only.
func (p *provider) connect(ctx context.Context, c connection) (*client, error) {
	config := api.DefaultConfig()
	// NewClient takes what is empty here from the environment.
	config.Datacenter, config.Namespace, config.Partition = c.Datacenter, c.ownNamespace(), c.ownPartition()
	if err := c.locate(config); err != nil {
		return nil, err
	}
	if c.Token != "" {
		token, err := p.env.Secret(ctx, c.Token)
		if err != nil {
			return nil, fmt.Errorf("read the Consul token: %w", err)
		}
		if config.Token, config.TokenFile = strings.TrimSpace(token), ""; config.Token == "" {
			return nil, resource.Permanentf("the Consul token %s is empty", c.Token)
		}
	}

	key := poolKey{tls: p.tlsSettings(c, config.TLSConfig)}
	// Given a socket, the library would swap our HTTP client for one of its own.
	if socket, ok := strings.CutPrefix(config.Address, "unix://"); ok {
		key.socket, config.Address = socket, "localhost"
	}
	var err error
	if config.HttpClient, err = p.pool(key); err != nil {
		return nil, resource.Permanentf("set up TLS for Consul: %w", err)
	}
	consul, err := api.NewClient(config)
	if err != nil {
		return nil, resource.Permanentf("set up the Consul client: %w", err)
	}
	return &client{consul, config}, nil
}

// locate sets the scheme and address. An agent without a scheme is reached as the configured one
// is, so that naming an instance's own agent does not send the token in the clear.
func (c connection) locate(config *api.Config) error {
	if scheme, address, _ := strings.Cut(config.Address, "://"); scheme == "https" {
		config.Scheme = scheme
		if c.Scheme == "http" {
			config.Address = "http://" + address
		}
	}
	config.Scheme = cmp.Or(c.Scheme, config.Scheme)
	if c.Agent == "" {
		return nil
	}
	u, err := c.agentURL()
	if err != nil {
		return err
	}
	config.Scheme, config.Address, config.PathPrefix = cmp.Or(u.Scheme, config.Scheme), u.Host, u.Path
	return nil
}

// A poolKey holds what requests must have in common to share connections.
type poolKey struct {
	tls    tlsSettings
	socket string
}

type tlsSettings struct {
	caFile, caFolder, cert, key, serverName string
	insecure                                bool
}

func (p *provider) tlsSettings(c connection, env api.TLSConfig) tlsSettings {
	file := func(set, otherwise string) string {
		if set == "" {
			return otherwise
		}
		return p.env.Path(set)
	}
	s := tlsSettings{
		caFile: file(c.CAPath, env.CAFile), caFolder: env.CAPath,
		cert: file(c.ClientCert, env.CertFile), key: file(c.ClientKey, env.KeyFile),
		serverName: cmp.Or(c.TLSServerName, env.Address), insecure: env.InsecureSkipVerify,
	}
	if c.ValidateCerts != nil {
		s.insecure = !*c.ValidateCerts
	}
	return s
}

const (
	// maxConnections keeps a burst of joins well under the 200 that Consul allows one client.
	maxConnections = 32
	// callTimeout ends a call whose caller has set no earlier deadline.
	callTimeout = 30 * time.Second
)

func (p *provider) pool(key poolKey) (*http.Client, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if pool, ok := p.pools[key]; ok {
		return pool, nil
	}
	transport := api.DefaultConfig().Transport
	transport.MaxIdleConnsPerHost, transport.MaxConnsPerHost = maxConnections, maxConnections
	if key.socket != "" {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", key.socket)
		}
	}
	pool, err := api.NewHttpClient(transport, api.TLSConfig{
		CAFile: key.tls.caFile, CAPath: key.tls.caFolder, CertFile: key.tls.cert, KeyFile: key.tls.key,
		Address: key.tls.serverName, InsecureSkipVerify: key.tls.insecure,
	})
	if err != nil {
		return nil, err
	}
	pool.Transport, pool.Timeout = p.env.Transport(transport), callTimeout
	// A redirect would carry the token elsewhere, or turn a call about one id into one about another.
	pool.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	p.pools[key] = pool
	return pool, nil
}

func reading(ctx context.Context) *api.QueryOptions {
	return (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx)
}

func writing(ctx context.Context) *api.WriteOptions { return new(api.WriteOptions).WithContext(ctx) }
