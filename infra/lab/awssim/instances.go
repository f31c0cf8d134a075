package awssim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Instance describes an instance to launch. Every field may be left out.
type Instance struct {
	ID        string
	Group     string
	PrivateIP string
	PublicIP  string
	// IPv6 gives it that address too. With IPv6Only it has no other, and gets one by default.
	IPv6     string
	IPv6Only bool
	Zone     string
	Tags     map[string]string
	// Pending is how long each start takes. A launch hook opens at once, as it can on AWS.
	Pending time.Duration
	// Warm launches into the group's warm pool, where the instance stops once its hooks have ended.
	Warm bool
}

type instance struct {
	Instance
	state     history // EC2's
	lifecycle history // Auto Scaling's; "" outside a group
	started   time.Time
	vanished  bool
	protected bool // from stops, and so from termination too
	actions   []*action
	proceed   func(abandoned bool) // what follows the open actions
	// newRootVolume is set while its root volume is being replaced.
	newRootVolume bool
}

const (
	pending      = "pending"
	running      = "running"
	stopping     = "stopping"
	stopped      = "stopped"
	shuttingDown = "shutting-down"
	terminated   = "terminated"

	shutdownTime = 5 * time.Second
	// lingerTime is how long a terminated instance is still described.
	lingerTime = time.Hour
)

// Launch starts an instance. Like the other changes, it returns the EventBridge event that tells of it:
// that of the group's first hook, or else the one that AWS sends without hooks. [Sim.Events] has them all.
// With Pending and no hook, that is the change to pending.
func (s *Sim) Launch(spec Instance) (id string, event []byte) {
	defer s.enter()()
	return s.launch(spec)
}

func (s *Sim) launch(spec Instance) (id string, event []byte) {
	n := len(s.launched) + 1
	spec.ID = cmp.Or(spec.ID, fmt.Sprintf("i-%017x", n))
	if spec.IPv6Only {
		spec.PrivateIP, spec.IPv6 = "", cmp.Or(spec.IPv6, fmt.Sprintf("2001:db8::%x", n))
	} else {
		spec.PrivateIP = cmp.Or(spec.PrivateIP, fmt.Sprintf("10.%d.%d.%d", n/62500, n/250%250, n%250+4))
	}
	spec.Zone = cmp.Or(spec.Zone, Region+"a")
	tags := map[string]string{}
	if spec.Group != "" {
		maps.Copy(tags, must(s.groups, "group", spec.Group).Tags)
		tags[groupTag] = spec.Group
	}
	maps.Copy(tags, spec.Tags)
	spec.Tags = tags

	i := &instance{Instance: spec}
	s.instances[i.ID], s.launched = i, append(s.launched, i)
	s.byAddress[i.PrivateIP], s.byAddress[i.IPv6] = i, i
	delete(s.byAddress, "")
	event = s.boot(i)
	switch {
	case spec.Warm:
		event = s.enterPool(i, Launching, "EC2", event)
	case spec.Group != "":
		event = s.enterService(i, "EC2")
	}
	return i.ID, event
}

// Terminate ends an instance, after the terminate hooks of its group. While a balancer that is attached to the group
// drains it, there is no event yet, and [Sim.Events] has it later.
func (s *Sim) Terminate(id string) (event []byte) {
	defer s.enter()()
	return s.terminate(s.instance(id))
}

// Kill ends an instance at once and without hooks, as the end of a spot instance does.
func (s *Sim) Kill(id string) (event []byte) {
	defer s.enter()()
	i := s.instance(id)
	s.dropActions(i)
	return s.shutDown(i)
}

// Stop stops an instance.
func (s *Sim) Stop(id string) (event []byte) {
	defer s.enter()()
	return s.setState(s.instance(id), stopped)
}

// Start starts a stopped instance.
func (s *Sim) Start(id string) (event []byte) {
	defer s.enter()()
	return s.boot(s.instance(id))
}

// Interrupt warns of a spot interruption. The instance runs on until Terminate or Kill.
func (s *Sim) Interrupt(id string) (event []byte) {
	defer s.enter()()
	detail := map[string]string{"instance-id": s.instance(id).ID, "instance-action": "terminate"}
	return s.emit("aws.ec2", "EC2 Spot Instance Interruption Warning", instanceARN(id), detail)
}

// Vanish removes every trace of an instance from EC2 and its group, and sends no event.
func (s *Sim) Vanish(id string) {
	defer s.enter()()
	i := s.instance(id)
	s.dropActions(i)
	i.state.set(terminated, s.now)
	i.lifecycle, i.vanished = nil, true
}

// SetLifecycle puts an instance of a group into a state that fires no hook, such as Standby or InService.
// The empty state takes its record out of the group.
func (s *Sim) SetLifecycle(id, state string) {
	defer s.enter()()
	s.instance(id).lifecycle.set(state, s.now)
}

// SetTags replaces what EC2 shows of an instance's tags, its group's tag included.
func (s *Sim) SetTags(id string, tags map[string]string) {
	defer s.enter()()
	s.instance(id).Tags = maps.Clone(tags)
}

// SetProtected sets an instance's attribute disableApiStop.
func (s *Sim) SetProtected(id string, protected bool) {
	defer s.enter()()
	s.instance(id).protected = protected
}

// SetDisrupted starts or ends a disruption of a zone. Meanwhile DescribeInstances fails, unless it is given ids and
// none of them is in that zone, as its API reference says.
func (s *Sim) SetDisrupted(zone string, disrupted bool) {
	defer s.enter()()
	if s.disrupted = slices.DeleteFunc(s.disrupted, func(z string) bool { return z == zone }); disrupted {
		s.disrupted = append(s.disrupted, zone)
	}
}

// State returns an instance's EC2 state and its lifecycle state, without lag.
func (s *Sim) State(id string) (ec2, lifecycle string) {
	defer s.enter()()
	i := s.instance(id)
	return i.state.last(), i.lifecycle.last()
}

// PrivateIP returns the address that an instance has, or had.
func (s *Sim) PrivateIP(id string) string {
	defer s.enter()()
	return s.instance(id).PrivateIP
}

// InService returns the running instances that are in service or in no group, sorted.
func (s *Sim) InService() []string {
	defer s.enter()()
	var ids []string
	for _, i := range s.launched {
		if i.state.last() == running && (i.Group == "" || i.lifecycle.last() == inService) {
			ids = append(ids, i.ID)
		}
	}
	slices.Sort(ids)
	return ids
}

func (s *Sim) instance(id string) *instance { return must(s.instances, "instance", id) }

func (s *Sim) boot(i *instance) []byte {
	i.started = s.now
	event := s.setState(i, pending)
	s.after(i.Pending, func() {
		if i.state.last() == pending {
			event = s.setState(i, running)
		}
	})
	return event
}

func (s *Sim) shutDown(i *instance) []byte {
	if i.ended() {
		return s.stateEvent(i)
	}
	if i.lifecycle.last() != "" {
		i.lifecycle.set("Terminating:Proceed", s.now)
		s.deregisterAttached(i)
	}
	s.after(shutdownTime, func() {
		if i.vanished {
			return
		}
		s.setState(i, terminated)
		if i.lifecycle.last() != "" {
			i.lifecycle.set("", s.now)
			s.outcome(i, "EC2 Instance Terminate Successful", groupOrigin, "EC2", "Terminating EC2 instance")
		}
	})
	return s.setState(i, shuttingDown)
}

func (i *instance) ended() bool {
	return i.state.last() == shuttingDown || i.state.last() == terminated
}

func (s *Sim) setState(i *instance, state string) []byte {
	i.state.set(state, s.now)
	return s.stateEvent(i)
}
