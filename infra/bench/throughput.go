package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http/httptest"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite" // to fill a ledger faster than events can

	"github.com/muster/muster/infra/lab/consulsim"
)

const throughputRules = `name: bench
ledger: sqlite://ledger.db
rules:
  - name: service
    on: {type: release}
    ensure:
      - consul_service: {name: "s-${{ event.id }}", service_port: 80, mode: catalog, address: 10.0.0.1}
`

const (
	throughputRounds = 7
	throughputEvents = 4000
	finishedEvents   = 1_000_000
)

// throughput measures the processor time that muster serve spends on an event that creates one resource.
func (b *bench) throughput(ctx context.Context) error {
	heading("muster serve on SQLite: processor time for an event that creates one resource")
	young, err := b.write("muster.yaml", throughputRules)
	if err != nil {
		return err
	}
	old, err := b.write("muster.yaml", throughputRules)
	if err != nil {
		return err
	}
	if _, err := b.perEvent(old, 1, 1)(ctx); err != nil {
		return err
	}
	if err := copyFinished(ctx, filepath.Join(filepath.Dir(old), "ledger.db"), finishedEvents); err != nil {
		return err
	}
	got, err := takeTurns(ctx, throughputRounds, b.perEvent(young, throughputEvents, senders),
		b.perEvent(old, throughputEvents, senders), b.perEvent(young, throughputEvents/4, 1))
	if err != nil {
		return err
	}
	b.atMost(fmt.Sprintf("from %d senders", senders), got[0].cpuMS(), 1.5, " ms")
	b.atMost("  after a million finished events", got[1].cpuMS(), 1.5, " ms")
	figure("  events a second", "%.0f, and %.0f after a million", 1/got[0].took.Seconds(), 1/got[1].took.Seconds())
	figure("from one sender, so that no flush is shared", "%.3g ms", got[2].cpuMS())
	return nil
}

// perEvent returns a side whose sample is one event's share of a server's whole life, start-up included.
func (b *bench) perEvent(rules string, count, atOnce int) side {
	return func(ctx context.Context) (got sample, _ error) {
		consul := httptest.NewServer(consulsim.New())
		defer consul.Close()
		cpu, err := b.serve(ctx, rules, []string{"CONSUL_HTTP_ADDR=" + consul.URL}, func(s *server) (err error) {
			got, err = timed(func() error { return s.finish(count, atOnce, newRelease) })
			return err
		})
		return sample{took: got.took / time.Duration(count), cpu: cpu / time.Duration(count)}, err
	}
}

// copyFinished stores copies of a ledger's one finished event, under keys that are spread as widely as real ones.
func copyFinished(ctx context.Context, path string, copies int64) (err error) {
	db, err := sql.Open("sqlite", path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	result, err := db.ExecContext(ctx, `
WITH RECURSIVE copy(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copy WHERE n < ?1),
	original AS MATERIALIZED (SELECT * FROM records WHERE bucket = 'done')
INSERT INTO records (bucket, key, version, value)
SELECT bucket, printf('bench/event/%08x%024x', n * (0xffffffff / ?1), n), version, value FROM original, copy`, copies)
	if err != nil {
		return err
	}
	if added, err := result.RowsAffected(); err != nil || added != copies {
		return errors.Join(err, fmt.Errorf("%d finished events were added to the ledger, not %d", added, copies))
	}
	return nil
}
