package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/muster/muster/events"
	"github.com/muster/muster/infra/bench/bare"
	"github.com/muster/muster/infra/lab/awssim"
	"github.com/muster/muster/infra/lab/consulsim"
	"github.com/muster/muster/infra/lab/wire"
	"github.com/muster/muster/shared/muster"
)

// warmRounds takes most samples after SQLite has begun to reuse its log, as it has in any server but a new one.
const warmRounds = 201

// warmJoin times a join in a process that has made one before. The ledger's time counts against muster.
func (b *bench) warmJoin(ctx context.Context) error {
	heading("A warm join, on moto and Consul")
	return onStage(ctx, 2*(1+warmRounds)+4, func(s *stage) error {
		calls, err := b.sameCalls(ctx, s)
		if err != nil {
			return err
		}
		return b.withWarmSides(ctx, s, nil, func(sides ...side) error {
			got, err := sampleInTurns(ctx, warmRounds, sides...)
			if err != nil {
				return err
			}
			figure("muster, with an SQLite ledger", "%.1f ms", median(got[0]).ms())
			figure(fmt.Sprintf("bare SDK code making the same %d calls", calls), "%.1f ms", median(got[1]).ms())
			b.atMost("muster's time over bare code's", medianRatio(got[0], got[1]), 1.2, "x")
			return nil
		})
	})
}

// withWarmSides hands over muster's side and bare code's. network, if set, carries their requests.
func (b *bench) withWarmSides(ctx context.Context, s *stage, network *wire.Network, use func(...side) error) error {
	var (
		through *http.Client
		wrap    func(http.RoundTripper) http.RoundTripper
	)
	if network != nil {
		through, wrap = network.Client(), network.Wrap
	}
	client, err := bare.New(ctx, s.targetGroup, through)
	if err != nil {
		return err
	}
	file, err := b.write("muster.yaml", fleetRules)
	if err != nil {
		return err
	}
	core, err := open(file, wrap)
	if err != nil {
		return err
	}
	defer func() { _ = core.Close() }()
	return use(
		s.viaHook(func(ctx context.Context, event []byte) (sample, error) {
			return timed(func() error { return handle(ctx, core, event) })
		}),
		s.viaHook(func(ctx context.Context, event []byte) (sample, error) {
			return timed(func() error { return client.LikeMuster(ctx, event) })
		}))
}

// sameCalls fails unless the second join of each side makes the same calls, and returns how many.
func (b *bench) sameCalls(ctx context.Context, s *stage) (int, error) {
	aws, consul := awssim.NewProbe(s.aws.Config.Handler), consulsim.NewProbe(wire.Proxy(s.consul.URL, nil))
	network := wire.NewNetwork()
	network.Handle(s.aws.URL, aws)
	network.Handle(s.consul.URL, consul)
	var logs [2][]string
	err := b.withWarmSides(ctx, s, network, func(sides ...side) error {
		for _, i := range []int{0, 0, 1, 1} {
			aws.Reset()
			consul.Reset()
			if _, err := sides[i](ctx); err != nil {
				return err
			}
			logs[i] = s.latestCalls(aws, consul)
		}
		return nil
	})
	if err == nil && !slices.Equal(logs[0], logs[1]) {
		err = fmt.Errorf("muster called\n%s\nand the bare code\n%s", strings.Join(logs[0], "\n"), strings.Join(logs[1], "\n"))
	}
	return len(logs[0]), err
}

// latestCalls lists what the probes saw, without what tells the latest instance from others.
func (s *stage) latestCalls(aws, consul *wire.Probe) (calls []string) {
	id := s.launched[len(s.launched)-1]
	anonymous := strings.NewReplacer(id, "ID", s.hooks.Actions(id)[0].Token, "TOKEN")
	for _, call := range aws.Log() {
		calls = append(calls, anonymous.Replace(call.Body))
	}
	for _, call := range consul.Log() {
		calls = append(calls, anonymous.Replace(call.Method+" "+call.URL))
	}
	slices.Sort(calls)
	return calls
}

// open formats the log as a deployment would, and drops it.
func open(file string, wrap func(http.RoundTripper) http.RoundTripper) (*muster.Core, error) {
	return muster.Open(muster.Options{File: file, Transport: wrap, Logger: slog.New(slog.NewJSONHandler(io.Discard, nil))})
}

// handle sees a batch of events to their end. Each must change something.
func handle(ctx context.Context, core *muster.Core, envelopes ...[]byte) error {
	var all []events.Event
	for _, envelope := range envelopes {
		found, err := events.Decode(envelope)
		if err != nil {
			return err
		}
		all = append(all, found...)
	}
	for _, result := range core.Handle(ctx, all, muster.Follow{For: muster.Forever}) {
		if result.Outcome != muster.Done || !result.Changed {
			return fmt.Errorf("event %s is %s, changed %t: %s",
				result.Event.ID, result.Outcome, result.Changed, result.Reason)
		}
	}
	return nil
}
