package simulation

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster/muster/infra/lab"
	"github.com/muster/muster/infra/lab/gcesim"
)

var (
	oneSeed   = flag.Uint64("seed", 0, "run this seed alone, and print its trace")
	firstSeed = flag.Uint64("from", 1, "the first seed to run")
	seedStep  = flag.Uint64("step", 1, "run only every so many seeds, such as 20 to keep to one scenario")
	seedCount = flag.Uint64("seeds", 0, "how many seeds to run: 400 by default, and 20 with -short")
)

const (
	usualSeeds, shortSeeds = 400, 20
	// mostSeeds ends the search for something that should happen.
	mostSeeds = 2000
	// maxFailures ends a long run that has found enough.
	maxFailures   = 20
	progressEvery = 5000
)

func setUp(t *testing.T) {
	t.Helper()
	settings := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(settings, []byte(kubeconfig), 0o600); err != nil {
		t.Fatal(err)
	}
	lab.Setenv(t, "CONSUL_HTTP_ADDR=consul.test:8500", "MUSTER_GCE_ENDPOINT=http://gce.test"+gcesim.BasePath,
		"KUBECONFIG="+settings)
	// The first simulator runs the go command, which must not happen on the fake clock.
	if _, err := gcesim.New(); err != nil {
		t.Fatal(err)
	}
	// A run keeps little and allocates much.
	before := debug.SetGCPercent(400)
	t.Cleanup(func() { debug.SetGCPercent(before) })
	// New goroutines start with the average stack. Deep ones that stand by save each SDK call from growing its own.
	for range 200 {
		go standBy(t.Context().Done(), 0)
	}
}

//go:noinline
func standBy(done <-chan struct{}, at int) byte {
	var frame [24 << 10]byte
	frame[at]++
	<-done
	return frame[at/2]
}

func TestSeeds(t *testing.T) {
	setUp(t)
	if *oneSeed != 0 {
		result := simulate(t, *oneSeed, options{traced: true})
		fmt.Println(strings.Join(result.lines(), "\n"))
		judge(t, *oneSeed, result)
		return
	}
	count := *seedCount
	if count == 0 {
		if count = usualSeeds; testing.Short() {
			count = shortSeeds
		}
	}

	began := time.Now()
	totals, ran := runSeeds(t, *firstSeed, count)
	// Any change to muster deals the faults anew, so the usual seeds may miss a rare one by chance.
	for *seedCount == 0 && ran >= usualSeeds && ran < mostSeeds && len(missing(totals)) > 0 && !t.Failed() {
		more, n := runSeeds(t, *firstSeed+uint64(ran)**seedStep, usualSeeds/10)
		for what, times := range more {
			totals[what] += times
		}
		ran += n
	}
	t.Logf("%d seeds from %d, at %.1f a second on %d cores",
		ran, *firstSeed, float64(ran)/time.Since(began).Seconds(), runtime.GOMAXPROCS(0))
	for _, what := range slices.Sorted(maps.Keys(totals)) {
		t.Logf("%9d  %s", totals[what], what)
	}
	if never := missing(totals); ran >= mostSeeds && *seedStep == 1 && len(never) > 0 {
		t.Errorf("%q never happened", never)
	}
}

func missing(totals map[string]int) []string {
	return slices.DeleteFunc(expected(), func(what string) bool { return totals[what] > 0 })
}

// runSeeds shares the seeds out among the cores, and adds up what happened.
func runSeeds(t *testing.T, first, count uint64) (totals map[string]int, ran int) {
	totals = map[string]int{}
	var mu sync.Mutex
	var taken, failures atomic.Uint64
	t.Run("shards", func(t *testing.T) {
		for shard := range runtime.GOMAXPROCS(0) {
			t.Run(fmt.Sprint(shard), func(t *testing.T) {
				t.Parallel()
				for n := taken.Add(1); n <= count && failures.Load() < maxFailures; n = taken.Add(1) {
					seed := first + (n-1)**seedStep
					result := simulate(t, seed, options{})
					if !judge(t, seed, result) {
						failures.Add(1)
					}
					mu.Lock()
					if ran++; ran%progressEvery == 0 {
						t.Logf("%d seeds have run", ran)
					}
					for what, times := range result.counts {
						totals[what] += times
					}
					mu.Unlock()
				}
			})
		}
	})
	return totals, ran
}

func judge(t *testing.T, seed uint64, result *report) (passed bool) {
	t.Helper()
	if len(result.violations) > 0 {
		t.Errorf("seed %d: %s\n%s", seed, result.violations[0], replayCommand(seed))
	}
	return len(result.violations) == 0
}

