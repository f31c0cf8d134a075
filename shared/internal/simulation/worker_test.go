package simulation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster/muster/events"
	"github.com/muster/muster/shared/internal/dispatch"
	"github.com/muster/muster/shared/internal/ledger"
	"github.com/muster/muster/shared/internal/resource"
	"github.com/muster/muster/shared/internal/rules"
	core "github.com/muster/muster/shared/internal/worker"
)

const deployment = "sim"

// worker is a machine with a clock of its own, on which one process after another runs.
type worker struct {
	skew time.Duration
	// serves says that its processes also run the loop of muster serve.
	serves  bool
	started int
	process *process
}

// process is one life of a worker. It shares nothing with the others but the ledger and the services.
type process struct {
	*run
	title      string
	dispatcher *core.Worker
	newFile    bool
	life       context.Context
	crash      context.CancelFunc
	// frozenUntil is on the run's clock.
	frozenUntil atomic.Int64
	// connections holds, for each service, a channel with room for as many calls as may be under way.
	connections sync.Map
}

// freeze stops all of the process's calls for longer than a lease.
func (p *process) freeze(d dice) {
	lasting := d.between(31*time.Second, 2*time.Minute)
	p.frozenUntil.Store(int64(p.clock() + lasting))
	p.inject(string(leaseExpired), lasting)
	p.note("%s is frozen for %s", p.title, lasting)
}

func (p *process) thaw() (wasFrozen bool) {
	left := time.Duration(p.frozenUntil.Load()) - p.clock()
	time.Sleep(left)
	return left > 0
}

func (r *run) startWorkers() {
	d := r.dice("workers")
	if skew := r.weather.skew; skew > 0 {
		r.count(string(clocksSkewed))
		r.workers[0].skew, r.workers[1].skew, r.workers[2].skew = d.between(-skew/2, skew/2), -skew/2, skew/2
	}
	r.workers[0].serves = d.chance(0.15)
	if r.weather.fileChange > 0 {
		r.after(r.weather.fileChange, func() {
			r.count(string(fileChanged))
			r.note("%s", fileChanged)
		})
		r.after(r.weather.fileChange+rolloutTime, r.retireOldServer)
	}
	if r.weather.blackout.to > 0 {
		r.after(r.weather.blackout.from, r.crashAll)
	}
	r.after(d.between(0, time.Minute), r.tick)
}

// rolloutTime is how long a server may keep the old file. While it does, its resyncs undo those of the new one.
const rolloutTime = 2 * time.Minute

func (r *run) retireOldServer() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w := r.workers[0]; w.serves && w.process != nil && !w.process.newFile {
		w.process.crash()
	}
}

func (r *run) crashAll() {
	r.count(string(allDead))
	r.note("%s until %s", allDead, r.weather.blackout.to)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, w := range r.workers {
		if w.process != nil {
			w.process.crash()
		}
	}
}

func (r *run) tick() {
	r.after(time.Minute, r.tick)
	d, name := r.diceNow("tick"), fmt.Sprint("tick-", int(r.clock().Minutes()))
	tick := []events.Event{{Type: events.TypeSweep}}
	if r.befalls(d, tickDuplicated, name) {
		again := r.diceNow("tick again")
		r.after(d.between(0, 5*time.Second), func() { r.invoke(again, name+"b", tick, dispatch.TickTime, 70*time.Second) })
	}
	if !r.befalls(d, tickDropped, name) {
		r.invoke(d, name, tick, dispatch.TickTime, 70*time.Second)
	}
}

// publish sends events that happened together, as a queue would: at least once, unless they never reach it.
func (r *run) publish(all ...events.Event) {
	var together []events.Event
	for _, event := range all {
		r.name(ledger.Key(event.Source, event.ID), shortID(event.ID))
		d := r.dice("publish", event.ID)
		if r.befalls(d, eventDropped, shortID(event.ID)) {
			continue
		}
		if r.befalls(d, eventDuplicated, shortID(event.ID)) {
			r.deliver(d.between(0, pick(d, time.Second, 2*time.Minute)), event)
		}
		switch {
		case r.befalls(d, eventDelayed, shortID(event.ID)):
			r.deliver(d.between(0, 2*time.Minute), event)
		case d.chance(0.5):
			r.deliver(d.between(0, time.Second), event)
		default:
			together = append(together, event)
		}
	}
	if len(together) > 0 {
		r.deliver(r.dice("batch", together[0].ID).between(0, time.Second), together...)
	}
}

func shortID(id string) string { return id[max(0, len(id)-8):] }

