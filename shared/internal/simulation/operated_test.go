package simulation

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/infra/lab/awssim"
	"github.com/muster/muster/infra/lab/consulsim"
	"github.com/muster/muster/shared/internal/dispatch"
	"github.com/muster/muster/shared/internal/ledger"
	"github.com/muster/muster/shared/internal/resource"
	core "github.com/muster/muster/shared/internal/worker"
)

// operatedMembers is the fleet's size, of which hold_over lets half go unasked. An operator may drain the first.
var operatedMembers = []string{"i-web0", "i-web1", "i-web2"}

// operatedScenario is a steady fleet, often with its balancer attached, in which an operator drains, pauses, cancels,
// replays and approves, and edits the file by mistake.
type operatedScenario struct {
	*fleetScenario
	attached, byGroup bool
	// drained is what the operator last asked for the first member, and everDrained whether that was ever a drain.
	drained, everDrained bool
	// approves says that the operator will approve the mistake, and approving that they have begun to.
	approves, approving bool
	// commands counts those that the operator has yet to finish. Retries can make one outlast the faults.
	commands int
	// paused is from when no write may leave a worker any more, or zero.
	paused time.Duration
	// offered holds the members that Consul offered before the edit. To a later one, the right name may be the edit.
	offered map[string]bool
}

func newOperatedScenario(r *run) *operatedScenario {
	d := r.dice("operated")
	s := &operatedScenario{
		fleetScenario: newFleetScenario(r), attached: d.chance(0.7), approves: d.chance(0.5), offered: map[string]bool{},
	}
	s.byAddress, s.byGroup = false, s.attached && d.chance(0.5)
	if d.chance(0.5) {
		r.weather.fileChange = d.between(time.Minute, stormTime)
	}
	return s
}

// rulesFile's mistake is a mistyped Consul name. With the balancer attached, that line is lost as well.
func (s *operatedScenario) rulesFile(changed bool) string {
	limit, manager := "50%", "muster"
	if s.holdsOff {
		limit = "100%"
	}
	if s.byGroup {
		manager = "group"
	}
	target, service := "elb_target: {target_group: web, managed_by: "+manager+"}, ", "web"
	if changed {
		service = "wbe"
	}
	if changed && s.attached {
		target = ""
	}
	return fmt.Sprintf(`
sweep: {resync_every: %s, hold_over: %s}
fleets:
  - {name: web, aws: {auto_scaling_group: web}, timeout: %s, join: [%sconsul_service: {name: %s, drain: 5s}]}
`, resyncEvery, limit, fleetTimeout, target, service)
}

func (s *operatedScenario) start() {
	d := s.dice("account")
	s.aws.AddTargetGroup(awssim.TargetGroup{Name: "web", Port: 8080, CheckTime: 5 * time.Second, Drain: 10 * time.Second})
	group := awssim.Group{Name: "web", Hooks: awssim.MusterHooks()}
	if s.attached {
		s.count("attached group")
		group.TargetGroups, group.ELBHealthCheck, group.Grace = []string{"web"}, true, 10*time.Second
	}
	if s.byGroup {
		s.count("managed by the group")
	}
	s.aws.AddGroup(group)
	s.addService(awsService, service{awssim.NewProbe(s.aws), s.aws.SetLag})
	for n, id := range operatedMembers {
		s.name(ledger.Key(awsService, id), id)
		s.aws.Launch(awssim.Instance{ID: id, PrivateIP: fmt.Sprint("10.0.0.", n+1), Group: "web"})
	}
	s.after(d.between(0, time.Second), s.forward)
	for _, command := range []func(dice){s.drainOne, s.pauseAll, s.cancelOne, s.replayOne} {
		if d.chance(0.5) {
			own := s.dice("command", fmt.Sprint(d.Uint64()))
			s.commands++
			s.after(d.between(0, stormTime/2), func() {
				command(own)
				s.set(func() { s.commands-- })
			})
		}
	}
	if s.approves {
		s.after(d.between(stormTime/2, stormTime), s.approveAll)
	}
}

func (s *operatedScenario) drainOne(d dice) {
	first, briefly := operatedMembers[:1], dispatch.Follow{For: 5 * time.Second}
	s.set(func() { s.drained, s.everDrained = true, true })
	s.operate("drain", func(ctx context.Context, w *core.Worker) error {
		_, err := w.Drain(ctx, first, 0, briefly)
		return err
	})
	if s.count("drained by hand"); d.chance(0.3) || pause(s.ctx, d.between(0, 3*time.Minute)) != nil {
		return
	}
	s.set(func() { s.drained = false })
	s.operate("undrain", func(ctx context.Context, w *core.Worker) error {
		_, err := w.Undrain(ctx, first, briefly)
		return err
	})
	s.count("undrained")
}