func replayCommand(seed uint64) string {
	return fmt.Sprint("replay it: go test ./shared/internal/simulation -v -run TestSeeds -seed ", seed)
}

// expected lists what must happen in some seed, so that no fault is silently absent.
func expected() []string {
	all := []string{
		"aws: " + string(lagging), string(eventDropped), string(eventDuplicated), string(eventDelayed),
		string(eventOvertaken),
		string(leaseExpired), string(tickDropped), string(tickDuplicated), string(allDead), string(clocksSkewed),
		string(fileChanged),
		"event delivered again", "muster serve started", "address inherited", "spot warning", "out of the warm pool",
		"back into the warm pool", "stop and start", "standby", "vanishes without an event", "dies without a hook",
		"launch hook continued", "terminate hook continued", "hook abandoned", "ttl expired", "event superseded",
		"foreign resource refused",
		string(slowService), string(noConnection), "backlog", "attached group", "managed by the group", "drained by hand",
		"undrained", "paused", "event cancelled", "hold approved", "hook held for its steps", "node drained",
		"managed instance groups", "vm deleted", "vm started", "vm ready again", "vm restarts", "vm migrates",
		"vm registered",
		"cleanup of KubeVirt machines", "cleanup of Compute Engine instances", "cleanup of Compute Engine disks",
		"cleanup of EC2 instances", "cleanup: absent", "cleanup: stopped", "cleanup after a grace", "cleanup approved",
		"event replayed", "work stopped by " + kubeNode, "work stopped by " + nomadNode,
	}
	for _, form := range objectForms {
		all = append(all, "kubevirt: "+form.name)
	}
	for _, service := range allServices {
		for _, f := range append([]fault{outage}, callFaults...) {
			if f != lagging && (f != throttled || service != ledgerService) {
				all = append(all, service+": "+string(f))
			}
		}
	}
	return all
}

func TestASeedReplays(t *testing.T) {
	setUp(t)
	count := max(*seedCount, 20)
	if testing.Short() {
		count = 5
	}
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		first, second := simulate(t, seed, options{traced: true}).lines(), simulate(t, seed, options{traced: true}).lines()
		if len(first) < 50 {
			t.Fatalf("seed %d left a trace of %d lines", seed, len(first))
		}
		if !slices.Equal(first, second) {
			at := 0
			for at < min(len(first), len(second)) && first[at] == second[at] {
				at++
			}
			around := func(lines []string) string { return strings.Join(lines[max(0, at-5):min(len(lines), at+3)], "\n") }
			t.Errorf("seed %d ran in two ways:\n%s\n\n%s", seed, around(first), around(second))
		}
	}
}

func TestAMissingSafeguardIsCaught(t *testing.T) {
	lab.Slow(t)
	setUp(t)
	for _, c := range []struct {
		safeguard  string
		planted    options
		seeds      func(uint64) bool
		invariants []string
	}{
		{"the lease", options{forgotten: []string{"leased_until"}}, forRules, []string{oneWriter}},
		{"the intent record", options{forgotten: []string{"intent", "doubt"}}, forRules, []string{noTwin, converged}},
		{"the ordering check", options{forgotten: []string{"order"}}, forRules, []string{newestWins}},
		{"the serial lock", options{forgotten: []string{"until"}}, forLifecycle, []string{oneAtATime}},
		{"the hold", options{holdsOff: true}, forOperator, []string{takesLittle}},
		{"a cleanup's second look", options{staleReads: true}, forFind, []string{onlyMatches}},
		{"a fresh look at a machine", options{staleReads: true}, forKubeFleet, []string{onlyReady}},
		{"the order of KubeVirt's events", options{forgotten: []string{"order"}}, forKubeKinds, []string{newestWins}},
		{"a mark's dates", options{forgotten: []string{"at", "due"}}, forFind, []string{graceFirst}},
		{"a cleanup's max", options{holdsOff: true}, forFind, []string{heldOverMax}},
		{"a service that answers in time", options{choked: true}, forBacklog, []string{keepsFinishing}},
	} {
		t.Run(c.safeguard, func(t *testing.T) {
			for seed := uint64(1); seed <= mostSeeds; seed++ {
				if !c.seeds(seed) {
					continue
				}
				for _, v := range simulate(t, seed, c.planted).violations {
					if slices.Contains(c.invariants, v.invariant) {
						t.Logf("seed %d: %s", seed, v)
						judge(t, seed, simulate(t, seed, options{})) // with it, the same seed passes
						return
					}
				}
			}
			t.Errorf("without it, %q still held in %d seeds", c.invariants, mostSeeds)
		})
	}
}
