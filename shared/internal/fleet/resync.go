package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/shared/internal/contain"
	"github.com/muster/muster/shared/internal/engine"
	"github.com/muster/muster/shared/internal/ledger"
	"github.com/muster/muster/shared/internal/resource"
	"github.com/muster/muster/shared/internal/rules"
)

// surveyors is how many members are looked at side by side, which is also what lets reads by id be batched.
const surveyors = 200

// mostFound is how many hooks one resync raises while their events are arriving. In a storm, thousands of hooks have
// their event still in the queue, and raising them all would double the calls that they take.
const mostFound = 100

// Resync compares the fleets with what is registered. It changes no place: for each member that needs work it raises a
// task, which reads everything again, like the task of any other event.
//
// Its stages are Page for each fleet, then Unlisted, Recover and Removals. A later process can carry on at any of them.
type Resync struct {
	// Raise and Problem are called from many goroutines.
	Raise   func(*Task)
	Problem func(error)
	// Busy holds the members that an open event is at work on, each with the names of those events' hooks.
	Busy  map[string][]string
	Brake Brake
	// Arriving says that the events of hooks have just been coming in.
	Arriving bool

	fleets *Fleets
	survey resource.Survey
	rows   ledger.Snapshot[Record]
	debuts map[string]time.Time

	mu sync.Mutex
	// listed holds the members that a list has shown, and counted those that are in the tally.
	listed, counted map[string]bool
	tally           tally
	ghosts, found   int
	// backingOff holds the members whose repair was not raised, since it keeps failing.
	backingOff []Backoff
}

// StartResync reads the members' records.
func (f *Fleets) StartResync(ctx context.Context, r *Resync) (err error) {
	r.fleets, r.listed, r.counted, r.tally = f, map[string]bool{}, map[string]bool{}, tally{}
	r.debuts = map[string]time.Time{}
	for _, fleet := range f.file.Fleets {
		if r.debuts[fleet.Name], err = f.debut(ctx, []*rules.Fleet{fleet}); err != nil {
			return err
		}
	}
	r.rows, err = f.Members.Snapshot(ctx)
	return err
}

// Page checks one page of a fleet's instances, and returns how many it held and the next page's cursor.
func (r *Resync) Page(ctx context.Context, fleet *rules.Fleet, cursor string) (count int, next string, err error) {
	members, next, err := fleet.Selector.List(ctx, cursor)
	if err != nil {
		return 0, "", fmt.Errorf("list fleet %s: %w", fleet.Name, err)
	}
	members = where(members, fleet.Selector.Selects)
	sideBySide(members, r.Problem, func(member resource.Member) error {
		key := ledger.Key(fleet.Source.Name(), member.Key)
		if !r.firstSight(key) {
			return nil
		}
		row, err := r.rows.Get(key)
		if err != nil {
			return err
		}
		l := r.fleets.newLook(fleet.Source, row.Value, resource.Notice{Key: member.Key, Place: member.Place})
		r.fleets.identify(l, member)
		r.check(ctx, row, l)
		return nil
	})
	return len(members), next, ctx.Err()
}

func (r *Resync) firstSight(key string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	first := !r.listed[key]
	r.listed[key] = true
	return first
}

// Unlisted reads by id one page of the recorded members that no list has shown, since a list's silence proves nothing.
func (r *Resync) Unlisted(ctx context.Context, cursor string) (next string, err error) {
	keys := where(r.rows.Keys(), func(key string) bool { return key > cursor && !r.listed[key] })
	if len(keys) > ledger.PageSize {
		keys = keys[:ledger.PageSize]
		next = keys[len(keys)-1]
	}
	sideBySide(keys, r.Problem, func(key string) error { return r.lookUp(ctx, key) })
	return next, ctx.Err()
}

func (r *Resync) lookUp(ctx context.Context, key string) error {
	row, err := r.rows.Get(key)
	if err != nil {
		return err
	}
	record, now := &row.Value, r.fleets.now()
	if record.Stage == Out && len(record.Registrations) == 0 && record.Drained == nil {
		r.amend(ctx, row, func() {})
		return nil
	}
	source, err := r.fleets.sourceNamed(record.Source)
	if err != nil {
		return err
	}
	l := r.fleets.newLook(source, *record, resource.Notice{Key: record.Key})
	r.fleets.read(ctx, l, false)
	switch {
	case l.Unread != nil:
		r.count(row, true)
		return fmt.Errorf("read %s instances: %w", record.Source, l.Unread)
	case l.Member.Phase != resource.Missing:
	case record.MissingSince.IsZero():
		r.amend(ctx, row, func() { record.MissingSince = now })
		return nil
	case now.Before(record.MissingSince.Add(ghostTime)):
		return nil
	case !record.NeverSeen:
		l.Notice.Expect = resource.ExpectDown
	}
	r.check(ctx, row, l)
	return nil
}

