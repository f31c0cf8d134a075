package nomad

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/shared/internal/contain"
	"github.com/muster/muster/shared/internal/providers/rounds"
	"github.com/muster/muster/shared/internal/resource"
)

const (
	callTimeout = 30 * time.Second
	readsAtOnce = 8
)

// idAttributes are where a node reports the id of its cloud instance.
var idAttributes = []string{"unique.platform.aws.instance-id", "unique.platform.gce.id"}

// cluster is one Nomad cluster. Its errors are sorted.
type cluster struct {
	nodes *api.Nodes
	token func(context.Context) (string, error)
	list  func(context.Context, struct{}) ([]*api.NodeListStub, error)
	// instances has the instance's id, or "", for each nodeLife that has been read.
	instances sync.Map
}

// nodeLife is one registration of a node. Its instance does not change.
type nodeLife struct {
	id      string
	address string
}

func (k *kind) cluster(a access) (*cluster, error) {
	if c, ok := k.clusters.Load(a); ok {
		return c.(*cluster), nil
	}
	config := api.DefaultConfig()
	if a.Address != "" {
		config.Address = a.Address
	}
	if a.CAPath != "" {
		config.TLSConfig.CACert = k.env.Path(a.CAPath)
	}
	config.HttpClient = &http.Client{Timeout: callTimeout, Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: new(tls.Config),
		MaxIdleConnsPerHost: readsAtOnce, IdleConnTimeout: time.Minute,
	}}
	// A redirect would take the token to another host.
	config.HttpClient.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	if err := api.ConfigureTLS(config.HttpClient, config.TLSConfig); err != nil {
		return nil, resource.Permanentf("load Nomad's TLS settings: %w", err)
	}
	config.HttpClient.Transport = k.env.Transport(config.HttpClient.Transport)
	client, err := api.NewClient(config)
	if err != nil {
		return nil, resource.Permanentf("make the Nomad client: %w", err)
	}
	c := &cluster{nodes: client.Nodes(), token: func(ctx context.Context) (string, error) {
		if a.Token == "" {
			return "", nil
		}
		return k.env.Secret(ctx, a.Token)
	}}
	c.list = rounds.Reads(func(ctx context.Context, _ struct{}) ([]*api.NodeListStub, error) {
		return read(ctx, c, "list the nodes", c.nodes.List)
	})
	kept, _ := k.clusters.LoadOrStore(a, c)
	return kept.(*cluster), nil
}

func read[T any](
	ctx context.Context, c *cluster, what string, call func(*api.QueryOptions) (T, *api.QueryMeta, error),
) (value T, err error) {
	token, err := c.token(ctx)
	if err == nil {
		value, _, err = call((&api.QueryOptions{AuthToken: token}).WithContext(ctx))
	}
	if err != nil {
		return value, fmt.Errorf("%s: %w", what, sorted(err))
	}
	return value, nil
}

// step is one write.
func (c *cluster) step(name string, call func(*api.WriteOptions) error) resource.Step {
	return resource.Step{Name: name, Run: func(ctx context.Context, _ string, _ resource.Memo) error {
		token, err := c.token(ctx)
		if err != nil {
			return resource.Failed(err)
		}
		return sorted(call((&api.WriteOptions{AuthToken: token}).WithContext(ctx)))
	}}
}

func statusOf(err error) int {
	refusal, _ := errors.AsType[api.UnexpectedResponseError](err)
	return refusal.StatusCode()
}

func sorted(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch status := statusOf(err); {
	case status == http.StatusForbidden:
		return resource.Permanentf(`%w; the token needs node { policy = "write" }`, err)
	case status == http.StatusTooManyRequests:
		return resource.Failed(err)
	case untrusted, status/100 == 3, status == http.StatusBadRequest:
		return resource.Permanent(err)
	}
	return err
}

func (c *cluster) info(ctx context.Context, id string) (*api.Node, error) {
	return read(ctx, c, "read the node "+id, func(q *api.QueryOptions) (*api.Node, *api.QueryMeta, error) {
		return c.nodes.Info(id, q)
	})
}

// instanceOf returns the id that a node reports. The list does not tell it, so each node is read once.
func (c *cluster) instanceOf(ctx context.Context, stub *api.NodeListStub) (string, error) {
	life := nodeLife{stub.ID, stub.Address}
	if id, ok := c.instances.Load(life); ok {
		return id.(string), nil
	}
	node, err := c.info(ctx, stub.ID)
	if statusOf(err) == http.StatusNotFound {
		return "", nil // purged since it was listed
	} else if err != nil {
		return "", err
	}
	id := ""
	for _, attribute := range idAttributes {
		id += node.Attributes[attribute]
	}
	c.instances.Store(life, id)
	return id, nil
}

// find returns the instance's live node, or nil. It reads the likely nodes first, and the others only if it must.
func (c *cluster) find(ctx context.Context, at locator, req resource.Request) (*api.NodeListStub, error) {
	all, err := resource.Once(req.Survey, fmt.Sprintf("nomad nodes %p", c), func() ([]*api.NodeListStub, error) {
		return c.list(ctx, struct{}{})
	})
	if err != nil {
		return nil, err
	}
	var likely, others []*api.NodeListStub
	for _, stub := range all {
		// The address of an instance that has gone may be another's by now.
		sameAddress := at.PrivateIP != "" && stub.Address == at.PrivateIP && !req.HostGone
		if stub.Status == api.NodeStatusDown {
			continue
		} else if stub.Name == at.Instance || sameAddress {
			likely = append(likely, stub)
		} else {
			others = append(others, stub)
		}
	}
	ids, err := c.instancesOf(ctx, likely)
	if err != nil {
		return nil, err
	}
	for i, stub := range likely {
		if ids[i] == at.Instance || stub.Name == at.Instance {
			return stub, nil
		}
	}
	otherIDs, err := c.instancesOf(ctx, others)
	if i := slices.Index(otherIDs, at.Instance); err == nil && i >= 0 {
		return others[i], nil
	}
	if err == nil && len(likely) == 1 && ids[0] == "" {
		return likely[0], nil
	}
	return nil, err
}

func (c *cluster) instancesOf(ctx context.Context, stubs []*api.NodeListStub) ([]string, error) {
	ids := make([]string, len(stubs))
	group, ctx := contain.NewGroupWithContext(ctx, readsAtOnce)
	for i, stub := range stubs {
		group.Go(func() (err error) {
			ids[i], err = c.instanceOf(ctx, stub)
			return err
		})
	}
	err := group.Wait()
	return ids, err
}
