package dispatch

import (
	"context"
	"fmt"
	"slices"

	"github.com/muster/muster/shared/internal/engine"
	"github.com/muster/muster/shared/internal/resource"
	"github.com/muster/muster/shared/internal/rules"
)

// resolve returns what each rendering of a step stands for. One that cannot be known yet has nil.
func (p *rulePass) resolve(ctx context.Context, s step) []*resource.Resolution {
	resolutions := make([]*resource.Resolution, len(s.each))
	for i, rendered := range s.each {
		resolutions[i] = p.resolveOne(ctx, s, rendered)
	}
	return resolutions
}

func (p *rulePass) resolveOne(ctx context.Context, s step, rendered rules.Rendered) *resource.Resolution {
	if rendered.Unknown {
		p.postpone(s, rendered, "it reads outputs that are not known")
		return nil
	}
	resolution, err := s.item.Kind.Resolve(ctx, rendered.Spec, resource.Request{
		Event: p.caller.Event, Absent: s.absent, StateOnly: rendered.StateOnly, Needs: s.item.Needs, Reads: s.item.Reads,
	})
	switch {
	case resource.IsMissing(err) && s.absent:
		return &resource.Resolution{}
	case resource.IsMissing(err) && p.planned:
		p.postpone(s, rendered, err.Error())
	case err != nil:
		p.AddError(s.item.Kind.Name, err)
	default:
		if note := s.item.Kind.Name + ": " + resolution.Note; resolution.Note != "" && !slices.Contains(p.run.Notes, note) {
			p.run.Notes = append(p.run.Notes, note)
		}
		return &resolution
	}
	return nil
}

// holdBatches takes the turn at each batch among the resolutions, and drops those whose turn it is not.
func (p *rulePass) holdBatches(ctx context.Context, s step, resolutions []*resource.Resolution) (holds []engine.BatchHold) {
	for i, resolution := range resolutions {
		if resolution == nil || resolution.Batch == "" {
			continue
		}
		hold := p.Engine.HoldBatch(ctx, s.item.Kind.Name, resolution.Batch, p.order())
		holds = append(holds, hold)
		if p.count(hold.Entry); hold.State != engine.Settled {
			resolutions[i] = nil
		} else if hold.Outdated {
			resolutions[i] = p.resolveOne(ctx, s, s.each[i])
		}
	}
	return holds
}

// count adds a resource's entry to the result. A superseded one is stored, since later passes skip its item.
func (p *rulePass) count(outcome engine.Entry) {
	if outcome.State != engine.Superseded {
		p.Add(outcome)
	} else if !slices.Contains(p.run.Superseded, outcome.Cause()) {
		p.run.Superseded = append(p.run.Superseded, outcome.Cause())
	}
}

func (p *rulePass) order() engine.Order {
	return engine.Order{Time: p.run.Time, Arrived: p.rec.Received, Event: p.caller.Event}
}

// postpone accounts for an item that needs something which is not there. In a plan, an earlier item will make that.
func (p *rulePass) postpone(s step, rendered rules.Rendered, why string) {
	entry := engine.Entry{
		Scope: s.key(), Kind: s.item.Kind.Name, Name: fmt.Sprintf("(line %d)", s.item.Line),
		State: engine.Settled, Since: p.Now(), Notes: []string{"skipped: " + why},
	}
	if name, ok := rendered.Shown["name"].(string); ok {
		entry.Name = name
	}
	switch {
	case p.planned && !s.absent:
		entry.Action, entry.Diff = engine.Created, engine.ShowFields(outline(rendered.Shown))
		entry.Notes = []string{"created or updated after the items above: " + why}
		if s.item.Kind.Step {
			entry.Action, entry.Notes = engine.Ran, []string{"run after the items above: " + why}
		}
	case !s.absent && len(p.run.Superseded) == 0:
		p.AddError("rule "+p.rule.Name, s.item.Stranded())
		return
	}
	p.run.Journal = slices.DeleteFunc(p.run.Journal, func(e engine.Entry) bool {
		return e.ID == "" && e.Scope == entry.Scope && e.Name == entry.Name && !p.DryRun
	})
	p.run.Journal = append(p.run.Journal, entry)
}

// outline leaves out what is inside maps. Only the kind knows which of that is sensitive, and it has not been asked.
func outline(fields resource.Fields) resource.Fields {
	shown := make(resource.Fields, len(fields))
	for name, value := range fields {
		shown[name] = value
		list, _ := value.([]any)
		if isMap(value) || slices.ContainsFunc(list, isMap) {
			shown[name] = "(known after apply)"
		}
	}
	return shown
}

func isMap(value any) bool {
	_, ok := value.(map[string]any)
	return ok
}

