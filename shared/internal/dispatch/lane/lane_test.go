package lane_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/shared/internal/dispatch/lane"
	"github.com/muster/muster/shared/internal/ledger"
)

// rig has two services, and passes that run until the test ends them.
type rig struct {
	*testing.T
	lanes        *lane.Lanes
	consul, aws  []lane.Use
	mu           sync.Mutex
	running      []*lane.Pass
	startedNames []string
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, lanes: lane.New(128)}
		r.consul = []lane.Use{{Kind: "service", Lane: r.lanes.Lane("consul", 32)}}
		r.aws = []lane.Use{{Kind: "target", Lane: r.lanes.Lane("aws", 256)}}
		test(r)
	})
}

func (r *rig) queue(name string, times int, request lane.Request, parts ...[]lane.Use) {
	request.Parts = parts
	for range times {
		r.lanes.Queue(request, func(p *lane.Pass) {
			p.Opened()
			r.mu.Lock()
			defer r.mu.Unlock()
			r.running, r.startedNames = append(r.running, p), append(r.startedNames, name)
		})
	}
	synctest.Wait()
}

// expect checks what has started since the last call.
func (r *rig) expect(name string, times int) {
	r.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.startedNames, slices.Repeat([]string{name}, times)) {
		r.Fatalf("want %d of %q started, got %q", times, name, r.startedNames)
	}
	r.startedNames = nil
}

// slowConsul makes that lane congested.
func (r *rig) slowConsul() {
	r.queue("slow", 1, lane.Request{}, r.consul)
	r.expect("slow", 1)
	last := len(r.running) - 1
	r.running[last].Visit(r.Context(), "service", func() { time.Sleep(2 * time.Second) })
	r.running[last].Leave()
	r.running = r.running[:last]
}

func (r *rig) leave(times int) {
	for range times {
		p := r.running[0]
		r.running = r.running[1:]
		p.Leave()
		synctest.Wait()
	}
}

func TestAFullLaneKeepsRoomForHooksAndRepairsAndHoldsUpNoOther(t *testing.T) {
	withRig(t, func(r *rig) {
		r.slowConsul()
		r.queue("rule", 1000, lane.Request{}, slices.Concat(r.consul, r.aws))
		r.expect("rule", 32)
		r.queue("repair", 100, lane.Request{Class: lane.Member}, r.consul)
		r.expect("repair", 4)
		r.queue("hook", 100, lane.Request{Class: lane.Hook}, r.consul)
		r.expect("hook", 8)
		r.queue("aws only", 200, lane.Request{}, r.aws)
		r.expect("aws only", 200)
	})
}

func TestHooksGoFirstAndStartedWorkBeforeNewButNotForEver(t *testing.T) {
	withRig(t, func(r *rig) {
		r.slowConsul()
		r.queue("first", 32, lane.Request{Class: lane.Hook}, r.consul)
		r.expect("first", 32)
		r.queue("new", 1, lane.Request{New: true}, r.consul)
		r.queue("started", 1, lane.Request{}, r.consul)
		time.Sleep(2 * time.Minute)
		r.queue("started later", 1, lane.Request{}, r.consul)
		r.queue("hook", 1, lane.Request{Class: lane.Hook, New: true}, r.consul)
		for _, name := range []string{"hook", "started", "new", "started later"} {
			r.leave(1)
			r.expect(name, 1)
		}
	})
}

func TestHooksThatAreListedTogetherAreFinishedBeforeNewOnesBegin(t *testing.T) {
	withRig(t, func(r *rig) {
		r.queue("first", 128, lane.Request{Class: lane.Hook}, r.aws)
		r.expect("first", 128)
		r.queue("new", 1, lane.Request{Class: lane.Hook, New: true}, r.aws)
		time.Sleep(2 * time.Second)
		r.queue("started", 1, lane.Request{Class: lane.Hook}, r.aws)
		time.Sleep(10 * time.Second)
		r.queue("started later", 1, lane.Request{Class: lane.Hook}, r.aws)
		for _, name := range []string{"started", "new", "started later"} {
			r.leave(1)
			r.expect(name, 1)
		}
	})
}

func TestAPartNeitherWaitsForNorKeepsTheLanesOfAnother(t *testing.T) {
	withRig(t, func(r *rig) {
		other := []lane.Use{{Kind: "service", Lane: r.lanes.Lane("another consul", 1)}}
		r.queue("first", 32, lane.Request{}, r.consul)
		r.expect("first", 32)
		r.queue("two rules", 2, lane.Request{}, r.consul, other)
		r.expect("two rules", 1)
		p := r.running[32]
		stuck, _ := p.Part(r.consul)
		healthy, done := p.Part(other)
		if stuck.Closed("service") == "" || healthy.Closed("service") != "" {
			r.Fatal("the two parts share their lanes")
		}
		done()
		r.expect("two rules", 1)
	})
}

