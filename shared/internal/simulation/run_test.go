package simulation

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/infra/lab/wire"
	"github.com/muster/muster/shared/internal/dispatch"
	"github.com/muster/muster/shared/internal/ledger/memory"
	"github.com/muster/muster/shared/internal/resource"
)

const (
	// stormTime is how long faults are injected and the world changes.
	stormTime = 8 * time.Minute
	// aftermath lets frozen workers, late writes and late events arrive.
	aftermath = 3 * time.Minute
	// recoveryTime covers the slowest repair: a leaving mark's 15 minutes after a long drain, and then a resync.
	recoveryTime = 35 * time.Minute
	// resyncEvery is as in the rules files.
	resyncEvery = 2 * time.Minute
)

// A scenario is the world of one run, and what must hold in it. Its methods but start are called under the run's lock.
type scenario interface {
	// start sets up the services, and begins to change them and to send events.
	start()
	providers(resource.Env) []resource.Provider
	rulesFile(changed bool) string
	// sending hears of a write as it leaves a worker, and landed once a service has taken it.
	sending(request)
	landed(request)
	heard(dispatch.Result)
	// unsettled says how the services differ from what they should come to.
	unsettled() []string
	// exists reports whether the resource, which the ledger claims, is there.
	exists(resource.Ref) bool
}

type options struct {
	traced bool
	// forgotten are the fields that the ledger drops from every record.
	forgotten []string
	// holdsOff runs with holds turned off, and checks as if they were on. choked makes Consul too slow for any pass.
	holdsOff, choked bool
	// staleReads has a cleanup or a KubeVirt fleet go by what it first saw of each resource.
	staleReads bool
}

// run is one seed's deployment.
type run struct {
	options
	seed     uint64
	began    time.Time
	weather  weather
	scenario scenario
	store    *memory.Store
	// ctx ends with the run, and tasks are all of its goroutines.
	ctx   context.Context
	tasks sync.WaitGroup

	mu       sync.Mutex
	network  *wire.Network
	services map[string]service
	readings map[string]reading
	workers  [3]worker
	// accepted holds the events that were acknowledged, by their key in the ledger.
	accepted       map[string]string
	newestAccepted time.Time
	// undelivered counts the deliveries that are not yet acknowledged.
	undelivered int
	// writers holds the process whose write to a subject is on its way.
	writers map[string][]*process
	// disturbed holds the times during which a fault was at work.
	disturbed []period
	writes    int

	report
}

// report is what a run leaves behind.
type report struct {
	noting     sync.Mutex
	violations []violation
	counts     map[string]int
	trace      []line
	// names makes ledger keys readable.
	names    map[string]string
	subjects map[string][]string
	// namesByID tells what a request is about that has only an id in its path.
	namesByID map[string]string
}

type violation struct{ invariant, detail string }

func (v violation) String() string { return v.invariant + ": " + v.detail }

type line struct {
	at   time.Duration
	text string
}

func simulate(t *testing.T, seed uint64, opts options) *report {
	t.Helper()
	r := &run{
		options: opts, seed: seed, store: memory.New(), services: map[string]service{}, readings: map[string]reading{},
		accepted: map[string]string{}, writers: map[string][]*process{},
	}
	r.counts, r.names, r.subjects = map[string]int{}, map[string]string{}, map[string][]string{}
	r.namesByID = map[string]string{}
	defer func() {
		// A goroutine that never ends makes the fake clock panic.
		if cause := recover(); cause != nil {
			panic(fmt.Sprintf("%v\n%s", cause, replayCommand(seed)))
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		var stop context.CancelFunc
		r.ctx, stop = context.WithCancel(t.Context())
		r.began, r.network = time.Now(), wire.NewNetwork()
		r.weather = r.forecast()
		r.scenario = newScenario(r)
		r.scenario.start()
		r.startWorkers()
		r.awaitRecovery()
		stop()
		r.tasks.Wait()
		time.Sleep(time.Hour) // for what the providers left running
	})
	return &r.report
}

func forRules(seed uint64) bool { return seed%10 < 5 }

func forBacklog(seed uint64) bool { return seed%100 == 4 }

func forOperator(seed uint64) bool { return seed%20 == 8 }

