package engine

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/shared/internal/ledger"
	"github.com/muster/muster/shared/internal/resource"
)

// Journal is what one rule or one instance's fleets have done for one event, over all passes. It is stored with the event.
type Journal []Entry

// Entry is a Journal's account of one resource.
type Entry struct {
	Scope string `json:"scope,omitempty"`
	Kind  string `json:"kind"`
	ID    string `json:"id"`
	Name  string `json:"name"`
	State State  `json:"state"`
	// Action and Diff are those of the first write. Action is "" when nothing was written.
	Action  Action          `json:"action,omitempty"`
	Diff    []FieldChange   `json:"diff,omitempty"`
	Outputs json.RawMessage `json:"outputs,omitempty"`
	// Reason is what the resource is waited for, or why it failed or was superseded.
	Reason string   `json:"reason,omitempty"`
	Notes  []string `json:"notes,omitempty"`
	// Deleting is set while a removal is waited for, since a spec may stop resolving to a resource on its way out.
	Deleting *resource.Ref `json:"deleting,omitempty"`
	// Since is when the event first came to the resource, or when a rule first wrote to it.
	Since time.Time `json:"since"`
	// Match is set for a resource that a find came to.
	Match *Match `json:"match,omitempty"`
	Look  `json:"-"`
}

// Match is what a find made of one resource.
type Match struct {
	Verdict Verdict `json:"verdict"`
	// Why is what the resource has met, or the reason to pass over it.
	Why string `json:"why"`
	// Label is what people call a resource whose name is an id.
	Label   string    `json:"label,omitempty"`
	Created time.Time `json:"created,omitzero"`
	// Due is when its grace ends.
	Due time.Time `json:"due,omitzero"`
}

// Verdict is a find's decision on a resource that meets its conditions.
type Verdict string

// The verdicts. Only what is Matched gets the item's state and tags.
const (
	Matched Verdict = "matched"
	Marked  Verdict = "marked"
	Kept    Verdict = "kept"
	Skipped Verdict = "skipped"
)

// Look is what the latest pass learned of a resource. It is not stored.
type Look struct {
	// Seen is the last observation. Its Status is "" when the resource could not be read.
	Seen resource.Observation
	Wait Wait
	// InPlace says that no field differs, whether or not the resource is ready.
	InPlace bool
	// Missing marks a failure that is resource.Missingf.
	Missing bool
	// OwnTrouble marks an error that is not resource.Rejected, and so says nothing against an instance.
	OwnTrouble bool
	// Created is when a read first showed the resource, if muster created it.
	Created time.Time
	// Rivals are the other claimants that a Release has to be told about: see Request.Rivals.
	Rivals []string
}

// State is where a resource stands after a pass.
type State string

// The states.
const (
	Settled    State = "settled"
	Waiting    State = "waiting"
	Superseded State = "superseded"
	Failed     State = "failed"
)

// Action is what was done to a resource, or would be.
type Action string

// The actions. Ran is that of a step kind.
const (
	None     Action = "none"
	Created  Action = "create"
	Updated  Action = "update"
	Replaced Action = "replace"
	Deleted  Action = "delete"
	Ran      Action = "run"
)

func (e *Entry) await(reason string, next time.Time) {
	e.State, e.Reason, e.Wait = Waiting, reason, Wait{Next: next}
}

// setError fails on a permanent error, and waits on any other.
func (e *Entry) setError(err error) {
	e.OwnTrouble = !resource.IsRejected(err)
	switch {
	case errors.Is(err, ledger.ErrConflict):
		e.await("another worker is at it", time.Time{})
	case resource.IsPermanent(err), errors.Is(err, ledger.ErrTooLarge):
		e.State, e.Reason, e.Missing = Failed, err.Error(), resource.IsMissing(err)
	default:
		e.await(err.Error(), time.Time{})
		e.Wait.Troubled = true
	}
}

func entryOf(err error) (entry Entry) {
	entry.setError(err)
	return entry
}

// Cause is the entry's reason, after the name of its resource.
func (e *Entry) Cause() string { return e.Kind + " " + e.Name + ": " + e.Reason }

// Fields returns the resource's outputs.
func (e *Entry) Fields() resource.Fields {
	outputs, _ := DecodeOutputs(e.Outputs).(resource.Fields)
	return outputs
}

// DecodeOutputs reads stored outputs back, or returns nil for none. Unlike fields, they keep their nulls.
func DecodeOutputs(stored json.RawMessage) (outputs any) {
	decoder := json.NewDecoder(bytes.NewReader(stored))
	decoder.UseNumber()
	_ = decoder.Decode(&outputs) // it is empty, or JSON that muster wrote
	return outputs
}

// Restart makes the waits count from now.
func (j Journal) Restart(now time.Time) {
	for i := range j {
		j[i].Since = now
	}
}

