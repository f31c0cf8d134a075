package sqlite

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/muster/muster/shared/internal/ledger"
)

// gatherRounds bounds how long a write waits for others to share its commit.
const gatherRounds = 8

// queue takes every call to the connection. The reads that wait together share one transaction, and so one lock.
// The writes share another, and so one flush. With a flush each, a storm of events on a slow disk would outlast its leases.
type queue struct {
	db    *connection
	calls chan *call
	// committed is called after each commit, before its writes return.
	committed func()
	// open lasts until the store is closed. closed is closed after the connection, and then closeErr is set.
	open     context.Context
	stop     context.CancelFunc
	closed   chan struct{}
	closeErr error
}

// startQueue starts one goroutine for all calls. Each caller's own would have to grow its stack to SQLite's depth.
func startQueue(db *connection, committed func()) *queue {
	q := &queue{db: db, calls: make(chan *call), committed: committed, closed: make(chan struct{})}
	q.open, q.stop = context.WithCancel(context.Background())
	go q.work()
	return q
}

// call is one statement. It runs without ctx once it has begun: it is short or ends after lockWait, and watching a
// context would cost two goroutines.
type call struct {
	ctx       context.Context
	statement string
	args      []any
	writes    bool

	done chan struct{}
	answer
	err error
}

// answer is what a read found, or whether a write changed a row.
type answer struct {
	entries []ledger.Entry
	changed bool
}

// do returns from a write once its effect is on the disk, or only in the log under ledger.FlushLater.
func (q *queue) do(c *call) (answer, error) {
	c.done = make(chan struct{})
	select {
	case q.calls <- c:
	case <-q.open.Done():
		return answer{}, errClosed
	case <-c.ctx.Done():
		return answer{}, c.ctx.Err()
	}
	select {
	case <-c.done:
		return c.answer, c.err
	case <-c.ctx.Done():
		return answer{}, c.ctx.Err()
	}
}

// close waits for the calls that have begun.
func (q *queue) close() error {
	q.stop()
	<-q.closed
	return q.closeErr
}

func (q *queue) work() {
	defer close(q.closed)
	for {
		select {
		case first := <-q.calls:
			if writes := q.gather(first); len(writes) > 0 {
				err := q.commit(writes)
				q.committed()
				finish(writes, err)
			}
		case <-q.open.Done():
			q.closeErr = q.db.close()
			return
		}
	}
}

// gather answers reads and collects writes for as long as calls come in company, up to gatherRounds.
func (q *queue) gather(first *call) (writes []*call) {
	calls := q.appendWaiting([]*call{first})
	for round := 1; ; round++ {
		var reads []*call
		for _, c := range calls {
			if c.writes {
				writes = append(writes, c)
			} else {
				reads = append(reads, c)
			}
		}
		if len(reads) > 0 {
			finish(reads, q.transact(`BEGIN`, reads))
		}
		if len(calls) < 2 || round == gatherRounds {
			return writes
		}
		// Letting the goroutines that are about to call run first saves commits.
		runtime.Gosched()
		calls = q.appendWaiting(nil)
	}
}

func (q *queue) appendWaiting(calls []*call) []*call {
	for {
		select {
		case c := <-q.calls:
			calls = append(calls, c)
		default:
			return calls
		}
	}
}

func finish(calls []*call, err error) {
	for _, c := range calls {
		c.err = errors.Join(c.err, err)
		close(c.done)
	}
}

func (q *queue) commit(writes []*call) error {
	flush := slices.ContainsFunc(writes, func(c *call) bool { return ledger.MustFlush(c.ctx) })
	if err := q.db.setFlushing(flush); err != nil {
		return err
	}
	return q.transact(`BEGIN IMMEDIATE`, writes)
}

func (q *queue) transact(begin string, calls []*call) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a fault in muster: %v", cause)
		}
		if err != nil {
			_, _ = q.db.exec(`ROLLBACK`) // it fails where there is no transaction left
		}
	}()
	if len(calls) == 1 {
		return q.run(calls) // one statement is a transaction of its own
	}
	if _, err := q.db.exec(begin); err != nil {
		return err
	}
	if err := q.run(calls); err != nil {
		return err
	}
	_, err = q.db.exec(`COMMIT`)
	return err
}

func (q *queue) run(calls []*call) (err error) {
	for _, c := range calls {
		switch c.err = c.ctx.Err(); {
		case c.err != nil:
		case c.writes:
			if c.changed, err = q.db.exec(c.statement, c.args...); err != nil {
				return err
			}
		default:
			c.entries, c.err = q.db.query(c.statement, c.args...) // a damaged page fails only the reads that need it
		}
	}
	return nil
}
