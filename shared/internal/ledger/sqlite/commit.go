package sqlite

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/muster/muster/shared/internal/ledger"
)

// committer lets the writes that arrive while the disk is busy share the next transaction, and so one flush.
// With a flush each, a storm of events on a slow disk would outlast its leases.
type committer struct {
	db     *connection
	writes chan *write
	// committed is called after each commit, before its writes return.
	committed func()
	// open lasts until the store is closed.
	open context.Context
	stop context.CancelFunc
}

// startCommitter starts one goroutine for all commits. A new one for each would have to grow its stack to SQLite's depth.
func startCommitter(db *connection, committed func()) *committer {
	c := &committer{db: db, writes: make(chan *write), committed: committed}
	c.open, c.stop = context.WithCancel(context.Background())
	go c.work()
	return c
}

type write struct {
	ctx       context.Context
	statement string
	args      []any

	done    chan struct{}
	changed bool
	err     error
}

// write returns once the statement's effect is on the disk, or only in the log under ledger.FlushLater.
func (c *committer) write(ctx context.Context, statement string, args []any) (changed bool, err error) {
	w := &write{ctx: ctx, statement: statement, args: args, done: make(chan struct{})}
	select {
	case c.writes <- w:
	case <-c.open.Done():
		return false, errClosed
	case <-ctx.Done():
		return false, ctx.Err()
	}
	select {
	case <-w.done:
		return w.changed, w.err
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

func (c *committer) work() {
	for batch := c.take(); len(batch) > 0; batch = c.take() {
		err := c.commit(batch)
		c.committed()
		for _, w := range batch {
			w.err = errors.Join(w.err, err)
			close(w.done)
		}
	}
}

// take returns a write and all others that wait, or none once the store is closed.
func (c *committer) take() (batch []*write) {
	select {
	case w := <-c.writes:
		batch = append(batch, w)
	case <-c.open.Done():
		return nil
	}
	// A write wakes this goroutine ahead of others that are about to write. Letting those run first saves commits.
	runtime.Gosched()
	for {
		select {
		case w := <-c.writes:
			batch = append(batch, w)
		default:
			return batch
		}
	}
}

func (c *committer) commit(batch []*write) (err error) {
	if err := c.db.take(context.Background()); err != nil {
		return err
	}
	defer c.db.release()
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a fault in muster: %v", cause)
		}
		if err != nil {
			_, _ = c.db.exec(`ROLLBACK`) // it fails where there is no transaction left
		}
	}()
	flush := slices.ContainsFunc(batch, func(w *write) bool { return ledger.MustFlush(w.ctx) })
	if err := c.db.setFlushing(flush); err != nil {
		return err
	}
	if len(batch) == 1 {
		return c.run(batch) // one statement is a transaction of its own
	}
	if _, err := c.db.exec(`BEGIN IMMEDIATE`); err != nil {
		return err
	}
	if err := c.run(batch); err != nil {
		return err
	}
	_, err = c.db.exec(`COMMIT`)
	return err
}

func (c *committer) run(batch []*write) (err error) {
	for _, w := range batch {
		if w.err = w.ctx.Err(); w.err != nil {
			continue
		}
		if w.changed, err = c.db.exec(w.statement, w.args...); err != nil {
			return err
		}
	}
	return nil
}