// LeftBehind finds what a scope waits for and no request names any more. It returns the removals among that, which
// are to be seen through, and ends the other waits.
func (j Journal) LeftBehind(scope string, requests []Request) []resource.Ref {
	named := map[entryKey]bool{}
	for _, req := range requests {
		named[entryKey{scope, req.ref().Kind, req.ref().ID}] = true
	}
	var removals []resource.Ref
	for i := range j {
		switch entry := &j[i]; {
		case entry.Scope != scope || entry.State != Waiting || named[entry.key()]:
		case entry.Deleting != nil:
			removals = append(removals, *entry.Deleting)
		default:
			entry.State, entry.Reason, entry.Notes = Settled, "", []string{"the item no longer stands for it"}
		}
	}
	return removals
}

type entryKey struct{ scope, kind, id string }

func (e *Entry) key() entryKey { return entryKey{e.Scope, e.Kind, e.ID} }

// sideBySide is the most resources that one event works on at once.
const sideBySide = 128

// Apply makes one pass over the requests, side by side. It enters what happens in the caller's journal, and returns
// each request's entry. A request with an Order or an Occasion is not carried out again once its entry has ended.
func (e *Engine) Apply(ctx context.Context, caller Caller, requests []Request) []Entry {
	places := caller.Journal.enter(requests, e.now())
	journal := *caller.Journal

	passes := make([]*Entry, len(requests))
	var group errgroup.Group
	group.SetLimit(sideBySide)
	for i, req := range requests {
		if once := req.Order != (Order{}) || req.Occasion != ""; once && journal[places[i]].State != Waiting {
			continue
		}
		apply := func() error {
			defer caller.Contain(func(err error) { passes[i] = new(entryOf(err)) })
			work := func() { passes[i] = new(e.apply(ctx, caller, req)) }
			if caller.Gate == nil {
				work()
			} else if wait := caller.Gate(ctx, req.Desired.Ref.Kind, work); wait != "" {
				passes[i] = &Entry{State: Waiting, Reason: wait, Look: Look{OwnTrouble: true}}
			}
			return nil
		}
		if len(requests) == 1 {
			_ = apply() // a goroutine would cost more than it could save
		} else {
			group.Go(apply)
		}
	}
	_ = group.Wait() // errors are in the entries

	entries := make([]Entry, len(requests))
	for i, req := range requests {
		entry := &journal[places[i]]
		if passes[i] != nil {
			entry.update(*passes[i], req, e.now())
		}
		entries[i] = *entry
	}
	return entries
}

// enter adds an entry for each request that has none, and returns where each request's entry is.
func (j *Journal) enter(requests []Request, now time.Time) []int {
	known := make(map[entryKey]int, len(*j))
	for i := range *j {
		known[(*j)[i].key()] = i
	}
	places := make([]int, len(requests))
	for i, req := range requests {
		ref := req.ref()
		entry := Entry{Scope: req.Scope, Kind: ref.Kind, ID: ref.ID, Name: ref.Name, State: Waiting, Since: now}
		if _, ok := known[entry.key()]; !ok {
			known[entry.key()] = len(*j)
			*j = append(*j, entry)
		}
		places[i] = known[entry.key()]
	}
	return places
}

// update takes in one pass over the entry's resource.
func (e *Entry) update(pass Entry, req Request, now time.Time) {
	e.State, e.Reason, e.Notes, e.Look = pass.State, pass.Reason, pass.Notes, pass.Look
	// However long an outage has put off a rule's write, the resource gets its whole wait_timeout after it.
	if e.Action == "" && pass.Action != "" && req.Order != (Order{}) && req.Occasion == "" {
		e.Since = now
	}
	if e.Action == "" || pass.Action == Deleted {
		e.Action = cmp.Or(pass.Action, e.Action)
	}
	if len(e.Diff) == 0 {
		e.Diff = pass.Diff
	}
	if name := pass.Seen.ActionOutput; name != "" {
		outputs := resource.Fields{name: cmp.Or(e.Action, None)}
		maps.Copy(outputs, pass.Seen.Outputs)
		pass.Seen.Outputs = outputs
	}
	if pass.Seen.Outputs != nil || pass.Seen.Status == resource.Absent {
		e.Outputs, _ = json.Marshal(pass.Seen.Outputs) // outputs encode, by the contract
	}
	if seen := pass.Seen; seen.Status == resource.Leaving && seen.Drain > 0 && !e.Wait.Troubled {
		e.Wait.Ends = e.Since.Add(seen.Drain)
	}
	if e.State == Waiting && req.WaitTimeout > 0 {
		if e.Wait.limit(e.Since.Add(req.WaitTimeout)); !now.Before(e.Wait.Until) {
			e.State, e.Reason = Failed, timedOut(req.WaitTimeout, e.Reason)
		}
	}
	e.Deleting = nil
	if e.State == Waiting && (req.Goal == Delete || req.Goal == Release && !req.Desired.Watched) {
		e.Deleting = &req.Desired.Ref
	}
}
