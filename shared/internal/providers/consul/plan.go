package consul

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/shared/internal/resource"
)

// planner plans from one reading.
type planner struct {
	*registration
	live  entry
	drain drain
	now   time.Time
	// oldToken says that the service has to be registered again, for the agent to take the present token.
	oldToken bool
}

func (p planner) plan(change resource.Change) ([]resource.Step, error) {
	// What a dead agent left behind can be removed, since nothing would put it back.
	if health := p.live.agentHealth; health != "" && (!change.Delete || health != api.HealthCritical) {
		return nil, resource.Permanentf("node %s belongs to a Consul agent, which would undo a write to the catalog: "+
			"name that agent in agent, or use a node that no agent owns", p.at.Node)
	}
	if change.Delete {
		return p.leave(), nil
	}
	steps, err := p.converge(change)
	if err != nil {
		return nil, err
	}
	// Last, so that traffic comes back to the service as it now should be.
	return append(steps, p.liftDrain()...), nil
}

func (p planner) converge(change resource.Change) ([]resource.Step, error) {
	want, err := resource.FromFields[target](change.Target)
	if err != nil {
		return nil, err
	}
	if p.at.Node != "" && p.live.node == nil && want.Address == "" {
		return nil, resource.Permanentf("a catalog entry needs an address, since there is no node %s to take one from, "+
			"or the ACL token may not read it", p.at.Node)
	}

	have := p.live.summaries()
	var before, after []resource.Step
	for _, name := range slices.Sorted(maps.Keys(have)) {
		switch summary, kept := want.Checks[name]; {
		case !kept:
			after = append(after, p.removeCheck(name)) // after its successor is in place
		case !sameType(summary, have[name]):
			before = append(before, p.removeCheck(name)) // or the agent would go on running both
		}
	}
	changed := slices.DeleteFunc(slices.Clone(p.checks), func(c check) bool {
		return have[c.name()] == c.summary() && !p.oldToken
	})
	if p.live.service == nil || len(changed) > 0 || p.oldToken || want.changesAddresses(p.live.service, p.taggedAddresses) ||
		change.Touches("name", "tags", "address", "service_port", "meta", "enable_tag_override", "weights") {
		service := want.over(p.live.service, p.at.ID, p.taggedAddresses)
		if p.live.service != nil && !change.Touches("tags") {
			service.Tags = p.live.service.Tags // which may be others' override
		}
		before = append(before, p.register(service, changed))
	}
	return append(before, after...), nil
}

func (p planner) register(service *api.AgentService, checks []check) resource.Step {
	return resource.Step{Name: "register", Check: p.checkRegister,
		Run: func(ctx context.Context, token string, memo resource.Memo) error {
			home, err := p.registry(ctx)
			if err != nil {
				return err
			}
			if err := home.register(ctx, p.live, service, checks, token); err != nil {
				return p.explain(ctx, home, sorted("write to Consul", err))
			}
			delete(memo, tokenWritten) // the next read notes the present one
			delete(memo, tagsWritten)
			if p.yieldedTags != nil {
				memo[tagsWritten] = digest("%q", p.yieldedTags)
			}
			return nil
		}}
}

// explain names the right that a refused token lacks, if Consul hides the service from it.
func (p planner) explain(ctx context.Context, home registry, err error) error {
	if p.live.service == nil && resource.IsPermanent(err) {
		if _, hidden := home.read(ctx); resource.IsPermanent(hidden) {
			return hidden
		}
	}
	return err
}

// checkRegister tells a plan of the refusal that a new service would meet.
func (p planner) checkRegister(ctx context.Context) error {
	home, err := p.registry(ctx)
	if a, isAgent := home.(agent); isAgent && p.live.service == nil {
		return a.refuseTwin(ctx)
	}
	return err
}

func (p planner) removeCheck(name string) resource.Step {
	return p.step("remove check "+name, func(ctx context.Context, home registry) error {
		return home.removeCheck(ctx, checkID(p.at.ID, name))
	})
}

// step makes a step of a write that has nothing to do if its service is gone.
func (p planner) step(name string, write func(context.Context, registry) error) resource.Step {
	return resource.Step{Name: name, Run: func(ctx context.Context, _ string, _ resource.Memo) error {
		home, err := p.registry(ctx)
		if err != nil {
			return err
		}
		return sorted("write to Consul", unlessGone(write(ctx, home)))
	}}
}
