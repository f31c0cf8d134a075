package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/shared/internal/ledger"
	"github.com/muster/muster/shared/internal/resource"
)

// maxRounds ends a pass over a resource that keeps changing, so that others get their turn.
const maxRounds = 16

// pass is one go at one resource: it observes and writes until the resource is settled or has to be waited for.
type pass struct {
	*Engine
	Request
	caller Caller
	kind   *resource.Kind
	want   want
	record *Record
	turn   *ledger.Turn
	out    Entry
}

func (p *pass) run(ctx context.Context, stored bool) Entry {
	if p.Goal == Ensure || !stored {
		p.record.Ref = p.Desired.Ref
	}
	if p.Order != (Order{}) {
		p.record.Order = p.Order
	}
	if p.Occasion != "" {
		p.record.Once = cmp.Or(p.record.Once, p.now())
	}
	if p.record.Memo == nil {
		p.record.Memo = resource.Memo{}
	}

	p.out.State = Settled
	if p.needsLook() {
		if err := p.converge(ctx); err != nil {
			p.out.setError(err)
		}
	}
	p.out.Created = p.record.Created
	if p.Goal == Delete && p.out.State == Settled {
		// The resource is gone, or on its way out with nobody waiting.
		p.record.Owned, p.record.Claims = false, nil
	}
	if err := p.commit(ctx, stored); err != nil && p.out.State != Failed {
		p.out.setError(err)
	}
	return p.out
}

// needsLook does the part of the goal that concerns only the record, and reports whether the service must be read.
func (p *pass) needsLook() bool {
	switch p.Goal {
	case Release:
		return p.releaseClaim()
	case Forget:
		if delete(p.record.Claims, p.Claimant); len(p.record.Claims) == 0 {
			p.record.giveUp()
			p.record.reset()
		}
		return false
	case Expire:
		return p.record.Expired(p.now())
	}
	if p.dryRun && p.kind.Step {
		// Even reading a step may call its endpoint.
		p.report(plan{action: Ran, diff: diff(nil, nil, p.want.fields)})
		return false
	}
	return true
}

// releaseClaim gives up the claimant's claim, and reports whether it was the last that counts.
// It changes nothing while the caller has yet to judge a rival.
func (p *pass) releaseClaim() (last bool) {
	rivals := slices.DeleteFunc(slices.Sorted(maps.Keys(p.record.Claims)), func(c string) bool { return c == p.Claimant })
	for _, rival := range rivals {
		if _, judged := p.Rivals[rival]; !judged {
			p.out.Rivals = rivals
			p.out.await("something else claims it too", time.Time{})
			return false
		}
	}
	maps.DeleteFunc(p.record.Claims, func(claimant string, _ Claim) bool { return !p.Rivals[claimant] })
	if len(p.record.Claims) > 0 {
		p.out.Notes = []string{"left in place: something else claims it too"}
	}
	return len(p.record.Claims) == 0
}

func (p *pass) deleting() bool { return p.Goal != Ensure && p.Goal != Tidy }

// lease stores the record under its lease. The caller's own lease comes first, since this write is part of its work.
func (p *pass) lease(ctx context.Context) error {
	if err := p.caller.Turn.Take(ledger.FlushLater(ctx)); err != nil {
		return err
	}
	return p.turn.Save(ctx)
}

// commit stores what is new, and gives up the lease.
func (p *pass) commit(ctx context.Context, stored bool) error {
	if p.record.none(p.now()) {
		p.record.Doubt = Doubt{}
	}
	spent := p.record.empty(p.now()) && p.record.Order == (Order{})
	// Naming the resource in a record that is never stored is no news.
	if spent && !stored {
		*p.record = Record{}
	}
	if !p.turn.Dirty() {
		return nil
	}
	ctx = ledger.FlushLater(ctx) // the next intent, or the caller's own record, is stored before anything else is done
	if err := p.caller.Turn.Take(ctx); err != nil {
		return err
	}
	return p.turn.End(ctx, spent)
}

func (p *pass) converge(ctx context.Context) error {
	for range maxRounds {
		again, err := p.round(ctx)
		if err != nil || !again {
			return err
		}
	}
	p.out.await("it keeps changing", time.Time{})
	return nil
}

