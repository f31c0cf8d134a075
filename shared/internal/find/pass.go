package find

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/shared/internal/engine"
	"github.com/muster/muster/shared/internal/ledger"
	"github.com/muster/muster/shared/internal/resource"
	"github.com/muster/muster/shared/internal/rules"
)

// maxMisses is how often one resource is tried before the task gives it up, so that it holds up no other for long.
const maxMisses = 5

// pass is one go at a Task.
type pass struct {
	*Finder
	Task
	places []*place
	// survey shares reads among the lists and the examinations of this pass.
	survey resource.Survey
	result engine.Result
}

// place is one rendering of the item.
type place struct {
	*matcher
	*selection
	resource.Search
	rendered rules.Rendered
	marks    markSet
}

// Select lists, examines and marks. Once that is done, it returns the matches that are due, for as.
func (f *Finder) Select(ctx context.Context, t Task) (matches []any, result engine.Result) {
	p := f.newPass(t)
	if p.Progress.Ended || !p.selectAll(ctx) {
		return nil, p.result
	}
	return p.outputs(), p.result
}

// Run takes a task as far as it can. Its result has only what the task waits for: what has failed or was superseded
// is in the Progress, since that need not keep another find from running.
func (f *Finder) Run(ctx context.Context, t Task) (matches []any, result engine.Result) {
	p := f.newPass(t)
	if p.Progress.Ended || !p.selectAll(ctx) || !p.withinMax(ctx) || !p.act(ctx) {
		return nil, p.result
	}
	matches = p.outputs()
	p.Progress.Ended, p.Progress.Places = true, nil
	return matches, p.result
}

// Summary says how many matched, and whether a plan has passed a hold. It is empty when there is nothing to say.
func (p *Progress) Summary(kind string) string {
	var parts []string
	if p.Selected {
		parts = append(parts, kind+": "+p.Count.String())
	}
	if p.WouldHold != "" {
		parts = append(parts, "it would be held: "+p.WouldHold)
	}
	return strings.Join(parts, "; ")
}

func (f *Finder) newPass(t Task) *pass {
	var renderings []any
	for _, rendered := range t.Each {
		renderings = append(renderings, rendered.Shown, rendered.Criteria)
	}
	if version := engine.Digest(renderings...); !t.Progress.Ended && t.Progress.Version != version {
		*t.Progress = Progress{Version: version, Began: f.now()}
		for range t.Each {
			t.Progress.Places = append(t.Progress.Places, &selection{})
		}
		*t.Caller.Journal = slices.DeleteFunc(*t.Caller.Journal, func(e engine.Entry) bool {
			return e.Scope == t.Scope && e.Action == ""
		})
	}
	return &pass{Finder: f, Task: t}
}

// trouble takes in an error, and reports whether it was final.
func (p *pass) trouble(subject string, err error) (final bool) {
	var result engine.Result
	result.AddError(subject, err)
	p.take(result)
	return len(result.Failures) > 0
}

func (p *pass) take(result engine.Result) {
	// One fault can show in thousands of resources. The journal has each of them.
	const most = 20
	keep := func(into *[]string, reasons []string) {
		*into = append(*into, reasons[:min(len(reasons), most-len(*into))]...)
	}
	keep(&p.Progress.Failures, result.Failures)
	keep(&p.Progress.Superseded, result.Superseded)
	p.result.Waits = append(p.result.Waits, result.Waits...)
}

// yield reports whether the pass is out of time, and then asks for the next at once.
func (p *pass) yield(ctx context.Context, doing string) bool {
	if !outOfTime(ctx) {
		return false
	}
	p.result.Await(p.Item.Kind.Name+": still "+doing, p.now())
	return true
}

// open prepares the places that have not failed.
func (p *pass) open(ctx context.Context) {
	kind := p.Item.Kind
	for i, rendered := range p.Each {
		pl := &place{selection: p.Progress.Places[i], rendered: rendered}
		if pl.Failed {
			continue
		}
		var err error
		if pl.matcher, err = newMatcher(p.file, kind, rendered.Spec, *rendered.Criteria); err == nil {
			pl.Search, err = kind.Finder.Open(ctx, rendered.Spec)
		}
		if err != nil {
			p.giveUp(pl, kind.Name, err)
			continue
		}
		pl.marks = p.markSet(p.Rule.Name, p.Item, rendered, pl.Place)
		p.places = append(p.places, pl)
	}
}

// giveUp forgets all that a place has yielded, unless the error may pass.
func (p *pass) giveUp(pl *place, subject string, err error) {
	if p.trouble(subject, err) {
		*pl.selection = selection{Failed: true}
	}
}