func (s *operatedScenario) pauseAll(d dice) {
	s.operate("pause", func(ctx context.Context, w *core.Worker) error {
		_, err := w.Pause(ctx, "web")
		return err
	})
	s.count("paused")
	// A pass that has read the brake before runs to its end.
	s.set(func() { s.paused = s.clock() + ledger.PassTime })
	_ = pause(s.ctx, d.between(maxLateness, 3*time.Minute)) // after the run's end, operate does nothing
	s.set(func() { s.paused = 0 })
	s.operate("resume", func(ctx context.Context, w *core.Worker) error {
		_, err := w.Resume(ctx, dispatch.Everything)
		return err
	})
}

func (s *operatedScenario) cancelOne(dice) {
	for s.stormy() && pause(s.ctx, 3*time.Second) == nil {
		if open := rows[dispatch.Record](s.run, ledger.Open, "event"); len(open) > 0 {
			s.operate("cancel", func(ctx context.Context, w *core.Worker) error {
				_, err := w.Cancel(ctx, open[0].Key)
				return err
			})
			s.count("event cancelled")
			return
		}
	}
}

func (s *operatedScenario) approveAll() {
	for s.weather.fileChange > 0 && pause(s.ctx, resyncEvery) == nil {
		s.operate("approve", func(ctx context.Context, w *core.Worker) error {
			_, err := w.Approve(ctx, "web", func(held []dispatch.Held) bool {
				if len(held) > 0 {
					s.count("hold approved")
					s.set(func() { s.approving = true })
				}
				return true
			}, dispatch.Follow{})
			return err
		})
	}
}

func (s *operatedScenario) sending(q request) {
	if s.paused > 0 && s.clock() > s.paused && !q.forHook() {
		s.violate(pauseHolds, "%s %s", q.op, q.text)
	}
	if s.byGroup && slices.Contains([]string{"RegisterTargets", "DeregisterTargets"}, q.op) {
		s.violate(onlyOurs, "%s in a balancer that the group manages", q.op)
	}
}

// landed counts the members that Consul has stopped offering although nobody asked for that.
func (s *operatedScenario) landed(request) {
	var lost []string
	for n, id := range operatedMembers {
		if s.passing(id) {
			s.offered[id] = s.offered[id] || !s.changed()
		} else if s.offered[id] && (n > 0 || !s.everDrained) {
			lost = append(lost, id)
		}
	}
	if !s.approving && 2*len(lost) > len(operatedMembers) {
		s.violate(takesLittle, "%q are out of Consul, and nothing was approved", lost)
	}
}

func (s *operatedScenario) unsettled() (problems []string) {
	if s.commands > 0 {
		return []string{"the operator is still at work"}
	}
	if replaced := s.aws.Replaced(); len(replaced) > 0 {
		s.violate(noneReplaced, "the group has replaced %q", replaced)
	}
	service := "web"
	if s.changed() {
		service = "wbe"
	}
	var targets, wantTargets, services, wantServices []string
	for n, id := range operatedMembers {
		if n > 0 || !s.drained {
			wantTargets, wantServices = append(wantTargets, id), append(wantServices, service+"-"+id)
		} else if len(s.inConsul(id)) > 0 {
			problems = append(problems, id+" is drained, and in Consul")
		}
	}
	for _, m := range s.aws.Targets("web") {
		targets = append(targets, m.ID+ifDraining(m))
	}
	for _, i := range s.consul.Instances(service) {
		if i.Passing {
			services = append(services, i.ID)
		}
	}
	if left := s.consul.Instances("web"); s.changed() && s.approves && len(left) > 0 {
		problems = append(problems, fmt.Sprintf("%d entries are left after the approval", len(left)))
	}
	return slices.Concat(problems, differences("the target group", targets, wantTargets),
		differences("Consul", services, wantServices))
}

func (s *operatedScenario) exists(ref resource.Ref) bool {
	id := subjectPattern.FindString(ref.Name)
	if ref.Kind == "consul_service" {
		offered := slices.Concat(s.consul.Instances("web"), s.consul.Instances("wbe"))
		return slices.ContainsFunc(offered, func(i consulsim.Instance) bool { return i.ID == ref.Name })
	}
	return slices.ContainsFunc(s.aws.Targets("web"), func(m awssim.Member) bool { return m.ID == id })
}
