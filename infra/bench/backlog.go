package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/muster/muster/infra/lab"
	"github.com/muster/muster/infra/lab/awssim"
	"github.com/muster/muster/infra/lab/consulsim"
	"github.com/muster/muster/infra/lab/wire"
)

const backlogRules = `name: bench
fleets:
  - name: web
    aws: {auto_scaling_group: web}
    join:
      - elb_target: {target_group: web, port: 8080}
      - consul_service: {name: web, service_port: 8080, agent: %[1]s}
  - name: api
    aws: {auto_scaling_group: api}
    join:
      - elb_target: {target_group: api, port: 8080}
rules:
  - name: service
    on: {type: release}
    ensure:
      - consul_service: {name: "s-${{ event.id }}", service_port: 80, agent: %[1]s}
`

const (
	unhurried = 50
	drainTime = 30 * time.Second
)

// backlog measures muster serve, as a process, while one service is slow. Its ledger is in a real Consul, and the
// Consul of its rules and AWS are simulators in this process.
func (b *bench) backlog(ctx context.Context) error {
	heading("A backlog in muster serve")
	consul, ledger := func(s *served) *slow { return s.consul }, func(s *served) *slow { return s.ledger }
	for _, part := range []func(*served) error{
		b.worksOff("1,000 events, Consul at 0.5 s", 1000, (*served).release, consul, 500*time.Millisecond),
		b.worksOff("500 hooks, Consul at 0.5 s", 500, (*served).launch, consul, 500*time.Millisecond),
		b.worksOff("1,000 events, the ledger at 0.25 s", 1000, (*served).release, ledger, 250*time.Millisecond),
		b.passesSilence,
		b.drains,
	} {
		if err := b.serveSlowly(ctx, part); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) worksOff(
	what string, count int, next func(*served) []byte, service func(*served) *slow, delay time.Duration,
) func(*served) error {
	return func(s *served) error {
		slowed, event := service(s), func() []byte { return next(s) }
		if err := s.finish(1, 1, event); err != nil { // it fills the caches
			return err
		}
		slowed.calls.Store(0)
		if err := s.finish(unhurried, 1, event); err != nil {
			return err
		}
		needed := float64(slowed.calls.Swap(0)) / unhurried * float64(count)
		slowed.delay.Store(int64(delay))
		got, err := timed(func() error { return s.finish(count, senders, event) })
		if err == nil {
			figure(what, "%.0f s, %d calls, %d refused at first", got.took.Seconds(), slowed.calls.Load(), s.refusals.Load())
			b.atMost("  calls, beside unhurried events", float64(slowed.calls.Load())/needed, 1.2, "x")
		}
		return err
	}
}

func (b *bench) passesSilence(s *served) error {
	worst := func(rounds int, pause time.Duration) (longest time.Duration, _ error) {
		for range rounds {
			took, err := s.hookTime(s.account.Launch(awssim.Instance{Group: "api"}))
			if err != nil {
				return 0, err
			}
			longest = max(longest, took)
			time.Sleep(pause)
		}
		return longest, nil
	}
	usual, err := worst(5, 0)
	if err != nil {
		return err
	}
	s.consul.delay.Store(int64(time.Hour))
	if err := s.send(10_000, senders, newRelease); err != nil {
		return err
	}
	stuck, err := worst(22, 3*time.Second) // a sweep comes by meanwhile
	if err == nil {
		figure("an AWS-only hook, at worst", "%d ms, and %d ms behind 10,000 stuck events", usual.Milliseconds(),
			stuck.Milliseconds())
		b.atMost("  delay", (stuck - usual).Seconds(), 1, " s")
	}
	return err
}

func (b *bench) drains(s *served) error {
	// A new server begins with a resync. If that met the launch, its own event would follow the instance too.
	select {
	case <-s.swept:
	case <-time.After(stallTime):
		return fmt.Errorf("the server finished no sweep in %s", stallTime)
	}
	id, launch := s.account.Launch(awssim.Instance{Group: "api"})
	if err := s.finish(1, 1, func() []byte { return launch }); err != nil {
		return err
	}
	s.aws.calls.Store(0)
	s.ledger.calls.Store(0)
	took, err := s.hookTime(id, s.account.Terminate(id))
	if err == nil {
		time.Sleep(time.Second) // for the writes that follow the completion
		b.atMost("a 30 s drain: ledger calls", float64(s.ledger.calls.Load()), 40, "")
		b.atMost("  AWS calls", float64(s.aws.calls.Load()), 16, "")
		b.atMost("  from its end to the hook's", (took - drainTime).Seconds(), 2, " s")
	}
	return err
}

// slow is a service whose calls are counted, and take a time that can be changed.
type slow struct {
	*httptest.Server
	delay, calls atomic.Int64
}

func newSlow(service http.Handler) *slow {
	s := new(slow)
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.calls.Add(1)
		body, _ := io.ReadAll(r.Body) // only then does the server notice a caller that hangs up
		r.Body = io.NopCloser(bytes.NewReader(body))
		select {
		case <-time.After(time.Duration(s.delay.Load())):
			service.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	}))
	return s
}

// served is a running muster serve, with its services.
type served struct {
	*server
	account             *awssim.Sim
	aws, consul, ledger *slow
}

func (b *bench) serveSlowly(ctx context.Context, work func(*served) error) error {
	store, err := lab.StartConsul(ctx, lab.ConsulOptions{})
	if err != nil {
		return err
	}
	defer store.Stop()
	s := &served{account: awssim.New()}
	for _, name := range []string{"web", "api"} {
		s.account.AddGroup(awssim.Group{Name: name, Hooks: awssim.MusterHooks()})
		s.account.AddTargetGroup(awssim.TargetGroup{Name: name, Drain: drainTime})
	}
	s.aws, s.consul, s.ledger = newSlow(s.account), newSlow(consulsim.New()), newSlow(wire.Proxy("http://"+store.Addr, nil))
	for _, service := range []*slow{s.aws, s.consul, s.ledger} {
		defer service.Close()
	}
	rules, err := b.write("muster.yaml", fmt.Sprintf(backlogRules, s.consul.URL))
	if err != nil {
		return err
	}
	env := []string{"AWS_ENDPOINT_URL=" + s.aws.URL, "CONSUL_HTTP_ADDR=" + s.ledger.URL, "MUSTER_LEDGER=consul://bench"}
	_, err = b.serve(ctx, rules, env, func(running *server) error {
		s.server = running
		return work(s)
	})
	return err
}

func (*served) release() []byte { return newRelease() }

func (s *served) launch() []byte {
	_, hook := s.account.Launch(awssim.Instance{Group: "web"})
	return hook
}

// hookTime posts a hook's event, and returns how long it took until the hook was completed.
func (s *served) hookTime(id string, event []byte) (time.Duration, error) {
	began := time.Now()
	err := s.send(1, 1, func() []byte { return event })
	for ; err == nil; err = s.ctx.Err() {
		actions := s.account.Actions(id)
		if action := actions[len(actions)-1]; action.Expired {
			return 0, fmt.Errorf("the hook expired: %+v", action)
		} else if !action.Ended.IsZero() {
			return action.Ended.Sub(began), nil
		}
		time.Sleep(20 * time.Millisecond)
	}
	return 0, err
}
