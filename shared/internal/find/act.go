package find

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/muster/muster/shared/internal/engine"
	"github.com/muster/muster/shared/internal/resource"
)

// errSpared ends a step whose resource has failed its second look, before the step makes its call.
var errSpared = resource.Permanent(errors.New("spared"))

// write is the change of one match in one pass.
type write struct {
	*pass
	place *place
	*candidate
	entry *engine.Entry
	// newest shares the reads of what keep_newest keeps among the writes that run side by side.
	newest *resource.Survey
	// spared is why the second look has refused it.
	spared string
}

// act has the engine change the candidates, and reports whether all have ended.
// Even one that needs no change goes to the engine, so that an older event cannot change it afterwards.
func (p *pass) act(ctx context.Context) bool {
	entries := map[string]int{}
	for i, entry := range *p.Caller.Journal {
		if entry.Scope == p.Scope && entry.State == engine.Waiting {
			entries[entry.ID] = i
		}
	}
	var writes []*write
	for _, pl := range p.places {
		for _, c := range pl.Candidates {
			if _, waits := entries[c.Ref.ID]; waits {
				writes = append(writes, &write{pass: p, place: pl, candidate: c})
			}
		}
	}
	// Those that have waited longest go first, so that slow ones starve no other.
	slices.SortStableFunc(writes, func(a, b *write) int { return a.Tried.Compare(b.Tried) })
	for some := range slices.Chunk(writes, sideBySide) {
		requests, newest := make([]engine.Request, len(some)), new(resource.Survey)
		for i, w := range some {
			w.entry, w.newest = &(*p.Caller.Journal)[entries[w.Ref.ID]], newest
			requests[i] = w.request()
		}
		p.engine.Apply(ctx, p.Caller, requests) // it adds no entry, so the journal stays where it is
		for _, w := range some {
			w.conclude(ctx)
		}
		if some[len(some)-1] != writes[len(writes)-1] && p.yield(ctx, "changing the matches") {
			break
		}
	}
	if p.Item.As == "" {
		for _, pl := range p.places {
			pl.Candidates = slices.DeleteFunc(pl.Candidates, func(c *candidate) bool {
				at, known := entries[c.Ref.ID]
				return !known || (*p.Caller.Journal)[at].State != engine.Waiting
			})
		}
	}
	return !p.result.Waiting()
}

func (w *write) wished() resource.WishedState { return w.place.wish.State }

func (w *write) request() engine.Request {
	if w.Tried.IsZero() {
		w.entry.Since = w.now() // wait_timeout leaves out the time in the queue or on hold
	}
	w.Tried = w.now()
	desired := w.place.Desire(w.Ref)
	desired.Observe = w.observer(desired.Observe)
	request := engine.Request{
		Desired: desired, Scope: w.Scope, Order: w.Order, Unclaimed: true,
		Wait: w.place.rendered.Wait, WaitTimeout: w.place.rendered.WaitTimeout,
	}
	if w.wished() == resource.WishAbsent {
		request.Goal = engine.Delete
	}
	return request
}

func noSteps(resource.Change) ([]resource.Step, error) { return nil, nil }

// observer keeps a kind's observer from creating or restoring what it must not, and guards the steps that it plans.
func (w *write) observer(observe resource.Observer) resource.Observer {
	return func(ctx context.Context, memo resource.Memo) (resource.Observation, error) {
		if w.wished() == resource.WishAbsent {
			w.claimDeletion(memo)
		}
		seen, err := observe(ctx, memo)
		_, stoppedByUs := memo[resource.StoppedKey]
		switch gone := seen.Status == resource.Absent || seen.Status == resource.Leaving; {
		case err != nil:
			return seen, err
		case gone && w.wished() != resource.WishAbsent:
			clear(memo)
			return resource.Observation{Status: resource.Absent, Notes: []string{"it has gone"}, Plan: noSteps}, nil
		case w.wished() == resource.WishRestored && !stoppedByUs:
			if seen.Status, seen.Plan = resource.Ready, noSteps; w.Stopped {
				seen.Notes = append(seen.Notes, "left alone: muster did not stop it")
			}
			return seen, nil
		}
		plan := seen.Plan
		seen.Plan = func(change resource.Change) ([]resource.Step, error) {
			steps, err := plan(change)
			if len(steps) > 0 {
				steps = slices.Clone(steps)
				steps[0] = w.guard(steps[0], seen.Status, maps.Clone(memo))
			}
			return steps, err
		}
		return seen, nil
	}
}

// claimDeletion forgets what an earlier, unfinished deletion has prepared. Its snapshot, say, may be out of date.
func (w *write) claimDeletion(memo resource.Memo) {
	deletion := engine.Digest(w.Caller.Event, w.Progress.Began.UnixNano())
	if earlier := memo[resource.DeletionKey]; earlier != "" && earlier != deletion {
		forgetDeletion(memo)
	}
	memo[resource.DeletionKey] = deletion
}

func forgetDeletion(memo resource.Memo) {
	maps.DeleteFunc(memo, func(key, _ string) bool { return key != resource.StoppedKey })
}

