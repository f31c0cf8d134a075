package simulation

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/events"
	"github.com/muster/muster/shared/internal/dispatch"
	"github.com/muster/muster/shared/internal/resource"
)

const (
	ttl = 3 * time.Minute

	// shortLived is the resource with a ttl, and foreign the one that somebody else made.
	shortLived, foreign = "app-brief", "app-foreign"
)

// lasting are the other resources. Only the last events of each decide how it ends, so there are several.
var lasting = []string{"app-red", "app-green", "app-blue"}

// A target is a service in which rules make things. Each of those shows the revision of the event that last set it.
type target interface {
	// open adds the service to the run, with the foreign resource in it.
	open(*run)
	provider(resource.Env) resource.Provider
	// item is a rule's one item, without its dash.
	item(changed bool) string
	// read returns the revision of each copy of a resource, or -1 for one that is not in service.
	read(name string) []int
	// strays lists what resources left behind.
	strays() []string
	deletes(request) bool
	creates(request) bool
}

// order is what one event asks for. A resource's revisions count up with its events' times.
type order struct {
	name    string
	present bool
	// published is when it was sent, which is before any worker can have accepted it.
	published time.Duration
}

// ruleScenario sends events that make, change and delete a few resources.
type ruleScenario struct {
	*run
	target target
	// orders are by revision.
	orders map[int]order
	// newest is the highest revision of each name that a worker has written or has finished with.
	newest map[string]int
	// stored is the highest that a worker is known to have stored.
	stored map[string]int
	// created is the write that each name had last, if that was a create.
	created map[string]creation
	// taken holds the tokens of all creates.
	taken map[string]bool
}

// creation is a request and, apart from it, its token.
type creation struct{ request, token string }

func newRuleScenario(r *run, t target) *ruleScenario {
	return &ruleScenario{
		run: r, target: t, orders: map[int]order{}, newest: map[string]int{}, stored: map[string]int{},
		created: map[string]creation{}, taken: map[string]bool{},
	}
}

func (s *ruleScenario) providers(env resource.Env) []resource.Provider {
	return []resource.Provider{s.target.provider(env)}
}

func (s *ruleScenario) rulesFile(changed bool) string {
	return fmt.Sprintf(`
sweep: {resync_every: %s}
rules:
  - name: lasting
    on: {type: order, subject: [%s, %s]}
    ensure:
      - %s
  - name: brief
    on: {type: order, subject: %s}
    ensure:
      - %[4]s
        ttl: %[6]s
`, resyncEvery, strings.Join(lasting, ", "), foreign, s.target.item(changed), shortLived, ttl)
}

func (s *ruleScenario) start() {
	s.target.open(s.run)
	if d := s.dice("replay"); d.chance(0.25) {
		s.after(d.between(stormTime/4, stormTime*3/4), func() { s.replayOne(d) })
	}
	for _, name := range append([]string{shortLived, foreign}, lasting...) {
		d := s.dice("orders", name)
		// A group has no label to tell its owner by, so an order for another's group is meant.
		if _, unstamped := s.target.(*groups); name != lasting[0] && d.chance(0.6) || unstamped && name == foreign {
			continue
		}
		// They come in bursts, since it is events close together that get in each other's way.
		at, present := d.between(0, stormTime/2), true
		for range 1 + d.IntN(5) {
			revision, o := len(s.orders)+1, order{name, present, at}
			s.orders[revision] = o
			s.after(at, func() { s.order(revision, o) })
			at, present = at+d.between(0, pick(d, time.Second, 10*time.Second, 10*time.Second, time.Minute)), d.chance(0.5)
			if name == shortLived && at < stormTime/2 && d.chance(0.3) {
				at += ttl // to meet its expiry
			}
		}
	}
}

func (s *ruleScenario) order(revision int, o order) {
	state := "absent"
	if o.present {
		state = "present"
	}
	event := events.Event{
		ID: fmt.Sprint("rev-", revision), Source: "shop", Type: "order", Subject: o.name, Time: time.Now(),
		Data: fmt.Appendf(nil, `{"name":%q,"state":%q,"revision":"rev-%d"}`, o.name, state, revision),
	}
	s.note("%s asks for %s to be %s", event.ID, o.name, state)
	s.publish(event)
}

