package simulation

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/smithy-go/middleware"

	"github.com/muster/muster/events"
	"github.com/muster/muster/infra/lab/awssim"
	"github.com/muster/muster/shared/internal/ledger"
	"github.com/muster/muster/shared/internal/providers/aws"
	"github.com/muster/muster/shared/internal/providers/consul"
	"github.com/muster/muster/shared/internal/resource"
)

const (
	fleetTimeout = 3 * time.Minute
	consulDrain  = 20 * time.Second
	forever      = time.Duration(math.MaxInt64)
	// heartbeatTime is what docs/fleets.md recommends.
	heartbeatTime = 5 * time.Minute
	// poolTime is the least that an instance stays in the warm pool. A hook that the resync finds has no token, so
	// a completion that is sent on a lagging read and lands late would end the next action of that name.
	poolTime = maxLag + ledger.PassTime + maxLateness

	heirPrefix      = "i-x"
	foreignInstance = "i-foreign1"
	foreignAddress  = "10.0.0.250"
	foreignHook     = "audit"
)

// fleetScenario is an Auto Scaling group whose instances belong in a target group and Consul, and maybe a classic ELB.
type fleetScenario struct {
	*run
	aws    *awssim.Sim
	consul datacenter

	byAddress, classic, abandons bool
	// drain is the target group's.
	drain time.Duration
	// served is until when Consul offered each instance.
	served map[string]time.Duration
	// recovered is when each sick instance got well, or will. registered is when it was first added to a balancer.
	recovered, registered map[string]time.Duration
	// warned holds the instances that have had a spot warning.
	warned map[string]bool
	// judged holds the tokens of the actions whose end has been checked.
	judged map[string]bool
}

func newFleetScenario(r *run) *fleetScenario {
	d := r.dice("fleet")
	return &fleetScenario{
		run: r, aws: awssim.New(), consul: r.addConsul(),
		byAddress: d.chance(0.5), classic: d.chance(0.3), abandons: d.chance(0.5),
		drain: pick(d, 5*time.Second, 5*time.Second, 20*time.Second, time.Minute), served: map[string]time.Duration{},
		recovered: map[string]time.Duration{}, registered: map[string]time.Duration{}, warned: map[string]bool{},
		judged: map[string]bool{},
	}
}

func (s *fleetScenario) providers(env resource.Env) []resource.Provider {
	return []resource.Provider{awsProvider(env), consul.New(env)}
}

func awsProvider(env resource.Env) resource.Provider {
	settings := func() (sdk.Config, error) {
		return sdk.Config{
			Region: awssim.Region, BaseEndpoint: new("http://aws.test"),
			HTTPClient:  &http.Client{Transport: env.Transport(nil)},
			Credentials: credentials.NewStaticCredentialsProvider("lab", "lab", ""),
			// The SDK's own retries wait for a random time, which no seed could replay.
			RetryMaxAttempts: 1,
			APIOptions:       []func(*middleware.Stack) error{unsigned},
		}, nil
	}
	return aws.New(env, settings)
}

// unsigned saves the time for a signature that the simulator does not read.
func unsigned(stack *middleware.Stack) error {
	_, err := stack.Finalize.Remove("Signing")
	return err
}

// rulesFile changes the port, which replaces each target and updates each Consul service, and drops the classic ELB.
func (s *fleetScenario) rulesFile(changed bool) string {
	onUnhealthy := "continue"
	if s.abandons {
		onUnhealthy = "abandon"
	}
	file := fmt.Sprintf(`
sweep: {resync_every: %s}
fleets:
  - name: web
    aws: {auto_scaling_group: web}
    timeout: %s
    on_unhealthy: %s
    join:
      - elb_target: {target_group: web, port: %[4]d}
      - consul_service: {name: web, service_port: %[4]d, drain: %s}
`, resyncEvery, fleetTimeout, onUnhealthy, servicePort(changed), consulDrain)
	if s.classic && !changed {
		file += "      - elb_instance: {load_balancer: classic}\n"
	}
	return file
}

func servicePort(changed bool) int {
	if changed {
		return 9090
	}
	return 8080
}

func (s *fleetScenario) start() {
	d := s.dice("account")
	hooks := awssim.MusterHooks()
	if d.chance(0.2) {
		hooks = append(hooks, awssim.Hook{
			Name: foreignHook, Transition: pick(d, awssim.Launching, awssim.Terminating), Heartbeat: 90 * time.Second,
			DefaultResult: awssim.Continue,
		})
	}
	s.aws.AddGroup(awssim.Group{Name: "web", Hooks: hooks})
	s.aws.AddGroup(awssim.Group{Name: "batch", Hooks: awssim.MusterHooks()})
	if d.chance(0.06) {
		s.drain = heartbeatTime + time.Minute
	}
	s.aws.AddTargetGroup(awssim.TargetGroup{
		Name: "web", IP: s.byAddress, CheckTime: d.between(0, 30*time.Second), Drain: s.drain,
	})
	s.aws.AddBalancer(awssim.Balancer{Name: "classic", CheckTime: 10 * time.Second, Drain: 30 * time.Second})
	s.aws.OnCompletion(s.completed)
	s.addService(awsService, service{awssim.NewProbe(s.aws), s.aws.SetLag})

	// Somebody else's instance is in the same places.
	s.consul.register("web", "web-"+foreignInstance)
	s.aws.Launch(awssim.Instance{ID: foreignInstance, PrivateIP: foreignAddress, Group: "batch"})
	s.aws.SetTarget("web", s.target(foreignInstance), 8080, true)
	s.aws.SetBalancerMember("classic", foreignInstance, true)

	for n := range pick(d, 1, 1, 1, 1, 2) {
		s.after(d.between(0, 2*time.Minute), func() { s.live(fmt.Sprint("i-web", n), fmt.Sprint("10.0.0.", n+1)) })
	}
	s.after(d.between(0, time.Second), s.forward)
}

