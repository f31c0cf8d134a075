package consul

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/shared/internal/resource"
)

// agent is the registry of one agent's own services.
type agent struct {
	*client
	provider *provider
	at       locator
	// hostGone says that the instance which the registration is for no longer runs.
	hostGone bool
	// surveying says that nobody reads the outputs.
	surveying bool
}

const (
	// goneAgentPatience bounds the wait for an agent whose instance is gone: packets to it vanish.
	goneAgentPatience = 3 * time.Second
	// datacenterPatience bounds a question that the agent has to pass on to its servers.
	datacenterPatience = 2 * time.Second
)

func (a agent) read(ctx context.Context) (entry, error) {
	if !a.at.OwnAgent || !a.hostGone {
		return a.ask(ctx)
	}
	brief, cancel := context.WithTimeout(ctx, goneAgentPatience)
	defer cancel()
	live, err := a.ask(brief)
	if unreachable(err) && ctx.Err() == nil {
		return entry{}, nil
	}
	return live, err
}

func (a agent) ask(ctx context.Context) (entry, error) {
	service, _, err := a.Agent().Service(a.at.ID, local(ctx))
	if says(err, "unknown service") {
		if a.at.Name == "" || resource.IsCreating(ctx) {
			return entry{}, nil // an agent refuses to show a service; it does not deny having it
		}
		return entry{}, a.confirmAbsence(ctx, mayRead("service", a.at.Name))
	}
	if err != nil {
		return entry{}, sorted("read service "+a.at.ID+" from the Consul agent", err)
	}
	checks, err := a.Agent().ChecksWithFilterOpts("", local(ctx))
	if err != nil {
		return entry{}, sorted("read the Consul agent's checks", err)
	}
	if service.Datacenter == "" && !a.surveying {
		// It is only an output, which is no reason to hold up a service whose agent has lost its servers.
		service.Datacenter, _ = a.datacenter(ctx)
	}
	live := entry{service: service, token: a.tokenDigest()}
	for _, id := range slices.Sorted(maps.Keys(checks)) {
		if c := checks[id]; c.ServiceID == service.ID {
			live.checks = append(live.checks, &api.HealthCheck{
				CheckID: id, ServiceID: c.ServiceID, Status: c.Status, Notes: c.Notes, Output: c.Output,
			})
		}
	}
	return live, nil
}

// datacenter asks once, for an agent that is too old to tell it with a service. The nearest is the agent's own.
func (a agent) datacenter(ctx context.Context) (string, error) {
	if known, ok := a.provider.datacenters.Load(a.config.Address); ok {
		return known.(string), nil
	}
	ctx, cancel := context.WithTimeout(ctx, datacenterPatience)
	defer cancel()
	var nearestFirst []string
	_, err := a.Raw().Query("/v1/catalog/datacenters", &nearestFirst, local(ctx))
	if err != nil || len(nearestFirst) == 0 {
		return "", err
	}
	a.provider.datacenters.Store(a.config.Address, nearestFirst[0])
	return nearestFirst[0], nil
}

// refuseTwin fails if the agent has the id in another case. It would keep both, and the catalog only the last.
func (a agent) refuseTwin(ctx context.Context) error {
	services, err := a.Agent().ServicesWithFilterOpts("", local(ctx))
	for id := range services {
		if id != a.at.ID && strings.EqualFold(id, a.at.ID) {
			return resource.Permanentf("the agent has the service %s, and the catalog cannot tell %s from it: "+
				"spell the two alike, or give one another id", id, a.at.ID)
		}
	}
	return resource.Failed(sorted("list the Consul agent's services", err))
}

func (a agent) register(ctx context.Context, live entry, s *api.AgentService, checks []check, _ string) error {
	if live.service == nil {
		key := a.config.Address + "/" + strings.ToLower(s.ID) + a.at.tenancy()
		if _, taken := a.provider.newIDs.LoadOrStore(key, true); taken {
			return resource.Failed(errors.New("the same id is being registered in another case"))
		}
		defer a.provider.newIDs.Delete(key)
		if err := a.refuseTwin(ctx); err != nil {
			return err
		}
	}
	registration := &api.AgentServiceRegistration{
		ID: s.ID, Name: s.Service, Tags: s.Tags, Address: s.Address, Port: s.Port, Meta: s.Meta,
		Weights: &s.Weights, EnableTagOverride: s.EnableTagOverride,
		Kind: s.Kind, Ports: s.Ports, SocketPath: s.SocketPath, TaggedAddresses: s.TaggedAddresses,
		Proxy: s.Proxy, Connect: s.Connect, Locality: s.Locality,
	}
	for _, c := range checks {
		registration.Checks = append(registration.Checks, &api.AgentServiceCheck{
			CheckID: checkID(s.ID, c.name()), Name: c.name(), Notes: c.notes(a.tokenDigest()), Status: c.Status,
			HTTP: c.HTTP, TCP: c.TCP, GRPC: c.GRPC, TTL: durationText(c.TTL),
			Interval: durationText(c.interval()), Timeout: durationText(c.Timeout),
			Method: c.Method, Header: c.headers(), Body: c.Body, TLSSkipVerify: c.TLSSkipVerify, GRPCUseTLS: c.GRPCUseTLS,
			DeregisterCriticalServiceAfter: durationText(c.DeregisterAfter), SuccessBeforePassing: c.SuccessBeforePassing,
			FailuresBeforeWarning: c.FailuresBeforeWarning, FailuresBeforeCritical: c.FailuresBeforeCritical,
		})
	}
	// Not ReplaceExistingChecks, which would also drop others' checks and end any maintenance.
	return a.Agent().ServiceRegisterOpts(registration, api.ServiceRegisterOpts{}.WithContext(ctx))
}

func (a agent) removeCheck(ctx context.Context, id string) error {
	return a.Agent().CheckDeregisterOpts(id, local(ctx))
}

func (a agent) startMaintenance(ctx context.Context) error {
	return a.Agent().EnableServiceMaintenanceOpts(a.at.ID, drainReason, local(ctx))
}

func (a agent) endMaintenance(ctx context.Context) error {
	return a.Agent().DisableServiceMaintenanceOpts(a.at.ID, local(ctx))
}

func (a agent) deregister(ctx context.Context, _ entry) error {
	return a.Agent().ServiceDeregisterOpts(a.at.ID, local(ctx))
}

// local is for calls that the agent answers from its own state.
func local(ctx context.Context) *api.QueryOptions { return new(api.QueryOptions).WithContext(ctx) }