// apply runs a step's resources side by side, and returns the outputs of each rendering, or nil where they are not known.
func (p *rulePass) apply(ctx context.Context, s step) []any {
	if s.item.Find != nil {
		return p.find(ctx, s, p.Finder.Run)
	}
	if p.halted = len(s.each) > 0 && p.findsFailed(); p.halted {
		return nil
	}
	resolutions := p.resolve(ctx, s)
	for _, hold := range p.holdBatches(ctx, s, resolutions) {
		defer hold.Release(ctx)
	}
	var requests []engine.Request
	var stops []bool
	for i, resolution := range resolutions {
		if resolution != nil {
			for _, desired := range resolution.Resources {
				requests, stops = append(requests, p.request(s, i, desired)), append(stops, stopsIt(s.each[i]))
			}
		}
	}
	// max is about the whole item, so none of it runs while a part is not known.
	if s.item.Max != nil && p.stopped() || !p.withinMax(ctx, s, requests, stops) {
		return nil
	}
	resolved := len(requests)
	p.adoptEntries(s, requests)
	if len(s.each) > 0 && !slices.Contains(resolutions, nil) {
		for _, ref := range p.run.Journal.LeftBehind(s.key(), requests) {
			desired := p.Engine.Recall(ref, resource.Request{})
			desired.Absent = true
			requests = append(requests, p.request(s, 0, desired))
		}
	}
	outcomes := p.Engine.Apply(ctx, p.caller, requests)
	for _, outcome := range outcomes[resolved:] {
		p.count(outcome)
	}

	// Without a name for them, nothing can read the outputs.
	outputs, named := make([]any, len(s.each)), s.item.As != ""
	for i, resolution := range resolutions {
		if resolution == nil {
			continue
		}
		var each []resource.Fields
		known := true
		for _, desired := range resolution.Resources {
			outcome := outcomes[0]
			outcomes = outcomes[1:]
			if outcome.Missing && p.planned {
				p.run.Journal = slices.DeleteFunc(p.run.Journal, func(e engine.Entry) bool {
					return e.Scope == s.key() && e.ID == desired.Ref.ID
				})
				p.postpone(s, s.each[i], outcome.Reason)
			} else {
				p.count(outcome)
			}
			planned := p.DryRun && outcome.Action != ""
			p.planned = p.planned || planned
			known = known && outcome.State == engine.Settled && !planned
			if !desired.Absent && named {
				each = append(each, outcome.Fields())
			}
		}
		if known && named && !s.absent {
			outputs[i] = joinOutputs(resolution, each, s.item)
		}
	}
	return outputs
}

// readOutputs returns the outputs that an item's resources have before they are deleted.
func (p *rulePass) readOutputs(ctx context.Context, s step) []any {
	if s.item.Find != nil {
		return p.find(ctx, s, p.Finder.Select)
	}
	outputs := make([]any, len(s.each))
	for i, resolution := range p.resolve(ctx, s) {
		if resolution == nil {
			continue
		}
		var each []resource.Fields
		for _, desired := range resolution.Resources {
			seen, err := desired.Observe(ctx, resource.Memo{})
			if err != nil && !resource.IsMissing(err) {
				p.AddError(desired.Ref.Kind+" "+desired.Ref.Name, err)
			}
			if err == nil && seen.Status != resource.Absent {
				each = append(each, seen.Outputs)
			}
		}
		if len(each) > 0 {
			outputs[i] = joinOutputs(resolution, each, s.item)
		}
	}
	return outputs
}

// joinOutputs returns an item's outputs, or nil when one that is read is not there.
func joinOutputs(resolution *resource.Resolution, each []resource.Fields, item *rules.Item) any {
	outputs := resource.Fields{}
	switch {
	case resolution.Outputs != nil:
		outputs = resolution.Outputs(each)
	case len(each) > 0 && each[0] != nil:
		outputs = each[0]
	}
	if slices.ContainsFunc(item.Needs, func(name string) bool { return outputs[name] == nil }) {
		return nil
	}
	return outputs
}

// request asks the engine for one resource of the step's nth rendering.
func (p *rulePass) request(s step, nth int, desired resource.Desired) engine.Request {
	rendered := s.each[nth]
	request := engine.Request{
		Desired: desired, Scope: s.key(), Claimant: p.claimant(s, desired.Ref), Order: p.order(),
		StateOnly: rendered.StateOnly || desired.StateOnly, Adopt: s.item.Adopt, AllowDisruption: s.item.AllowDisruption,
		Wait: rendered.Wait, WaitTimeout: rendered.WaitTimeout, Needs: s.item.Needs, Unclaimed: s.item.Kind.OnInstance,
	}
	if s.absent || desired.Absent {
		request.Goal = engine.Delete
	}
	if s.item.Kind.Step {
		// A replay has the same occasions, so it runs only the steps that did not succeed.
		request.Occasion = fmt.Sprintf("%s/%s/%s/%d", p.caller.Event, p.rule.Name, s.item.ID, nth)
	}
	if s.item.TTL > 0 {
		// All items count from one moment, so that they expire in the same sweep and can go in order.
		// startTTLs moves that moment to the event's end.
		batch := expiryBatch(p.caller.Event, p.rule.Name)
		request.Expiry = engine.Expiry{At: p.rec.Started.Add(s.item.TTL), Batch: batch, Rank: s.index}
	}
	return request
}

// claimant is the name under which the item claims a resource: the rule's. A second item for the same resource gets a
// name of its own, or it would drop the first one's fields.
func (p *rulePass) claimant(s step, ref resource.Ref) string {
	earlier := 0
	for _, entry := range p.run.Journal {
		if entry.Scope == s.key() {
			break
		}
		if entry.ID == ref.ID && entry.Kind == ref.Kind && entry.Scope != "" {
			earlier++
		}
	}
	if earlier == 0 {
		return RulePrefix + p.rule.Name
	}
	return fmt.Sprintf("%s%s#%d", RulePrefix, p.rule.Name, earlier+1)
}

// adoptEntries moves to this step the entries for its resources that belong to no item: their item was edited or
// removed, or the first release wrote them. Each resource is then listed once, with what was done to it.
func (p *rulePass) adoptEntries(s step, requests []engine.Request) {
	for i := range p.run.Journal {
		entry := &p.run.Journal[i]
		if entry.Scope != "" {
			continue
		}
		same := func(r engine.Request) bool { return r.Desired.Ref.Kind == entry.Kind && r.Desired.Ref.ID == entry.ID }
		twin := func(e engine.Entry) bool { return e.Scope == s.key() && e.Kind == entry.Kind && e.ID == entry.ID }
		if slices.ContainsFunc(requests, same) && !slices.ContainsFunc(p.run.Journal, twin) {
			entry.Scope, entry.State = s.key(), engine.Waiting
		}
	}
}
