package consul

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/shared/internal/resource"
)

// registration is one service id in one place.
type registration struct {
	*provider
	at  locator
	req resource.Request
	// checks are the spec's definitions. The fields hold only their summaries.
	checks []check
	// taggedAddresses are the spec's.
	taggedAddresses map[string]taggedAddress
	// yieldedTags are the spec's tags, when it lets others override them.
	yieldedTags []resource.Text
	// home is set by the first read or write. A registration lasts for one pass, so a rotated token is picked up.
	home registry
}

// A registry is an agent or the catalog, as the home of one registration.
type registry interface {
	// read returns an entry without a service only when there definitely is none, or under resource.IsCreating.
	// Consul refuses to register for a token from which it hides the service or its node.
	read(ctx context.Context) (entry, error)
	// register writes the service and these checks. Its other checks stay, and all keep their status.
	register(ctx context.Context, live entry, service *api.AgentService, checks []check, token string) error
	removeCheck(ctx context.Context, id string) error
	startMaintenance(ctx context.Context) error
	endMaintenance(ctx context.Context) error
	deregister(ctx context.Context, live entry) error
}

func (r *registration) registry(ctx context.Context) (registry, error) {
	if r.home != nil {
		return r.home, nil
	}
	c, err := r.connect(ctx, r.at.connection)
	if err != nil {
		return nil, err
	}
	if r.at.Node == "" {
		r.home = agent{client: c, provider: r.provider, at: r.at, hostGone: r.req.HostGone, surveying: r.req.Survey != nil}
	} else {
		r.home = catalog{c, r.at, r.env.Owner()}
	}
	return r.home, nil
}

// entry is one reading of a registration.
type entry struct {
	service *api.AgentService // nil when absent
	checks  api.HealthChecks  // the service's own
	// token is the digest of the ACL token that an agent was asked with.
	token string

	// The rest is known in the catalog only.
	node       *api.Node // nil when absent
	neighbours int       // other services on the node
	// agentHealth is the status of the agent that owns the node, or empty if none does.
	agentHealth string
}

func (e entry) check(id string) *api.HealthCheck {
	if i := slices.IndexFunc(e.checks, func(c *api.HealthCheck) bool { return strings.EqualFold(c.CheckID, id) }); i >= 0 {
		return e.checks[i]
	}
	return nil
}

// summaries returns those of muster's checks, by name.
func (e entry) summaries() map[string]string {
	summaries := map[string]string{}
	for _, c := range e.checks {
		if name, summary, ok := ownCheck(c); ok {
			summaries[name] = summary
		}
	}
	return summaries
}

func (r *registration) observe(ctx context.Context, memo resource.Memo) (resource.Observation, error) {
	live, err := r.read(ctx)
	if err != nil {
		return resource.Observation{}, err
	}
	now := r.env.Now()
	p := planner{registration: r, live: live, drain: drainOf(live, memo, now), now: now}
	p.oldToken = !r.req.Absent && !r.req.StateOnly && live.hasOldToken(memo, r.checks)
	seen := resource.Observation{Status: resource.Absent, Drain: time.Duration(r.at.Drain), Plan: p.plan}
	if live.service != nil || r.req.Absent {
		seen.ActionOutput = operationOutput
	}
	if live.service == nil {
		return seen, nil
	}
	if p.oldToken {
		seen.Notes = []string{"the agent holds another ACL token for it"}
	}
	seen.Status, seen.Reason = p.status()
	if p.drain.begun() {
		seen.Next = p.drain.since.Add(time.Duration(r.at.Drain))
	}
	seen.Fields, seen.Outputs = live.fields(), live.outputs()
	if r.yieldedTags != nil && memo[tagsWritten] == digest("%q", r.yieldedTags) {
		seen.Fields["tags"] = r.yieldedTags // whatever they are now, others were allowed to make them so
	}
	return seen, nil
}

// tagsWritten is the memo's digest of the last tags that muster wrote for others to override.
const tagsWritten = "tags_written"

func (r *registration) read(ctx context.Context) (entry, error) {
	if r.at.Node != "" && r.req.Survey != nil {
		return r.survey(ctx)
	}
	home, err := r.registry(ctx)
	if err != nil {
		return entry{}, err
	}
	return home.read(ctx)
}

// status counts only muster's own checks: what others add to a service is not its to wait for.
func (p planner) status() (resource.Status, string) {
	if p.drain.begun() {
		return resource.Leaving, "in maintenance, draining"
	}
	for _, c := range p.live.checks {
		if name, _, own := ownCheck(c); own && c.Status == api.HealthCritical {
			if c.Output == "" {
				return resource.Unready, fmt.Sprintf("check %s has not passed yet", name)
			}
			return resource.Unready, fmt.Sprintf("check %s is critical: %.200q", name, c.Output)
		}
	}
	return resource.Ready, ""
}