// deliver invokes a worker in a while, and again with the events that it does not acknowledge.
func (r *run) deliver(delay time.Duration, batch ...events.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.undelivered++
	r.after(delay, func() {
		d := r.diceNow("deliver", batch[0].ID)
		name := fmt.Sprintf("%s@%d", shortID(batch[0].ID), r.clock().Milliseconds())
		results := r.invoke(d, name, batch, pick(d, 0, 5*time.Second), pick(d, 10*time.Second, 30*time.Second))
		for i, event := range batch {
			if results == nil || results[i].Err != nil {
				r.count("event delivered again")
				r.deliver(d.between(10*time.Second, time.Minute), event)
			} else if results[i].Outcome != dispatch.Ignored {
				r.acknowledge(event)
			}
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.undelivered--
	})
}

func (r *run) acknowledge(event events.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.accepted[ledger.Key(event.Source, event.ID)] = shortID(event.ID)
	if event.Time.Before(r.newestAccepted) {
		r.count(string(eventOvertaken))
	} else {
		r.newestAccepted = event.Time
	}
}

// invoke is one invocation of a function. It returns nil if no reply came.
func (r *run) invoke(d dice, name string, batch []events.Event, stay, limit time.Duration) []dispatch.Result {
	if r.weather.blackout.holds(r.clock()) {
		return nil
	}
	p := r.processOn(d.IntN(len(r.workers)))
	ctx, cancel := context.WithTimeout(withCaller(p.life, name), limit)
	defer cancel()
	results := p.dispatcher.Handle(ctx, batch, dispatch.Follow{For: stay})
	if p.life.Err() != nil {
		return nil
	}
	return results
}

// operate runs a command on some worker, and again until it succeeds.
func (r *run) operate(name string, command func(context.Context, *core.Worker) error) {
	for r.ctx.Err() == nil {
		d := r.diceNow("operator", name)
		if !r.weather.blackout.holds(r.clock()) {
			p := r.processOn(d.IntN(len(r.workers)))
			ctx, cancel := context.WithTimeout(withCaller(p.life, name), time.Minute)
			err := errors.Join(command(ctx, p.dispatcher), p.life.Err())
			cancel()
			if r.note("the operator's %s ends with: %v", name, err); err == nil {
				return
			}
		}
		_ = pause(r.ctx, d.between(5*time.Second, 30*time.Second)) // the loop's condition tells
	}
}

// replayOne runs a sender's finished event again. It keeps its place in time, so no invariant may notice.
func (r *run) replayOne(d dice) {
	finished := slices.DeleteFunc(rows[dispatch.Record](r, ledger.Done, "event"), func(row *ledger.Row[dispatch.Record]) bool {
		return row.Value.Event.Source == events.SourceMuster
	})
	if len(finished) == 0 {
		return
	}
	key := pick(d, finished...).Key
	r.operate("replay", func(ctx context.Context, w *core.Worker) error {
		_, err := w.Replay(ctx, key, false, dispatch.Follow{})
		return err
	})
	r.count("event replayed")
}

type callerKey struct{}

func withCaller(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, callerKey{}, name)
}

// callerOf names the invocation that a call belongs to.
func callerOf(ctx context.Context) string {
	name, _ := ctx.Value(callerKey{}).(string)
	return name
}

// processOn returns a worker's process, or starts one. After the file has changed, old processes finish what they do.
func (r *run) processOn(n int) *process {
	r.mu.Lock()
	defer r.mu.Unlock()
	w, changed := &r.workers[n], r.changed()
	if old := w.process; old != nil && old.life.Err() == nil {
		if old.newFile == changed {
			return old
		}
		if w.serves {
			old.crash()
		}
	}
	w.started++
	p := &process{run: r, title: fmt.Sprintf("w%d.%d", n, w.started), newFile: changed}
	p.life, p.crash = context.WithCancel(r.ctx)
	p.dispatcher = core.New(p.configure(w.skew))
	if w.process = p; w.serves {
		r.count("muster serve started")
		r.after(r.diceNow("serve").between(0, time.Second), func() { p.dispatcher.Serve(withCaller(p.life, "serve")) })
	}
	return p
}

func (p *process) configure(skew time.Duration) dispatch.Config {
	now := func() time.Time { return time.Now().Add(skew) }
	config := dispatch.Config{Store: faultyStore{p.store, p}, Now: now, Log: slog.New(slog.DiscardHandler), OnResult: p.hear}
	for _, provider := range p.scenario.providers(resource.Env{
		Owner: func() string { return deployment }, Now: now,
		Transport: func(http.RoundTripper) http.RoundTripper { return faultyTransport{p} },
	}) {
		provider = p.inTurns(provider)
		config.Kinds, config.Sources = append(config.Kinds, provider.Kinds...), append(config.Sources, provider.Sources...)
	}
	var err error
	config.File, err = rules.Parse("muster.yaml", []byte(p.scenario.rulesFile(p.newFile)),
		rules.Options{Kinds: config.Kinds, Sources: config.Sources, Name: deployment})
	if err != nil {
		panic(err)
	}
	for _, fleet := range config.File.Fleets {
		if hooks, ok := fleet.Selector.(resource.HookSelector); ok {
			fleet.Selector = selectorInTurns{fleet.Selector, hooks, p.newTurn()}
		}
		if _, ok := fleet.Selector.(resource.Watcher); ok {
			fleet.Selector = unwatched{fleet.Selector}
		}
	}
	return config
}

func (p *process) hear(result dispatch.Result) {
	if result.Sweep != nil || p.life.Err() != nil {
		return
	}
	id := result.Event.ID
	if result.Event.Source == events.SourceMuster {
		p.name(ledger.Key(result.Event.Source, id), id)
	} else {
		id = shortID(id)
	}
	p.note("%s: %s is %s: %s", p.title, id, result.Outcome, result.Reason)
	if strings.Contains(result.Reason, "a fault in muster") {
		p.violate(noPanic, "%s: %s", id, result.Reason)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scenario.heard(result)
}
