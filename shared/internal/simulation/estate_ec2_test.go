package simulation

import (
	"fmt"
	"time"

	"github.com/muster/muster/infra/lab/awssim"
	"github.com/muster/muster/shared/internal/resource"
)

// looseEC2 are EC2's instances. One is in use while it has stop protection.
type looseEC2 struct {
	aws *awssim.Sim
	// newest is the latest instance of each name, and standings how it was last set.
	newest    map[string]string
	standings map[string]standing
	launches  int
}

func (e *looseEC2) open(r *run) {
	r.count("cleanup of EC2 instances")
	e.aws, e.newest, e.standings = awssim.New(), map[string]string{}, map[string]standing{}
	// No read shows a time before the run, since what is there at its start has been there for long.
	setLag := func(lag time.Duration) { e.aws.SetLag(min(lag, r.clock())) }
	r.addService(awsService, service{awssim.NewProbe(e.aws), setLag})
}

func (*looseEC2) provider(env resource.Env) resource.Provider { return awsProvider(env) }

func (*looseEC2) item(state string) (item, criteria string) {
	return fmt.Sprintf("ec2_instance: {state: %s}", state), ""
}

func (e *looseEC2) look(name string) standing {
	if e.newest[name] == "" {
		return standing{}
	}
	is := e.standings[name]
	state, _ := e.aws.State(e.newest[name])
	is.exists, is.stopped = !hasEnded(state), state == "stopped"
	return is
}

// create puts the name into a new id, so that a request tells both what it is about and which instance of that name.
func (e *looseEC2) create(name string, as standing) {
	e.launches++
	e.newest[name], _ = e.aws.Launch(awssim.Instance{ID: fmt.Sprintf("i-%s%d", name, e.launches)})
	e.change(name, as)
}

func (e *looseEC2) change(name string, to standing) {
	if state, _ := e.aws.State(e.newest[name]); state != "running" {
		to.inUse = false // protection means nothing to a stop that has been made
	}
	tags := to.labels()
	tags["Name"], e.standings[name] = name, to
	e.aws.SetTags(e.newest[name], tags)
	e.aws.SetProtected(e.newest[name], to.inUse)
}

func (e *looseEC2) remove(name string) { e.aws.Kill(e.newest[name]) }

// takes leaves out a write for an instance that has ended, which a lagging read can still show.
func (e *looseEC2) takes(q request) bool {
	state, _ := e.aws.State("i-" + q.name())
	return !hasEnded(state)
}

func hasEnded(state string) bool { return state == "shutting-down" || state == "terminated" }