// round reads the resource once, and makes at most one write.
func (p *pass) round(ctx context.Context) (again bool, err error) {
	reading := ctx
	// A record that says nothing has nothing to lose to a wrong Absent.
	if p.Goal == Ensure && !p.dryRun && !p.Desired.Watched && p.record.empty(p.now()) {
		reading = resource.Creating(ctx)
	}
	seen, err := p.observe(reading)
	if resource.IsOperationFailed(err) && p.record.Intent != nil {
		return p.operationFailed(err)
	}
	if err != nil {
		return false, err
	}
	p.out.Seen, p.out.Notes = seen, seen.Notes
	switch {
	case p.Goal == Tidy:
		return false, p.tidy(ctx, seen)
	case seen.Status == resource.Busy:
		p.awaitOperation(seen)
		return false, nil
	}

	plan, err := p.plan(seen)
	switch {
	case resource.IsPermanent(err) && !p.dryRun:
		// Another worker may have created the resource since the record was read, and then it is no stranger's.
		return false, cmp.Or(p.turn.Confirm(ctx), err)
	case err != nil:
		return false, err
	case p.dryRun && len(plan.steps) > 0:
		return false, p.rehearse(ctx, plan)
	case !p.dryRun && p.awaitLastWrite(plan), len(plan.steps) == 0 && p.awaitDoubt():
		return false, nil
	case len(plan.steps) == 0:
		p.settle(ctx, seen)
		return false, nil
	case p.now().Before(plan.steps[0].After):
		p.out.await(describe(seen), plan.steps[0].After)
		return false, nil
	}
	err = p.write(ctx, seen, plan)
	if resource.IsPermanent(err) && seen.Status != resource.Absent && !p.kind.Step {
		// The resource may have gone since it was read, and then the refusal is no verdict on the spec.
		switch now, readErr := p.observe(ctx); {
		case readErr == nil && now.Status == resource.Absent:
			return true, nil
		case readErr != nil && !resource.IsPermanent(readErr):
			return false, readErr
		}
	}
	return true, err
}

func (p *pass) observe(ctx context.Context) (resource.Observation, error) {
	seen, err := p.Desired.Observe(ctx, p.record.Memo)
	if p.Goal != Ensure && resource.IsMissing(err) {
		return resource.Observation{Status: resource.Absent, Notes: []string{err.Error()}}, nil
	}
	if err != nil {
		return resource.Observation{}, err
	}
	if !seen.Next.After(p.now()) {
		seen.Next = time.Time{}
	}
	if seen.Status == resource.Absent || seen.Fields == nil {
		seen.Fields = resource.Fields{}
		return seen, nil
	}
	seen.Fields, err = resource.ToFields(seen.Fields)
	return seen, err
}

// rehearse stands in for the write in a dry run.
func (p *pass) rehearse(ctx context.Context, plan plan) error {
	if check := plan.steps[0].Check; check != nil {
		if err := check(ctx); err != nil {
			return err
		}
	}
	p.report(plan)
	return nil
}

// awaitOperation waits for a Busy resource, unless all that is left is the end of a write that nobody waits for.
func (p *pass) awaitOperation(seen resource.Observation) {
	unwatched := p.record.allSent(p.goalDigest()) && !p.Wait && p.missingOutput(seen) == ""
	if p.dryRun || unwatched && !p.awaitDoubt() {
		p.out.Notes = append(p.out.Notes, describe(seen))
		return
	}
	p.out.await(describe(seen), seen.Next)
}

// settle ends a pass in which there is nothing more to write.
func (p *pass) settle(ctx context.Context, seen resource.Observation) {
	if p.deleting() && (seen.Status == resource.Absent || p.spares(seen)) {
		p.record.reset()
		if seen.Status != resource.Absent && p.Goal == Release {
			p.out.Notes = append(p.out.Notes, "left in place: "+p.whose(seen))
		}
		return
	}
	if seen.Status == resource.Absent && p.owning() {
		p.record.reset() // the spec wants nothing made, such as a machine that is only to be stopped
		return
	}
	if !p.deleting() && p.mayChange(seen) {
		p.claim(true)
		p.out.InPlace = seen.Status != resource.Absent
		p.record.Untidy = p.record.Untidy && p.kind.Versioned
	}

	switch wait := p.stillAwaited(seen); {
	case wait != "" && p.dryRun:
		p.out.Notes = append(p.out.Notes, wait)
	case wait != "":
		p.out.await(wait, seen.Next)
	case p.record.Untidy && !p.deleting():
		// Old versions harm nobody, and the sweep tries again.
		if err := p.prune(ctx, seen); err != nil {
			p.out.Notes = append(p.out.Notes, "old versions were not pruned: "+err.Error())
		}
	}
}

// stillAwaited says what a resource that needs no write is waited for, or returns "".
func (p *pass) stillAwaited(seen resource.Observation) string {
	switch missing := p.missingOutput(seen); {
	case p.deleting() && !p.Wait:
	case p.deleting(), seen.Status == resource.Leaving, seen.Status == resource.Unready && p.Wait:
		return describe(seen)
	case seen.Status == resource.Absent && p.Desired.Watched && p.Wait:
		return "its group has not registered it yet"
	case seen.Status == resource.Absent && (p.kind.Step || p.kind.Pool) && !p.Desired.Watched:
		return describe(seen)
	case missing != "" && seen.Status != resource.Absent:
		return cmp.Or(seen.Reason, "it has no "+missing+" yet")
	}
	return ""
}

func (p *pass) missingOutput(seen resource.Observation) string {
	i := slices.IndexFunc(p.Needs, func(name string) bool { return seen.Outputs[name] == nil || seen.Outputs[name] == "" })
	if i < 0 || p.deleting() || p.kind.Step && seen.Status == resource.Ready {
		return "" // a step's result is final
	}
	return p.Needs[i]
}

func describe(seen resource.Observation) string { return cmp.Or(seen.Reason, string(seen.Status)) }