// selectAll reports whether every place is listed and examined.
func (p *pass) selectAll(ctx context.Context) bool {
	if p.Progress.Selected && p.Progress.Hold != nil && !p.approved(ctx, p.Task, &p.result) {
		if p.Progress.Lapsed {
			p.abandon("the hold lapsed")
		}
		return false
	}
	if p.open(ctx); p.result.Waiting() || p.Progress.Selected {
		return !p.result.Waiting()
	}
	for _, pl := range p.places {
		if p.list(ctx, pl); pl.Listed {
			p.examineAll(ctx, pl)
		}
	}
	if p.result.Waiting() {
		return false
	}
	if err := p.liftMarks(ctx); err != nil {
		p.result.AddError("marks", err)
		return false
	}
	p.enter()
	return true
}

func (p *pass) list(ctx context.Context, pl *place) {
	subject := "list " + p.Item.Kind.Name + " in " + pl.Place
	room := maxMatches + len(pl.Candidates)
	for _, other := range p.Progress.Places {
		room -= len(other.Candidates)
	}
	for !pl.Listed {
		page, next, err := pl.List(ctx, resource.Filter{Tags: pl.Tags, Name: pl.Name}, pl.Cursor, &p.survey)
		if errors.Is(err, resource.ErrStaleCursor) {
			*pl.selection, err = selection{}, resource.ErrStaleCursor
		} else if err == nil && next != "" && next == pl.Cursor {
			err = errors.New("the service gives the same page again")
		}
		for i, now := 0, p.now(); err == nil && i < len(page); i++ {
			err = pl.offer(pl.matcher, &page[i], room, now)
		}
		if err != nil {
			p.giveUp(pl, subject, err)
			return
		}
		if pl.Cursor = next; next == "" {
			pl.close(pl.matcher)
		} else if p.yield(ctx, "listing") {
			return
		}
	}
}

func (p *pass) examineAll(ctx context.Context, pl *place) {
	todo := slices.DeleteFunc(slices.Clone(pl.Candidates), func(c *candidate) bool { return c.Verdict != "" })
	gone := map[*candidate]bool{}
	for some := range slices.Chunk(todo, sideBySide) {
		matches, errs := make([]bool, len(some)), make([]error, len(some))
		var group errgroup.Group
		for i, c := range some {
			group.Go(func() error {
				defer p.Caller.Contain(func(err error) { errs[i] = err })
				matches[i], errs[i] = p.examine(ctx, pl, c)
				return nil
			})
		}
		_ = group.Wait() // the errors are in errs
		for i, c := range some {
			gone[c] = p.sort(ctx, pl, c, matches[i], errs[i])
		}
		if some[len(some)-1] != todo[len(todo)-1] && p.yield(ctx, "reading the matches") {
			break
		}
	}
	pl.Candidates = slices.DeleteFunc(pl.Candidates, func(c *candidate) bool { return gone[c] })
}

// sort takes in an examination, and reports whether the resource is a candidate no more.
func (p *pass) sort(ctx context.Context, pl *place, c *candidate, matches bool, err error) (gone bool) {
	switch {
	case err != nil:
		if ctx.Err() == nil {
			c.Misses++
		}
		if c.Misses >= maxMisses {
			err = resource.Permanent(err)
		}
		if !p.trouble(c.Ref.Kind+" "+c.Ref.Name, err) {
			return false
		}
		pl.Unread += c.Weight
		pl.pass(c, engine.Skipped, "it could not be read: "+err.Error())
		return true
	case c.Verdict == engine.Skipped:
		pl.pass(c, c.Verdict, c.Why)
		return true
	}
	return !matches
}

// examine reads what a list leaves out, such as protection, and gives a resource that still matches its verdict.
func (p *pass) examine(ctx context.Context, pl *place, c *candidate) (matches bool, _ error) {
	found, skip, err := p.reread(ctx, pl.matcher, pl.Search, c.dated, &p.survey)
	if found == nil || err != nil {
		return false, err
	}
	if c.update(pl.matcher, found); skip != "" {
		c.Verdict, c.Why = engine.Skipped, skip
		return true, nil
	}
	var marked time.Time
	if pl.grace() > 0 {
		if marked, err = pl.marks.mark(ctx, c, p.now()); err != nil {
			return false, err
		}
	}
	if pl.grade(c, marked, p.now()); p.Item.As != "" {
		c.Output, _ = json.Marshal(output(found, p.now())) // fields encode, by the contract
	}
	return true, nil
}

// reread returns a resource if it is still the same one and still matches, and why it must be skipped if it must.
func (f *Finder) reread(
	ctx context.Context, m *matcher, in resource.Search, d dated, survey *resource.Survey,
) (found *resource.Found, skip string, err error) {
	if found, err = in.Read(ctx, d.Ref, survey); found == nil || err != nil {
		return nil, "", err
	}
	matches, skip := m.rejudge(found, d, f.now())
	if !matches {
		return nil, "", nil
	}
	if skip != "" {
		return found, skip, nil
	}
	owned, err := f.owned(ctx, in, d.Ref)
	if owned {
		skip = ownedByRule
	}
	return found, skip, err
}