// target is how the target group knows an instance.
func (s *fleetScenario) target(id string) string {
	if s.byAddress {
		return s.aws.PrivateIP(id)
	}
	return id
}

// forward publishes what AWS has sent, every few seconds.
func (s *fleetScenario) forward() {
	for pause(s.ctx, 3*time.Second) == nil {
		var all []events.Event
		for _, envelope := range s.aws.Events() {
			decoded, err := events.Decode(envelope)
			if err != nil {
				panic(err)
			}
			s.note("AWS sends %s: %s %s", shortID(decoded[0].ID), decoded[0].Type, decoded[0].Data)
			all = append(all, decoded...)
		}
		s.publish(all...)
		s.checkExpiredHooks()
	}
}

// live leads one instance through its life, and then maybe another that inherits its address.
func (s *fleetScenario) live(id, address string) {
	d := s.dice("life", id)
	s.name(ledger.Key(awsService, id), id)
	spec := awssim.Instance{
		ID: id, PrivateIP: address, Group: "web", Pending: d.between(0, 20*time.Second), Warm: d.chance(0.15),
	}
	s.happens("launch", id)
	s.aws.Launch(spec)
	if d.chance(0.2) {
		s.sicken(id, d)
		time.Sleep(pick(d, 0, fleetTimeout+time.Minute))
	}
	if spec.Warm {
		s.resume(id, d)
	}
	for d.chance(0.35) && s.reaches(id, "InService", d) {
		s.takeABreak(id, d)
	}
	if !s.lingers(d) || d.chance(0.2) {
		return
	}
	s.end(id, d)
	if d.chance(0.5) && s.reaches(id, "", d) {
		// While reads can show both as running, they cannot be told from two instances that share a registration.
		time.Sleep(maxLag)
		s.happens("address inherited", id)
		s.live(strings.Replace(id, "i-", heirPrefix, 1), address)
	}
}

func (s *fleetScenario) happens(what, id string) {
	s.count(what)
	s.note("%s: %s", what, id)
}

// lingers lets some time pass, and reports whether the world may still change.
func (s *fleetScenario) lingers(d dice) bool {
	return pause(s.ctx, d.between(0, pick(d, 5*time.Second, time.Minute, 2*time.Minute))) == nil && s.stormy()
}

// reaches waits for a lifecycle state, and then a little more. It reports whether the instance is in that state.
func (s *fleetScenario) reaches(id, lifecycle string, d dice) bool {
	is := func() bool {
		state, current := s.aws.State(id)
		return current == lifecycle && state != "pending"
	}
	for !is() && s.stormy() {
		time.Sleep(2 * time.Second)
	}
	return s.lingers(d) && is()
}

func (s *fleetScenario) sicken(id string, d dice) {
	s.happens("instance unhealthy", id)
	lasting := d.between(0, 3*fleetTimeout)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recovered[id] = s.clock() + lasting
	s.aws.SetHealthy(id, false)
	s.after(lasting, func() { s.aws.SetHealthy(id, true) })
}

func (s *fleetScenario) resume(id string, d dice) {
	if s.reaches(id, "Warmed:Stopped", d) && pause(s.ctx, poolTime) == nil && s.stormy() {
		s.happens("out of the warm pool", id)
		s.aws.Resume(id)
	}
}

func (s *fleetScenario) takeABreak(id string, d dice) {
	switch d.IntN(4) {
	case 0:
		s.happens("stop and start", id)
		s.aws.Stop(id)
		s.lingers(d)
		s.aws.Start(id)
	case 1:
		s.happens("standby", id)
		s.aws.SetLifecycle(id, "Standby")
		s.lingers(d)
		s.aws.SetLifecycle(id, "InService")
	default:
		s.happens("back into the warm pool", id)
		s.aws.ReturnToPool(id)
		s.resume(id, d)
	}
}

func (s *fleetScenario) end(id string, d dice) {
	if _, lifecycle := s.aws.State(id); lifecycle == "" || strings.Contains(lifecycle, "Terminating") {
		return // it was abandoned
	}
	switch d.IntN(8) {
	case 0:
		s.happens("vanishes without an event", id)
		s.aws.Vanish(id)
	case 1:
		s.happens("dies without a hook", id)
		s.aws.Kill(id)
	case 2, 3:
		s.happens("spot warning", id)
		s.mu.Lock()
		s.warned[id] = true
		s.mu.Unlock()
		s.aws.Interrupt(id)
		s.after(2*time.Minute, func() { s.aws.Kill(id) })
		if time.Sleep(d.between(0, time.Minute)); d.chance(0.5) {
			s.aws.Terminate(id)
		}
	default:
		s.happens("terminate", id)
		s.aws.Terminate(id)
	}
}
