package sqlite

import (
	"context"
	"errors"
	"runtime"
	"slices"

	"github.com/muster/muster/shared/internal/contain"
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
				q.write(writes)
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
		q.read(reads)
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

// read gives each call an error of its own, so that a damaged page fails only the reads that need it.
func (q *queue) read(reads []*call) {
	if len(reads) > 1 {
		_, _ = q.db.exec(`BEGIN`) // without it, each read takes its own lock
		defer q.rollBack()        // a COMMIT would fail after such a page
	}
	for _, c := range reads {
		if c.err = c.ctx.Err(); c.err == nil {
			c.err = contain.Run(func() (err error) {
				c.entries, err = q.db.query(c.statement, c.args...)
				return err
			})
		}
		close(c.done)
	}
}

// write stores all of the writes or none.
func (q *queue) write(writes []*call) {
	err := contain.Run(func() error { return q.commit(writes) })
	if err != nil {
		q.rollBack()
	}
	q.committed()
	for _, c := range writes {
		c.err = errors.Join(c.err, err)
		close(c.done)
	}
}

func (q *queue) rollBack() {
	_, _ = q.db.exec(`ROLLBACK`) // it fails where there is no transaction left
}

func (q *queue) commit(writes []*call) error {
	flush := slices.ContainsFunc(writes, func(c *call) bool { return ledger.MustFlush(c.ctx) })
	if err := q.db.setFlushing(flush); err != nil {
		return err
	}
	if len(writes) == 1 {
		return q.run(writes) // one statement is a transaction of its own
	}
	if _, err := q.db.exec(`BEGIN IMMEDIATE`); err != nil {
		return err
	}
	if err := q.run(writes); err != nil {
		return err
	}
	_, err := q.db.exec(`COMMIT`)
	return err
}

func (q *queue) run(writes []*call) (err error) {
	for _, c := range writes {
		if c.err = c.ctx.Err(); c.err != nil {
			continue
		}
		if c.changed, err = q.db.exec(c.statement, c.args...); err != nil {
			return err
		}
	}
	return nil
}