func newScenario(r *run) scenario {
	switch {
	case forBacklog(r.seed):
		return newBacklogScenario(r)
	case forOperator(r.seed):
		return newOperatedScenario(r)
	case forLifecycle(r.seed):
		return newLifecycleScenario(r)
	case r.seed%40 == 19:
		return newGCEFleetScenario(r)
	case forFind(r.seed):
		return newFindScenario(r)
	case forKubeFleet(r.seed):
		return newKubeFleetScenario(r)
	case forKubeKinds(r.seed):
		return newRuleScenario(r, new(objects))
	case !forRules(r.seed):
		return newFleetScenario(r)
	case r.seed%20 == 11:
		return newRuleScenario(r, new(groups))
	case r.seed%10 < 2:
		return newRuleScenario(r, new(machines))
	}
	return newRuleScenario(r, new(registrations))
}

// awaitRecovery waits until everything is as it should be, and then watches that it stays so through a resync.
func (r *run) awaitRecovery() {
	time.Sleep(stormTime + aftermath)
	for len(r.unsettled()) > 0 && r.clock() < stormTime+recoveryTime {
		time.Sleep(time.Minute)
	}
	problems := r.unsettled()
	if len(problems) == 0 {
		before := locked(r, func() int { return r.writes })
		time.Sleep(resyncEvery + time.Minute)
		if n := locked(r, func() int { return r.writes }) - before; n > 0 {
			r.violate(staysQuiet, "%d writes after everything was in place", n)
		}
		problems = r.unsettled()
	}
	for _, problem := range problems {
		r.violate(problem.invariant, "%s", problem.detail)
	}
}

func locked[T any](r *run, read func() T) T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return read()
}

func (r *run) set(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *run) clock() time.Duration { return time.Since(r.began) }

func (r *run) stormy() bool { return r.clock() < stormTime }

func (r *run) dice(about ...string) dice { return newDice(r.seed, about...) }

// diceNow are for what can happen many times.
func (r *run) diceNow(about ...string) dice {
	return r.dice(append(about, strconv.FormatInt(int64(r.clock()), 10))...)
}

// after runs do in a while, unless the run has ended by then.
func (r *run) after(delay time.Duration, do func()) {
	r.tasks.Go(func() {
		if pause(r.ctx, delay) == nil {
			do()
		}
	})
}

func pause(ctx context.Context, delay time.Duration) error {
	timer := time.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
		time.Sleep(time.Nanosecond) // so that every deadline of this instant has passed
	}
	return ctx.Err()
}

func (r *run) note(format string, args ...any) {
	if !r.traced || r.ctx.Err() != nil {
		return
	}
	r.noting.Lock()
	defer r.noting.Unlock()
	r.trace = append(r.trace, line{r.clock(), tokenPattern.ReplaceAllString(fmt.Sprintf(format, args...), "TOKEN")})
}

func (r *run) violate(invariant, format string, args ...any) {
	v := violation{invariant, fmt.Sprintf("at %s, ", r.clock().Round(time.Millisecond)) + fmt.Sprintf(format, args...)}
	r.note("VIOLATED %s", v)
	r.noting.Lock()
	defer r.noting.Unlock()
	r.violations = append(r.violations, v)
}

func (r *report) count(what string) {
	r.noting.Lock()
	defer r.noting.Unlock()
	r.counts[what]++
}

func (r *report) name(key, name string) {
	r.noting.Lock()
	defer r.noting.Unlock()
	r.names[key] = name
}

func (r *report) nameID(id, name string) {
	r.noting.Lock()
	defer r.noting.Unlock()
	r.namesByID[id] = name
}

func (r *report) nameOfID(id string) string {
	r.noting.Lock()
	defer r.noting.Unlock()
	return r.namesByID[id]
}

// lines returns the trace. What happens in one instant has no order, so it is sorted.
func (r *report) lines() []string {
	slices.SortFunc(r.trace, func(a, b line) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.text, b.text)) })
	var pairs []string
	for key, name := range r.names {
		pairs = append(pairs, key, name)
	}
	readable := strings.NewReplacer(pairs...)
	lines := make([]string, len(r.trace))
	for i, l := range r.trace {
		lines[i] = fmt.Sprintf("%14.9f %s", l.at.Seconds(), readable.Replace(l.text))
	}
	return lines
}