var (
	revisionPattern = regexp.MustCompile(`rev-([0-9]+)`)
	tokenPattern    = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f-]{27}`)
	// tryPattern is all that may differ between two tries of a write. Consul's has the node's index after the token.
	tryPattern = regexp.MustCompile(tokenPattern.String() + `(@[0-9]+)?`)
)

// revisionIn returns the revision that a text names, or zero.
func revisionIn(text string) int {
	match := revisionPattern.FindStringSubmatch(text)
	if match == nil {
		return 0
	}
	revision, _ := strconv.Atoi(match[1]) // it is all digits
	return revision
}

func (q request) name() string {
	return q.subjects[slices.IndexFunc(q.subjects, func(subject string) bool { return strings.HasPrefix(subject, "app-") })]
}

func (s *ruleScenario) heard(result dispatch.Result) {
	if result.Event.Type == "muster.expire" && result.Changed && result.Outcome == dispatch.Done {
		s.count("ttl expired")
	}
	revision := revisionIn(result.Event.ID)
	if revision == 0 || result.Err != nil {
		return
	}
	name := s.orders[revision].name
	s.stored[name] = max(s.stored[name], revision)
	switch result.Outcome {
	case dispatch.Done:
		s.newest[name] = max(s.newest[name], revision)
	case dispatch.Superseded:
		s.count("event superseded")
	case dispatch.Failed:
		if name != foreign {
			s.violate(allFinished, "%s failed, although every fault passes: %s", result.Event.ID, result.Reason)
		}
		s.count("foreign resource refused")
	}
}

func (s *ruleScenario) sending(q request) {
	name, revision := q.name(), revisionIn(q.text)
	switch {
	case name == foreign:
		s.violate(onlyOurs, "%s %s", q.op, q.text)
	case s.target.deletes(q):
		if live := s.target.read(name); len(live) > 0 && !s.mayDelete(name, cmp.Or(max(live[0], 0), s.newest[name])) {
			s.violate(deletedByRight, "%s for %s at revision %d", q.op, name, live[0])
		}
	case revision == 0:
	case revision < s.newest[name]:
		s.violate(newestWins, "%s writes revision %d of %s after revision %d", q.op, revision, name, s.newest[name])
	default:
		s.newest[name] = revision
	}
}

// mayDelete reports whether a later event has asked for that, or the ttl has passed on the fastest clock.
func (s *ruleScenario) mayDelete(name string, live int) bool {
	for revision, o := range s.orders {
		if o.name == name && !o.present && revision >= live && o.published <= s.clock() {
			return true
		}
	}
	return name == shortLived && s.clock() >= s.orders[live].published+ttl-s.weather.skew
}

// landed looks for twins. Fixed names keep a service from making one, so it also looks for what would make one where
// the service picks the name: one event's create, taken twice in a row under different tokens.
func (s *ruleScenario) landed(q request) {
	name := q.name()
	if n := len(s.target.read(name)); n > 1 {
		s.violate(noTwin, "%s exists %d times", name, n)
	}
	now := creation{tryPattern.ReplaceAllString(q.text, ""), tokenPattern.FindString(q.text)}
	repeats := now.request == s.created[name].request
	if !repeats {
		delete(s.created, name)
	}
	// A token that the service has taken before makes no twin, however late it comes again.
	if !s.target.creates(q) || s.taken[now.token] {
		return
	}
	if repeats {
		s.violate(noTwin, "revision %d of %s was created twice, under different tokens", revisionIn(q.text), name)
	}
	s.created[name], s.taken[now.token] = now, true
}

func (s *ruleScenario) unsettled() []string {
	want := map[string][]int{foreign: {0}}
	for _, name := range lasting {
		if newest := s.stored[name]; s.orders[newest].present {
			want[name] = []int{newest}
		}
	}
	problems := s.target.strays()
	for _, name := range append([]string{shortLived, foreign}, lasting...) {
		if got := s.target.read(name); !slices.Equal(got, want[name]) {
			problems = append(problems, fmt.Sprintf("%s has the revisions %v, want %v", name, got, want[name]))
		}
	}
	return problems
}

func (s *ruleScenario) exists(ref resource.Ref) bool {
	return len(s.target.read(path.Base(ref.Name))) > 0
}