// rejudge is judge for a resource that was listed before. Another one that has taken its name does not match.
func (m *matcher) rejudge(found *resource.Found, listed dated, now time.Time) (matches bool, skip string) {
	matches, skip = m.judge(found, now)
	return matches && found.Created.Equal(listed.Created), skip
}

const ownedByRule = "one of muster's rules owns it"

// owned asks the ledger whether a rule owns a resource, since some kinds have no place for a stamp.
func (f *Finder) owned(ctx context.Context, in resource.Search, ref resource.Ref) (bool, error) {
	row, err := f.record(ctx, in, ref)
	return err == nil && row.Value.Owned, err
}

// record reads the engine's record of a resource, which may be stored under another of its ids.
func (f *Finder) record(ctx context.Context, in resource.Search, ref resource.Ref) (*ledger.Row[engine.Record], error) {
	ref, err := f.engine.RecordedRef(ctx, in.Desire(ref))
	if err != nil {
		return nil, err
	}
	return f.engine.Records.Get(ctx, engine.Key(ref))
}

// output is what as gives of a match.
func output(found *resource.Found, now time.Time) resource.Fields {
	fields := view(found, now)
	if age, dated := fields["age"].(time.Duration); dated {
		fields["age"] = resource.FormatDuration(age)
	}
	return fields
}

// enter ends the selection. It puts every resource into the journal, and keeps as candidates those that are due.
func (p *pass) enter() {
	entered := map[string]bool{}
	for _, entry := range *p.Caller.Journal {
		entered[entry.ID] = entered[entry.ID] || entry.Scope == p.Scope
	}
	listed := 0
	for _, pl := range p.places {
		why := pl.why()
		pl.Candidates = slices.DeleteFunc(pl.Candidates, func(c *candidate) bool {
			if entered[c.Ref.ID] { // another value of for_each matched it too
				return true
			}
			entered[c.Ref.ID] = true
			*p.Caller.Journal = append(*p.Caller.Journal, p.entry(pl, c, why))
			if pl.Count.Matched++; c.Verdict == engine.Marked {
				pl.Count.Marked++
			}
			return c.Verdict == engine.Marked
		})
		p.Progress.Count.add(pl.Count)
	}
	for _, pl := range p.places {
		for _, c := range pl.Passed {
			if listed++; listed <= maxListed && !entered[c.Ref.ID] {
				entered[c.Ref.ID] = true
				*p.Caller.Journal = append(*p.Caller.Journal, p.entry(pl, c, c.Why))
			}
		}
		pl.Passed = nil
	}
	p.Progress.Selected = true
	if due := p.Progress.Count.Matched - p.Progress.Count.Marked; p.Item.As != "" && due > maxOutputs {
		p.trouble(p.Item.Kind.Name,
			resource.Permanentf("%d match, and as gives at most %d; narrow the find", due, maxOutputs))
		p.abandon("too many matched")
	}
}

func (p *pass) entry(pl *place, c *candidate, why string) engine.Entry {
	entry := engine.Entry{
		Scope: p.Scope, Kind: c.Ref.Kind, ID: c.Ref.ID, Name: c.Ref.Name, State: engine.Settled, Since: p.Progress.Began,
	}
	entry.Match = &engine.Match{Verdict: c.Verdict, Why: why, Label: c.Label, Created: c.Created, Due: c.Due}
	switch {
	case c.Verdict == engine.Marked:
		entry.Notes = []string{"marked: it may go from " + c.Due.UTC().Format(time.RFC3339)}
	case c.Verdict != engine.Matched:
		entry.Notes = []string{fmt.Sprint(c.Verdict, ": ", why)}
	case pl.wish != resource.Wish{}:
		entry.State, entry.Reason = engine.Waiting, "its turn has not come"
	}
	return entry
}

// abandon ends the task with its remaining matches untouched.
func (p *pass) abandon(why string) {
	for i := range *p.Caller.Journal {
		if entry := &(*p.Caller.Journal)[i]; entry.Scope == p.Scope && entry.State == engine.Waiting {
			entry.State, entry.Reason, entry.Notes = engine.Settled, "", []string{"not touched: " + why}
		}
	}
	p.Progress.Ended, p.Progress.Places = true, nil
}

// outputs are nil if the matches are not all known.
func (p *pass) outputs() []any {
	if p.Progress.Ended || slices.ContainsFunc(p.Progress.Places, func(s *selection) bool { return s.Failed }) {
		return nil
	}
	matches := []any{}
	for _, s := range p.Progress.Places {
		for _, c := range s.Candidates {
			if c.Output != nil {
				matches = append(matches, engine.DecodeOutputs(c.Output))
			}
		}
	}
	return matches
}