func TestWorkGoesOnWithoutAFullLane(t *testing.T) {
	withRig(t, func(r *rig) {
		expectOnlyAWS := func(name string) {
			r.expect(name, 1)
			if p := r.running[len(r.running)-1]; p.Closed("service") == "" || p.Closed("target") != "" {
				r.Fatalf("%s was given the wrong lanes", name)
			}
		}
		r.slowConsul()
		r.queue("first", 32, lane.Request{Class: lane.Hook}, r.consul)
		r.expect("first", 32)
		r.queue("two rules", 1, lane.Request{}, r.consul, r.aws)
		expectOnlyAWS("two rules")
		r.queue("hook", 1, lane.Request{Class: lane.Hook, Least: r.aws}, slices.Concat(r.consul, r.aws))
		r.expect("", 0)
		time.Sleep(15 * time.Second)
		expectOnlyAWS("hook")
	})
}

func TestAHookDoesNotGoWithoutAQuickServiceThatIsBusy(t *testing.T) {
	withRig(t, func(r *rig) {
		r.queue("first", 32, lane.Request{Class: lane.Hook}, r.consul)
		r.expect("first", 32)
		var visits sync.WaitGroup
		for _, p := range r.running {
			for range 2 {
				visits.Go(func() {
					for range 500 {
						p.Visit(r.Context(), "service", func() { time.Sleep(70 * time.Millisecond) })
					}
				})
			}
		}
		synctest.Wait()
		r.queue("hook", 1, lane.Request{Class: lane.Hook, Least: r.aws}, slices.Concat(r.consul, r.aws))
		time.Sleep(time.Minute)
		r.expect("", 0)
		visits.Wait()
	})
}

func TestOneInstanceHasOnePassAtATime(t *testing.T) {
	withRig(t, func(r *rig) {
		r.queue("a", 2, lane.Request{Exclusive: "a"}, r.aws)
		r.expect("a", 1)
		r.queue("b", 1, lane.Request{Exclusive: "b"}, r.aws)
		r.expect("b", 1)
		r.leave(1)
		r.expect("a", 1)
	})
}

func TestALaneNarrowsWhileItsServiceRunsOutOfTime(t *testing.T) {
	withRig(t, func(r *rig) {
		round := func(takes time.Duration, wantNext int) {
			r.Helper()
			ctx, cancel := context.WithTimeout(r.Context(), ledger.PassTime)
			defer cancel()
			var visits sync.WaitGroup
			for _, p := range r.running {
				visits.Go(func() { p.Visit(ctx, "service", func() { time.Sleep(takes) }) })
			}
			visits.Wait()
			synctest.Wait()
			if r.leave(len(r.running)); len(r.running) != wantNext {
				r.Fatalf("%d passes run, want %d", len(r.running), wantNext)
			}
		}
		r.queue("rule", 1000, lane.Request{}, r.consul)
		r.expect("rule", 32)
		for _, width := range []int{8, 2, 2} {
			round(ledger.PassTime+time.Second, width)
		}
		for _, width := range []int{2, 3, 3, 4, 5} {
			round(time.Second, width)
		}
	})
}

func TestALaneThatIsNotFullOnlyHalves(t *testing.T) {
	withRig(t, func(r *rig) {
		r.queue("slow", 1, lane.Request{}, r.consul)
		r.expect("slow", 1)
		ctx, cancel := context.WithTimeout(r.Context(), ledger.PassTime)
		defer cancel()
		r.running[0].Visit(ctx, "service", func() { time.Sleep(ledger.PassTime + time.Second) })
		r.leave(1)
		r.queue("rule", 1000, lane.Request{}, r.consul)
		r.expect("rule", 16)
	})
}

func TestPassesThatWaitForAnotherServiceDoNotFillAQuickLane(t *testing.T) {
	withRig(t, func(r *rig) {
		r.queue("hook", 1000, lane.Request{Class: lane.Hook, Least: r.aws}, slices.Concat(r.consul, r.aws))
		r.expect("hook", 96)
		time.Sleep(time.Minute)
		r.expect("", 0) // Consul is not what they wait for, so a pass without it would gain nothing
		r.queue("consul only", 1000, lane.Request{}, r.consul)
		r.expect("consul only", 32)
		r.queue("aws only", 1000, lane.Request{Class: lane.Hook}, r.aws)
		r.expect("aws only", 32)
	})
}
