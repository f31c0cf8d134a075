package dispatch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/shared/internal/dispatch/lane"
	"github.com/muster/muster/shared/internal/headroom"
	"github.com/muster/muster/shared/internal/ledger"
)

// A server's caller who waits takes a place that a request for another service may need. So it is told that its event
// is pending once the event's lane has been backed up for queueTime, or after one pass if there is a crowd of events.
const (
	queueTime = 500 * time.Millisecond
	crowd     = 64
)

// loop holds the events that this process follows. Each is asleep until it is due, queued for room, or in a pass.
type loop struct {
	mu      sync.Mutex
	tickets map[string]*ticket
	// sleepers holds the events that wake at each instant, so that those keep their order.
	sleepers map[int64][]*ticket
	// server is the visit that Stand began, if any.
	server *Visit
}

// ticket is the loop's interest in one event.
type ticket struct {
	key       string
	event     EventRef
	followers []*follower
	// stored says that the event is in the ledger, so that it may be acknowledged.
	stored bool
	last   Result

	// One of these is set: the event is asleep until that instant, queued, or in a pass on that visit's time.
	wakes  int64
	waiter *lane.Waiter
	runner *Visit

	// While there is a runner, the rest belongs to the pass.
	request lane.Request
	// row is the event before its first pass. Later passes read it from the ledger.
	row *ledger.Row[Record]
	// early asks for a pass whatever the stored due time says.
	early bool
	// received is when the event was delivered to this process, if it was. A finished event with another time shows
	// that this delivery was a duplicate.
	received time.Time
	// needed is the event's Standing.Needed, as of its latest result.
	needed time.Time
	// troubled is since when the ledger has failed this event's passes.
	troubled time.Time
}

// follower is one visit's interest in one event.
type follower struct {
	visit *Visit
	done  func(Result)
	// delivers says that the visit brought the event. duplicate says that another delivery was there before it.
	delivers, duplicate bool
}

// follow adds a follower to an event. The ticket is used only if the loop has none for that event yet.
// A zero due time asks for a pass now.
func (d *Dispatcher) follow(t *ticket, f *follower, due time.Time) {
	l := &d.loop
	l.mu.Lock()
	defer l.mu.Unlock()
	known, stays := l.tickets[t.key], due.IsZero() || f.visit.waitsFor(due, t.needed)
	if t = cmp.Or(known, t); f.visit.ctx.Err() != nil || !stays {
		f.visit.tell(f.done, t.standing(f.visit))
		return
	}
	if f.visit.tickets[t] && f.done == nil {
		return
	}
	f.duplicate = f.delivers && slices.ContainsFunc(t.followers, func(other *follower) bool { return other.delivers })
	t.add(f)
	l.tickets[t.key] = t
	if t.stored {
		l.handToServer(t)
	}
	switch {
	case known == nil, t.wakes != 0 && due.IsZero():
		t.early = due.IsZero()
		d.schedule(t, due)
	case t.waiter != nil:
		d.excuseCallers(t)
	}
}

// hurried reports whether a follower has a sender waiting for its reply.
func hurried(f *follower) bool { return f.delivers && f.visit.follow.For < TickTime }

func (t *ticket) add(f *follower) {
	t.followers, f.visit.tickets[t] = append(t.followers, f), true
}

// serving returns the server's visit, or nil.
func (l *loop) serving() *Visit {
	if l.server == nil || l.server.ctx.Err() != nil {
		return nil
	}
	return l.server
}

// served reports whether this process is a server.
func (l *loop) served() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.serving() != nil
}

func (l *loop) handToServer(t *ticket) {
	if server := l.serving(); server != nil && !server.tickets[t] {
		t.add(&follower{visit: server})
	}
}

// schedule lets an event sleep until it is due, and then queues it for room.
func (d *Dispatcher) schedule(t *ticket, due time.Time) {
	t.wakes, t.waiter = 0, nil
	if delay := due.Sub(d.Now()); delay > 0 {
		instant := due.UnixNano()
		if d.loop.sleepers[instant] == nil {
			time.AfterFunc(delay, func() { d.wake(instant) })
		}
		t.wakes, d.loop.sleepers[instant] = instant, append(d.loop.sleepers[instant], t)
		return
	}
	t.waiter = d.services.lanes.Queue(t.request, func(room *lane.Pass) { d.run(t, room) })
	d.excuseCallers(t)
}

func (d *Dispatcher) wake(instant int64) {
	d.loop.mu.Lock()
	defer d.loop.mu.Unlock()
	for _, t := range d.loop.sleepers[instant] {
		if t.wakes == instant {
			d.schedule(t, time.Time{})
		}
	}
	delete(d.loop.sleepers, instant)
}

