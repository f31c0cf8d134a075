package dispatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/muster/muster/events"
	"github.com/muster/muster/shared/internal/find"
	"github.com/muster/muster/shared/internal/fleet"
	"github.com/muster/muster/shared/internal/ledger"
	"github.com/muster/muster/shared/internal/rules"
)

// Events are the ledger's tables of events.
type Events struct {
	// Open holds an event until it is finished, and Done from then on.
	Open, Done ledger.Table[Record]
	// Failed holds a copy, without its data, of each row of Done that failed. So nobody reads Done to list those.
	Failed ledger.Table[Record]
	// Untold holds the failures that no muster.failed event has told of yet. It is kept only if a rule asks for those.
	Untold ledger.Table[Result]
	// Messages has a row for each Pub/Sub message whose event is in Open or Done.
	Messages ledger.Table[Message]
	// Walks has one row.
	Walks ledger.Table[Walk]
}

func newEvents(l ledger.Ledger) Events {
	return Events{
		Open:     ledger.NewTable[Record](l, ledger.Open, "event"),
		Done:     ledger.NewTable[Record](l, ledger.Done, "event"),
		Failed:   ledger.NewTable[Record](l, ledger.Resource, "failed"),
		Untold:   ledger.NewTable[Result](l, ledger.Resource, "untold"),
		Messages: ledger.NewTable[Message](l, ledger.Resource, "message"),
		Walks:    ledger.NewTable[Walk](l, ledger.Resource, "walk"),
	}
}

// Walk says when the sweep last went through all finished events, to prune the old ones and to complete Failed.
type Walk struct {
	// Last is zero while Failed may lack what the first release wrote, which did not keep that table.
	Last time.Time `json:"last,omitzero"`
	// Upgraded is when a walk last found a failure that Failed lacked, or first found the events of that release.
	Upgraded time.Time `json:"upgraded,omitzero"`
}

// Index makes Failed agree with one row of Done, and reports whether it had to add the row.
func (e Events) Index(ctx context.Context, done *ledger.Row[Record]) (added bool, err error) {
	if done.Value.Outcome != Failed && done.Value.Run == 0 {
		return false, nil // only a replay can turn a failure into anything else
	}
	row, err := e.Failed.Get(ctx, done.Key)
	switch {
	case err != nil:
	case done.Value.Outcome != Failed:
		err = e.Failed.Delete(ctx, row)
	case !row.Stored() || row.Value.Run < done.Value.Run:
		row.Value, row.Value.Event.Data = done.Value, nil
		added, err = true, e.Failed.Save(ctx, row)
	}
	return added, UnlessConflict(err)
}

// UnlessConflict drops ledger.ErrConflict, for a write that another worker may just as well have made.
func UnlessConflict(err error) error {
	if errors.Is(err, ledger.ErrConflict) {
		return nil
	}
	return err
}

// finish moves an event from Open to Done. finished is its row there, as read while the lease was held.
func (d *Dispatcher) finish(ctx context.Context, row, finished *ledger.Row[Record]) error {
	if err := d.startTTLs(ctx, &row.Value); err != nil {
		return err
	}
	d.startIndex(ctx)
	finished.Value = row.Value
	finished.Value.Release()
	if err := save(ctx, d.Events.Done, finished); err != nil {
		return err
	}
	d.logEnd(row.Value.Result())
	d.tidy(ctx, row, finished)
	return nil
}

// startIndex notes in a ledger without any finished event that Failed is complete. Otherwise only a sweep would.
// The events that finish meanwhile wait, so that none of them makes the ledger look used.
func (d *Dispatcher) startIndex(ctx context.Context) {
	if _, first := <-d.indexOnce; !first {
		return
	}
	defer close(d.indexOnce)
	walk, err := d.Events.Walks.Get(ctx, SoleKey)
	if err != nil || walk.Stored() {
		return
	}
	if empty, _ := d.Events.Done.Empty(ctx); empty {
		walk.Value.Last = d.Now()
	}
	_ = d.Events.Walks.Save(ctx, walk) // until it is saved, status only takes longer
}

// tidy does what is left once an event is in Done. Its row in Open goes last, so that after a crash or an error the
// next worker to come by does the rest.
func (d *Dispatcher) tidy(ctx context.Context, row, finished *ledger.Row[Record]) {
	err := d.noteFailure(ctx, finished)
	if err == nil {
		err = UnlessConflict(d.Events.Open.Delete(ledger.FlushLater(ctx), row))
	}
	if err != nil {
		d.Logger(refOf(row.Value.Event)).Warn("could not tidy up a finished event", "error", err)
	}
}

func (d *Dispatcher) noteFailure(ctx context.Context, finished *ledger.Row[Record]) error {
	if _, err := d.Events.Index(ctx, finished); err != nil {
		return err
	}
	result := finished.Value.Result()
	abandoned := result.Hook != nil && result.Hook.Result == fleet.Abandon
	if result.Outcome != Failed && !abandoned || rules.IsNotice(result.Event.Type) || !d.File.AsksFor(events.TypeFailed) {
		return nil
	}
	result.Resources = nil
	untold := &ledger.Row[Result]{Key: fmt.Sprintf("%s.%d", finished.Key, finished.Value.Run), Value: result}
	return UnlessConflict(d.Events.Untold.Save(ctx, untold))
}

// save stores an event. If its account of the work has outgrown the store, the details go and the facts stay.
func save(ctx context.Context, table ledger.Table[Record], row *ledger.Row[Record]) error {
	err := table.Save(ctx, row)
	if !errors.Is(err, ledger.ErrTooLarge) {
		return err
	}
	for entry := range row.Value.Entries() {
		entry.Diff, entry.Notes = nil, nil
		if row.Value.Outcome != Pending {
			entry.Outputs = nil
		}
	}
	if err := table.Save(ctx, row); !errors.Is(err, ledger.ErrTooLarge) {
		return err
	}
	for _, run := range row.Value.Rules {
		run.Journal = find.Abridge(run.Journal)
	}
	if err := table.Save(ctx, row); !errors.Is(err, ledger.ErrTooLarge) || row.Value.Outcome == Pending {
		return err
	}
	for _, run := range row.Value.Rules {
		run.Items, run.Journal = nil, nil // a finished event needs only its outcome
	}
	return table.Save(ctx, row)
}

// logEnd writes the line that alarms count.
func (d *Dispatcher) logEnd(result Result) {
	facts := []any{
		"type", result.Event.Type, "source", result.Event.Source,
		"outcome", result.Outcome, "changed", result.Changed, "reason", result.Reason,
	}
	if result.Hook != nil && result.Hook.Took > 0 {
		facts = append(facts, "hook_seconds", result.Hook.Took.Seconds())
	}
	switch log := d.Logger(result.Event); {
	case d.DryRun:
		log.Info("event planned", append(facts, "resources", result.Resources)...)
	case result.Outcome == Failed:
		log.Error("event failed", facts...)
	default:
		log.Info("event finished", facts...)
	}
}
