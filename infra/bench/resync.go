package main

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"path/filepath"

	"github.com/muster/muster/infra/lab/awssim"
	"github.com/muster/muster/infra/lab/consulsim"
	"github.com/muster/muster/infra/lab/wire"
)

const (
	resyncRounds   = 5
	usualMembers   = 1000
	launchesAtOnce = 100
)

// resync measures muster sweep, as a process, on a fleet with nothing to repair. The simulators run in this one.
func (b *bench) resync(ctx context.Context) error {
	heading("A quiet resync as a whole process, on simulators")
	fleets := []*crowd{{members: usualMembers}, {members: factor * usualMembers}}
	for _, c := range fleets {
		stop, err := c.start(ctx, b)
		defer stop()
		if err != nil {
			return err
		}
	}
	// Both samples take as long, so that the machine's slow moments fall on both alike.
	got, err := takeTurns(ctx, resyncRounds, meanOf(factor, fleets[0].quietSweep), fleets[1].quietSweep)
	if err != nil {
		return err
	}
	for i, c := range fleets {
		figure(fmt.Sprint(c.members, " members"), "%s, %d calls, no write", got[i], c.calls)
	}
	b.atMost("time at ten times the members", got[1].ms()/got[0].ms(), factor, "x")
	b.atMost("calls at ten times the members", float64(fleets[1].calls)/float64(fleets[0].calls), factor, "x")
	b.atMost("peak memory of the larger", got[1].mib(), 128, " MiB")
	return nil
}

// crowd is a simulated fleet whose members have all joined.
type crowd struct {
	members    int
	quietSweep side
	// calls counts those of the latest quiet sweep.
	calls int
}

func (c *crowd) start(ctx context.Context, b *bench) (stop func(), err error) {
	account, catalog := newAccount(), consulsim.New()
	aws, consul := awssim.NewProbe(account), consulsim.NewProbe(catalog)
	awsServer, consulServer := httptest.NewServer(aws), httptest.NewServer(consul)
	stop = func() {
		awsServer.Close()
		consulServer.Close()
	}
	rules, err := b.write("muster.yaml", fleetRules)
	if err != nil {
		return stop, err
	}
	env := []string{"AWS_ENDPOINT_URL=" + awsServer.URL, "CONSUL_HTTP_ADDR=" + consulServer.URL}
	c.quietSweep = func(ctx context.Context) (sample, error) {
		aws.Reset()
		consul.Reset()
		got, err := b.succeed(ctx, env, filepath.Join(b.bin, "muster"), "sweep", "-f", rules)
		if writes := aws.Writes() + consul.Writes(); err == nil && writes > 0 {
			err = fmt.Errorf("a quiet resync made %d writes", writes)
		}
		c.calls = aws.Total() + consul.Total()
		return got, err
	}
	if err := setenv(env...); err != nil {
		return stop, err
	}
	network := wire.NewNetwork()
	network.Handle(awsServer.URL, account)
	network.Handle(consulServer.URL, catalog)
	return stop, c.join(ctx, rules, account, network)
}

// join fills the targets and the ledger, as the members' launches would have.
func (c *crowd) join(ctx context.Context, rules string, account *awssim.Sim, network *wire.Network) error {
	core, err := open(rules, network.Wrap)
	if err != nil {
		return err
	}
	for joined := 0; joined < c.members && err == nil; joined += launchesAtOnce {
		_, hooks := manyJoins(account, launchesAtOnce)
		err = handle(ctx, core, hooks...)
	}
	return errors.Join(err, core.Close())
}