// guard puts the second look in front of a step. The engine runs a step under the resource's lease.
// before is the memo without what the step adds to it.
func (w *write) guard(step resource.Step, status resource.Status, before resource.Memo) resource.Step {
	// A change may itself end the match, so only its first step gets a second look. Each step of a deletion does.
	first := w.First == "" || w.First == step.Name
	stops := w.wished() == resource.WishStopped && first
	if stops && !w.Stopped {
		step.Remember = maps.Clone(step.Remember)
		if step.Remember == nil {
			step.Remember = resource.Memo{}
		}
		step.Remember[resource.StoppedKey] = w.Started
	}
	run := step.Run
	step.Run = func(ctx context.Context, token string, memo resource.Memo) error {
		undo := func() {
			clear(memo)
			maps.Copy(memo, before)
		}
		if first || w.wished() == resource.WishAbsent {
			found, err := w.lookAgain(ctx, status, before)
			switch {
			case err != nil:
				undo()
				return resource.Failed(fmt.Errorf("read it once more: %w", err))
			case w.spared != "":
				if undo(); w.wished() == resource.WishAbsent {
					forgetDeletion(memo)
				}
				return errSpared
			case stops && !found.Stopped:
				memo[resource.StoppedKey] = found.Started
			}
		}
		err := run(ctx, token, memo)
		if stops && (resource.IsFailed(err) || resource.IsPermanent(err)) {
			undo() // muster has not stopped it
		}
		if first && err == nil {
			w.First = step.Name
		}
		return err
	}
	return step
}

// lookAgain reads and matches the resource once more, and sets spared unless all that chose it still holds.
func (w *write) lookAgain(ctx context.Context, status resource.Status, memo resource.Memo) (*resource.Found, error) {
	pl := w.place
	// The resource itself is read last, so that the least time passes between that read and the write.
	standing, err := w.newestStand(ctx)
	if err != nil {
		return nil, err
	}
	marked, err := w.stillMarked(ctx)
	if err != nil {
		return nil, err
	}
	owned, err := w.owned(ctx, pl.Search, w.Ref)
	if err != nil {
		return nil, err
	}
	found, err := pl.Read(ctx, w.Ref, nil)
	if err != nil {
		return nil, err
	}
	if found == nil {
		// What a deletion leaves behind, such as an image's snapshots, goes after it.
		w.spareIf(status != resource.Leaving, "it has gone")
		return nil, nil
	}
	matches, skip := pl.rejudge(found, w.dated, w.now())
	group, groupErr := pl.group(found, w.now())
	w.spareIf(!matches || groupErr != nil || group != w.Group, "it no longer matches")
	w.spareIf(skip != "", skip)
	w.spareIf(owned, ownedByRule)
	w.spareIf(!marked, "its mark has been lifted")
	w.spareIf(!standing || pl.KeepNewest > 0 && !found.Unusable && !w.outranked(), "it may be among the newest by now")
	w.spareIf(w.wished() == resource.WishRestored && memo[resource.StoppedKey] != found.Started,
		"someone has started and stopped it since muster did")
	return found, nil
}

func (w *write) spareIf(condition bool, why string) {
	if condition && w.spared == "" {
		w.spared = why
	}
}

func (w *write) stillMarked(ctx context.Context) (bool, error) {
	if w.place.grace() == 0 {
		return true, nil
	}
	row, err := w.place.marks.table.Get(ctx, engine.Key(w.Ref))
	return err == nil && row.Stored() && !w.now().Before(row.Value.Due), err
}

// outranked reports whether enough newer ones were listed. That fails only for one that was unusable at the time.
func (w *write) outranked() bool {
	newest := w.place.Newest[w.Group]
	return len(newest) == w.place.KeepNewest && !newest[len(newest)-1].Created.Before(w.Created)
}

// newestStand reports whether all that keep_newest keeps of the resource's group are still there, and usable.
func (w *write) newestStand(ctx context.Context) (bool, error) {
	pl := w.place
	return resource.Once(w.newest, fmt.Sprintf("%p %s", pl, w.Group), func() (bool, error) {
		for _, kept := range pl.Newest[w.Group] {
			found, err := pl.Read(ctx, kept.Ref, w.newest)
			if found == nil || err != nil || found.Unusable || !found.Created.Equal(kept.Created) || !pl.named(found) {
				return false, err
			}
			if group, err := pl.group(found, w.now()); err != nil || group != w.Group {
				return false, nil
			}
		}
		return true, nil
	})
}

// conclude takes in how the engine left the resource.
func (w *write) conclude(ctx context.Context) {
	entry := w.entry
	if w.spared != "" {
		if w.wished() == resource.WishAbsent || w.First == "" {
			entry.Action, entry.Diff = "", nil // a snapshot may have been taken, but the resource is as it was
		}
		entry.State, entry.Reason, entry.Notes = engine.Settled, "", []string{"skipped at the second look: " + w.spared}
		entry.Match.Verdict, entry.Match.Why, w.Output = engine.Skipped, w.spared, nil
		w.Progress.Count.add(count{Matched: -1, Skipped: 1})
	}
	if entry.State == engine.Settled && !w.dryRun {
		if err := w.tidy(ctx); err != nil {
			w.Caller.Log.Warn("could not tidy up after a find", "kind", w.Ref.Kind, "resource", w.Ref.Name, "error", err)
		}
	}
	var result engine.Result
	result.Add(*entry)
	w.take(result)
}

// tidy drops a mark that has served, and the note of a stop that has been undone.
func (w *write) tidy(ctx context.Context) error {
	if w.place.grace() > 0 && (w.spared != "" || w.wished() == resource.WishAbsent) {
		if err := w.place.marks.lift(ctx, w.Ref, w.Due); err != nil {
			return err
		}
	}
	if w.wished() != resource.WishRestored && w.wished() != resource.WishRunning || w.spared != "" {
		return nil
	}
	row, err := w.record(ctx, w.place.Search, w.Ref)
	if err != nil {
		return err
	}
	record := &row.Value
	if _, noted := record.Memo[resource.StoppedKey]; !noted || record.Order.Event != w.Order.Event || record.Held(w.now()) {
		return nil
	}
	delete(record.Memo, resource.StoppedKey)
	return w.engine.Records.Save(ctx, row)
}