// excuseCallers lets the callers of a server go, if their stored event is still queued once its lane is backed up.
func (d *Dispatcher) excuseCallers(t *ticket) {
	if waiter := t.waiter; t.stored && d.loop.serving() != nil && slices.ContainsFunc(t.followers, hurried) {
		time.AfterFunc(time.Until(waiter.Since.Add(queueTime)), func() {
			d.loop.mu.Lock()
			defer d.loop.mu.Unlock()
			if t.waiter == waiter && waiter.Queued() {
				d.release(t, hurried)
			}
		})
	}
}

// run makes the pass that an event was given room for, and decides what follows it.
func (d *Dispatcher) run(t *ticket, room *lane.Pass) {
	headroom.GrowStack()
	runner := d.loop.beginPass(t)
	if runner == nil {
		room.Leave()
		return
	}
	result := d.makePass(runner.ctx, t, room)
	worked := room.Wait == "" || result.Outcome != Pending
	if worked {
		d.report(result)
	}

	d.loop.mu.Lock()
	defer d.loop.mu.Unlock()
	t.runner, t.last, t.stored = nil, result, result.Err == nil
	for _, f := range t.followers {
		if worked && !f.duplicate {
			f.visit.tell(f.visit.follow.Progress, result)
		}
	}
	goesOn := result.Outcome == Pending && !result.Paused && !result.Held
	crowded := d.loop.serving() != nil && len(d.loop.tickets) > crowd
	d.release(t, func(f *follower) bool {
		if !worked {
			return f.visit.gone(d.Now()) || room.Wait == reasonStorm && hurried(f)
		}
		return !goesOn || f.visit.follow.For == 0 || !f.visit.waitsFor(result.Due, t.needed) || crowded && hurried(f)
	})
	if len(t.followers) > 0 {
		d.schedule(t, result.Due)
	}
	room.Leave()
}

// beginPass returns the visit on whose time the pass runs, or nil if nobody follows the event any more.
func (l *loop) beginPass(t *ticket) *Visit {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(t.followers) == 0 {
		return nil
	}
	l.handToServer(t)
	t.waiter, t.runner = nil, cmp.Or(l.serving(), t.followers[0].visit)
	return t.runner
}

// markStored is called by a pass as soon as its event may be acknowledged.
func (l *loop) markStored(t *ticket, reason string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t.stored, t.last = true, brief(t.event, Pending, reason)
}

// gone reports whether the visit starts no more passes. One that makes a single pass waits for that, however long.
func (v *Visit) gone(now time.Time) bool {
	return v.ctx.Err() != nil || v.follow.For > 0 && !v.staysFor(now)
}

// dismiss ends what a visit can leave, now that its time is up or its context has ended. It always waits for the passes
// that run on its time. Until its context ends, it also waits for other passes, and for its events to be stored.
func (d *Dispatcher) dismiss(v *Visit) {
	d.loop.mu.Lock()
	defer d.loop.mu.Unlock()
	for t := range v.tickets {
		if t.runner != v && (v.ctx.Err() != nil || v.follow.For > 0 && t.stored && t.runner == nil) {
			d.release(t, func(f *follower) bool { return f.visit == v })
		}
	}
}

// release gives some followers the event's latest result. The loop forgets an event that has no follower left.
func (d *Dispatcher) release(t *ticket, leaves func(*follower) bool) {
	t.followers = slices.DeleteFunc(t.followers, func(f *follower) bool {
		if !leaves(f) {
			return false
		}
		result := t.standing(f.visit)
		if f.duplicate && (result.Outcome == Done || result.Outcome == Superseded) {
			result = brief(result.Event, Duplicate, "it was delivered twice at once")
			f.visit.tell(d.Hear, result)
		} else if !t.stored && t.last.Err == nil {
			f.visit.tell(d.report, result)
		}
		delete(f.visit.tickets, t)
		f.visit.tell(f.done, result)
		return true
	})
	if len(t.followers) > 0 {
		return
	}
	delete(d.loop.tickets, t.key)
	if t.wakes = 0; t.waiter != nil {
		t.waiter.Withdraw()
	}
}

// standing is the result for a visit that leaves now.
func (t *ticket) standing(v *Visit) Result {
	if t.stored || t.last.Err != nil {
		return t.last
	}
	cause := cmp.Or(context.Cause(v.ctx), context.Canceled)
	return unaccepted(t.event, fmt.Errorf("the ledger had not stored it yet: %w", cause))
}

func (d *Dispatcher) report(result Result) {
	if result.Err != nil {
		d.Logger(result.Event).Error("event not accepted", "error", result.Err)
	}
	d.Hear(result)
}