// check decides about one member as a pass would, and raises a task if that pass would have work to do.
func (r *Resync) check(ctx context.Context, row *ledger.Row[Record], l *look) {
	if !row.Stored() {
		row.Value = Record{Source: l.Record.Source, Key: l.Record.Key, ID: l.Member.Instance.ID}
	}
	if l.Member.Held && r.raiseHooks(ctx, row.Key, l) {
		r.count(row, true)
		return
	}
	for _, name := range l.Selected {
		l.Debut = engine.Earliest(l.Debut, r.debuts[name])
	}
	record, decision := &row.Value, decide(l.Facts)
	needsWork, uncertain := false, false
	r.amend(ctx, row, func() {
		if l.Member.Phase != resource.Missing {
			record.MissingSince, record.NeverSeen = time.Time{}, false
		}
		record.Unconfirmed = decision.Course == Refer
		switch decision.Course {
		case Join:
			needsWork, uncertain = r.checkRunning(ctx, l, record, decision.Record.Stage)
		case Leave:
			needsWork = len(record.Registrations) > 0 || record.Stage != "" && record.Stage != Out ||
				record.Drained != nil && decision.Record.Drained == nil
			// A pause or an outage may keep it where it is, and status must not call it healthy meanwhile.
			for i := range record.Registrations {
				record.Registrations[i].Status, record.Registrations[i].Going = resource.Leaving, ""
			}
			if record.Backoff.Wanted != "" {
				record.Backoff = Backoff{}
			}
		case Return:
			needsWork = true
		}
	})
	r.count(row, uncertain)
	if needsWork {
		r.raise(row.Key, record, &Task{Notice: l.Notice}, decision.Course == Leave && l.Member.Phase != resource.Running)
	}
}

// checkRunning reports whether a member that belongs in its fleets needs a join. stage is the one that it should be in.
func (r *Resync) checkRunning(ctx context.Context, l *look, record *Record, stage Stage) (needsWork, uncertain bool) {
	fleets := where(l.selected, func(fleet *rules.Fleet) bool { return !r.Brake.Holds(fleet.Name) })
	c := r.fleets.compare(ctx, l, record, fleets, &r.survey)
	for _, problem := range c.problems {
		r.Problem(problem)
	}
	if record.Backoff.Wanted != digestOf(c.wishes) {
		record.Backoff = Backoff{}
	}
	if !record.Stage.in() || record.Drained != nil {
		return len(fleets) > 0 || record.Stage != "" && len(l.selected) == 0, c.uncertain
	}
	l.noteRunning(record)
	record.Stage = stage
	unfinished := stage == Preparing || stage == Joining && c.healthy
	return len(fleets) > 0 && (c.drifted || unfinished), c.uncertain
}

// raiseHooks raises the hooks whose event never came, and reports whether the member is thereby taken care of.
func (r *Resync) raiseHooks(ctx context.Context, key string, l *look) bool {
	inHand := slices.Clone(r.Busy[key])
	for _, fleet := range l.selected {
		selector, ok := fleet.Selector.(resource.HookSelector)
		if !ok {
			continue
		}
		hooks, err := selector.WaitingAt(ctx, l.Member)
		if err != nil {
			r.Problem(fmt.Errorf("hooks of fleet %s: %w", fleet.Name, err))
		}
		for _, hook := range hooks {
			if !slices.Contains(inHand, hook.Name) {
				if inHand = append(inHand, hook.Name); !r.mayRaiseHook() {
					continue
				}
				notice := resource.Notice{Key: l.Member.Key, Group: hook.Group, Place: l.Member.Place, Hook: &hook}
				r.Raise(&Task{Source: l.source.Name(), Notice: notice, FromResync: true})
			}
		}
	}
	return len(inHand) > 0
}

func (r *Resync) mayRaiseHook() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.found++
	return !r.Arriving || r.found <= mostFound
}

// raise raises a task, unless another event has the member, an operator has paused it, or its repairs keep failing.
// gone says that it is the leave of a ghost, whose steps max_removals paces.
func (r *Resync) raise(key string, record *Record, task *Task, gone bool) {
	fleets := record.InFleets()
	paused := len(fleets) > 0 && !slices.ContainsFunc(fleets, func(name string) bool { return !r.Brake.Holds(name) })
	if _, busy := r.Busy[key]; busy || paused || r.Brake.Holds(record.ID, record.Key) {
		return
	}
	r.mu.Lock()
	backsOff := r.fleets.now().Before(record.Backoff.until())
	if backsOff {
		r.backingOff = append(r.backingOff, record.Backoff)
	} else if gone && record.Instance != nil && record.Stage != Out {
		r.ghosts++
	} else {
		gone = false
	}
	postponed := gone && r.ghosts > r.fleets.file.Sweep.MaxRemovals
	r.mu.Unlock()

	if backsOff || postponed && len(record.Registrations) == 0 {
		return
	}
	if postponed {
		task.grant(ownSteps, Postpone)
	}
	task.Source, task.FromResync = record.Source, true
	r.Raise(task)
}

// amend stores what edit changes in a member's record. A worker that has been at it since knows better, and wins.
func (r *Resync) amend(ctx context.Context, row *ledger.Row[Record], edit func()) {
	before := engine.Digest(row.Value)
	edit()
	var err error
	switch now := r.fleets.now(); {
	case !row.Stored() || row.Value.Held(now):
	case row.Value.spent(now):
		err = r.fleets.Members.Delete(ctx, row)
	case engine.Digest(row.Value) != before:
		err = r.fleets.Members.Save(ctx, row)
	}
	if err != nil && !errors.Is(err, ledger.ErrConflict) {
		r.Problem(err)
	}
}

// sideBySide does the work for many members at once. An error or a panic fails the work for that member alone.
func sideBySide[T any](items []T, problem func(error), do func(T) error) {
	group := contain.NewGroup(surveyors)
	for _, item := range items {
		group.Go(func() error {
			if err := contain.Run(func() error { return do(item) }); err != nil {
				problem(err)
			}
			return nil
		})
	}
	_ = group.Wait() // no goroutine returns an error
}
