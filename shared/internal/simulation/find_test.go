package simulation

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster/muster/events"
	"github.com/muster/muster/shared/internal/dispatch"
	"github.com/muster/muster/shared/internal/find"
	"github.com/muster/muster/shared/internal/ledger"
	"github.com/muster/muster/shared/internal/resource"
	core "github.com/muster/muster/shared/internal/worker"
)

// What holds for a cleanup.
const (
	onlyMatches   = "a cleanup takes only what matches, and is neither exempt nor in use"
	graceFirst    = "a cleanup takes nothing within its grace"
	snapshotFirst = "no disk is deleted without a snapshot"
	heldOverMax   = "a cleanup over its max takes nothing unapproved"
)

const (
	cleanupGrace = 3 * time.Minute
	// cleanupCron has a run after the faults that marks what is left, and one that takes it. lastCleanup is past both.
	cleanupCron = "0,2,4,6,8,11,16 0 * * *"
	lastCleanup = 18 * time.Minute
	// noticeTime is how long it may take, without a fault, until a resync has seen that a mark no longer holds.
	noticeTime = resyncEvery + 90*time.Second
)

var findables = []string{"app-red", "app-green", "app-blue"}

// standing is what a cleanup judges a resource by.
type standing struct {
	exists, stopped bool
	// env is a label, of which "dev" matches. kept is the label muster-keep. inUse is whatever else makes a find skip it.
	env         string
	kept, inUse bool
}

func (s standing) doomed() bool { return s.exists && s.env == "dev" && !s.kept && !s.inUse }

func (s standing) labels() map[string]string {
	if s.kept {
		return map[string]string{"env": s.env, resource.KeepKey: "yes"}
	}
	return map[string]string{"env": s.env}
}

// An estate is resources of one kind that others have made. Its changes fail in silence where muster's are in the way.
type estate interface {
	open(*run)
	provider(resource.Env) resource.Provider
	// item is the rule's one item, and criteria what its find has besides the label.
	item(state string) (item, criteria string)
	look(name string) standing
	create(name string, as standing)
	change(name string, to standing)
	remove(name string)
	// takes reports whether a write stops or deletes.
	takes(request) bool
}

// spell is a stretch in which a resource was doomed throughout, or not at all.
type spell struct {
	from   time.Duration
	doomed bool
	// anew says that the resource was created at its start.
	anew bool
}

// findScenario is a scheduled cleanup of resources whose labels and users come and go.
type findScenario struct {
	*run
	estate estate
	// state is what the cleanup does to a match.
	state string
	grace time.Duration
	// capped has one match more than max, in a world that does not change. approving says that an operator has begun to.
	capped, approving bool
	spells            map[string][]spell
	firstSeen         sync.Map
}

func forFind(seed uint64) bool { return seed%10 == 6 }

func newFindScenario(r *run) *findScenario {
	d := r.dice("cleanup")
	s := &findScenario{run: r, state: "absent", capped: d.chance(0.15), spells: map[string][]spell{}}
	s.estate = pick[estate](d, new(looseMachines), new(looseInstances), new(looseDisks), new(looseEC2))
	if _, disks := s.estate.(*looseDisks); !disks && d.chance(0.4) {
		s.state = "stopped"
	}
	if !s.capped && d.chance(0.6) {
		s.grace = cleanupGrace
	}
	return s
}

func (s *findScenario) providers(env resource.Env) []resource.Provider {
	provider := s.estate.provider(env)
	for _, kind := range provider.Kinds {
		if s.staleReads && kind.Finder != nil {
			rememberReads(kind.Finder, &s.firstSeen)
		}
	}
	return []resource.Provider{provider}
}

// rememberReads makes each read of a resource repeat how it was first listed.
func rememberReads(finder *resource.Finder, first *sync.Map) {
	open := finder.Open
	finder.Open = func(ctx context.Context, spec any) (resource.Search, error) {
		search, err := open(ctx, spec)
		list, read := search.List, search.Read
		search.List = func(
			ctx context.Context, filter resource.Filter, cursor string, survey *resource.Survey,
		) ([]resource.Found, string, error) {
			page, next, err := list(ctx, filter, cursor, survey)
			for _, found := range page {
				first.LoadOrStore(found.Ref.ID, found)
			}
			return page, next, err
		}
		search.Read = func(ctx context.Context, ref resource.Ref, survey *resource.Survey) (*resource.Found, error) {
			if found, known := first.Load(ref.ID); known {
				return new(found.(resource.Found)), nil
			}
			return read(ctx, ref, survey)
		}
		return search, err
	}
}

// rulesFile changes the find, though not what it matches, which starts its marks anew.
func (s *findScenario) rulesFile(changed bool) string {
	item, criteria := s.estate.item(s.state)
	if changed {
		criteria += ", name: app-*"
	}
	most := len(findables)
	if s.capped && !s.holdsOff {
		most--
	}
	return fmt.Sprintf(`
sweep: {resync_every: %s}
schedules: [{name: often, cron: %q}]
rules:
  - name: tidy
    on: {type: %s}
    ensure:
      - %s
        find: {labels: {env: dev}, grace: %s%s}
        max: %d
`, resyncEvery, cleanupCron, events.TypeSchedule, item, s.grace, criteria, most)
}

func (s *findScenario) start() {
	s.estate.open(s.run)
	s.estate.create(foreign, standing{env: "dev", kept: true})
	d := s.dice("estate")
	for _, name := range findables {
		if s.capped {
			s.estate.create(name, standing{env: "dev"})
			s.spells[name] = []spell{{doomed: true, anew: true}}
		} else if name == findables[0] || d.chance(0.5) {
			s.after(d.between(0, 2*time.Minute), func() { s.live(name) })
		}
	}
	if s.capped {
		s.after(d.between(stormTime/2, stormTime), s.approve)
	}
}

// live changes one resource for as long as the storm lasts.
func (s *findScenario) live(name string) {
	d := s.dice("life", name)
	for s.stormy() {
		s.set(func() { s.change(name, d) })
		if pause(s.ctx, d.between(0, pick(d, 20*time.Second, 2*time.Minute, 5*time.Minute, stormTime))) != nil {
			return
		}
	}
}

func (s *findScenario) change(name string, d dice) {
	was, next := s.estate.look(name), standing{env: "dev"}
	if was.doomed() || d.chance(0.2) {
		next = pick(d, standing{env: "prod"}, standing{env: "dev", kept: true}, standing{env: "dev", inUse: true})
	}
	anew := !was.exists
	if was.exists && d.chance(0.15) {
		s.estate.remove(name)
		next, anew = standing{env: "dev"}, !s.estate.look(name).exists
	}
	if anew {
		s.estate.create(name, next)
	} else {
		s.estate.change(name, next)
	}
	is := s.estate.look(name)
	s.note("%s is %+v, and new: %t", name, is, anew)
	if past := s.spells[name]; anew || past[len(past)-1].doomed != is.doomed() {
		s.spells[name] = append(past, spell{s.clock(), is.doomed(), anew})
	}
}

func (s *findScenario) approve() {
	for s.clock() < lastCleanup && pause(s.ctx, time.Minute) == nil {
		s.operate("approve", func(ctx context.Context, w *core.Worker) error {
			_, err := w.Approve(ctx, "tidy", func(held []dispatch.Held) bool {
				if len(held) > 0 {
					s.count("cleanup approved")
					s.set(func() { s.approving = true })
				}
				return true
			}, dispatch.Follow{})
			return err
		})
	}
}

// nameIn is the name of the resource that a text mentions, without the number that an EC2 instance's id adds.
func nameIn(text string) string {
	return strings.TrimRight(subjectPattern.FindString(text), "0123456789")
}

func (s *findScenario) sending(q request) {
	name := nameIn(q.name())
	if name == foreign {
		s.violate(onlyMatches, "%s for %s", q.op, name)
	}
	if name == foreign || !s.estate.takes(q) {
		return
	}
	s.count("cleanup: " + s.state)
	if s.capped && !s.approving {
		s.violate(heldOverMax, "%s for %s", q.op, name)
	}
	if disks, ok := s.estate.(*looseDisks); ok && !disks.hasSnapshot(q) {
		s.violate(snapshotFirst, "%s", q.op)
	}
	switch since, doomed := s.doomedSince(name); {
	case !doomed:
		s.violate(onlyMatches, "%s for %s, which is %+v", q.op, name, s.estate.look(name))
	case s.clock() < since+s.grace-s.weather.skew:
		s.violate(graceFirst, "%s for %s, whose grace began at %s", q.op, name, since)
	case s.grace > 0:
		s.count("cleanup after a grace")
	}
}

// doomedSince reports whether a second look could have found the resource doomed, and the earliest that its mark can
// date from. muster looks only now and then, so a short or stormy reprieve need not have lifted the mark.
func (s *findScenario) doomedSince(name string) (since time.Duration, doomed bool) {
	spells, marked := s.spells[name], forever
	since = forever
	for i, spell := range spells {
		until := s.clock()
		if i+1 < len(spells) {
			until = spells[i+1].from
		}
		if spell.anew || !spell.doomed && s.longestCalm(period{spell.from, until}) > noticeTime {
			marked = forever
		}
		if spell.doomed {
			marked = min(marked, spell.from)
		}
		if spell.doomed && until >= s.clock()-staleness {
			since = min(since, marked)
		}
	}
	return since, since != forever
}

func (*findScenario) landed(request) {}

func (*findScenario) heard(dispatch.Result) {}

func (s *findScenario) unsettled() (problems []string) {
	if s.clock() < lastCleanup {
		return []string{"the schedule has runs to come"}
	}
	var left []string
	for _, name := range findables {
		is := s.estate.look(name)
		if is.doomed() && (s.state == "absent" || !is.stopped) {
			problems = append(problems, name+" matches, and is not "+s.state)
		}
		if ec2, ok := s.estate.(*looseEC2); ok {
			name = ec2.newest[name] // an earlier instance of the name has a mark of its own
		}
		if is.doomed() {
			left = append(left, name)
		}
	}
	for _, row := range rows[find.Mark](s.run, ledger.Resource, "mark") {
		if !slices.Contains(left, path.Base(row.Value.Name)) {
			problems = append(problems, "a mark is left: "+row.Value.String())
		}
	}
	return problems
}

// exists is false, since a cleanup claims nothing.
func (*findScenario) exists(resource.Ref) bool { return false }
