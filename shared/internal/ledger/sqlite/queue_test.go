package sqlite

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/muster/muster/shared/internal/ledger"
)

func newStore(t *testing.T) *Store { return openStore(t, filepath.Join(t.TempDir(), "ledger.db")) }

func openStore(t *testing.T, path string) *Store {
	s, err := Open(path, false)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// stall keeps the queue busy, as a slow flush does, until resume is called.
func stall(t *testing.T, s *Store) (resume func()) {
	resumed := make(chan struct{})
	s.queue.committed = func() { <-resumed }
	go func() { _ = s.Delete(t.Context(), ledger.Done, "none", "1") }()
	synctest.Wait()
	return func() { close(resumed) }
}

func TestOnlyAWriteThatSaysSoGoesUnflushed(t *testing.T) {
	const normal, full = 1, 2
	s, ordinary, later := newStore(t), t.Context(), ledger.FlushLater(t.Context())
	put := func(ctx context.Context) *call {
		return &call{ctx: ctx, writes: true, statement: `INSERT INTO records VALUES ('open', hex(randomblob(8)), '1', 'v')`}
	}
	for i, step := range []struct {
		batch []*call
		want  int
	}{
		{[]*call{put(ordinary)}, full},
		{[]*call{put(later)}, normal},
		{[]*call{put(ordinary)}, full},
		{[]*call{put(later), put(later)}, normal},
		{[]*call{put(later), put(ordinary), put(later)}, full},
	} {
		var synchronous int
		err := errors.Join(s.queue.commit(step.batch),
			s.queue.db.conn.QueryRowContext(ordinary, `PRAGMA synchronous`).Scan(&synchronous))
		if err != nil || synchronous != step.want {
			t.Errorf("commit %d had synchronous %d; want %d: %v", i, synchronous, step.want, err)
		}
	}
}

func TestWaitingWritesShareACommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const writers, pageSize = 50, 4096
		s := newStore(t)
		logSize := func() int64 {
			info, err := os.Stat(s.path + "-wal")
			if err != nil {
				t.Fatal(err)
			}
			return info.Size()
		}
		before := logSize()

		resume := stall(t, s)
		impatient, giveUp := context.WithCancel(t.Context())
		var group sync.WaitGroup
		group.Go(func() {
			if _, err := s.Put(impatient, ledger.Open, "impatient", []byte("v"), ""); !errors.Is(err, context.Canceled) {
				t.Errorf("the write that was given up: %v", err)
			}
		})
		for i := range writers {
			group.Go(func() {
				if _, err := s.Put(t.Context(), ledger.Open, fmt.Sprint(i), []byte("v"), ""); err != nil {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		giveUp()
		synctest.Wait()
		resume()
		group.Wait()

		if entries, err := s.List(t.Context(), ledger.Open, ledger.Range{Limit: 2 * writers}); len(entries) != writers {
			t.Errorf("%d of %d records were stored: %v", len(entries), writers, err)
		}
		// Each commit adds a page at least.
		if pages := (logSize() - before) / pageSize; pages > writers/5 {
			t.Errorf("the log grew by %d pages", pages)
		}
	})
}

// together makes the calls reach the queue at once, in this order.
func together(t *testing.T, s *Store, calls ...func()) {
	resume := stall(t, s)
	var group sync.WaitGroup
	for _, do := range calls {
		group.Go(do)
		synctest.Wait()
	}
	resume()
	group.Wait()
}

func TestADamagedPageFailsOnlyTheReadsThatNeedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pageSize = 4096
		s, ctx := newStore(t), t.Context()
		for _, key := range []string{"healthy", "between", "damaged"} {
			if _, err := s.Put(ctx, ledger.Open, key, bytes.Repeat([]byte(key), 400), ""); err != nil {
				t.Fatal(err)
			}
		}
		closeErr := s.Close()
		file, err := os.ReadFile(s.path)
		if err = errors.Join(closeErr, err); err != nil {
			t.Fatal(err)
		}
		page := bytes.Index(file, []byte("damageddamaged")) / pageSize * pageSize
		copy(file[page:], bytes.Repeat([]byte{0xff}, pageSize))
		if err := os.WriteFile(s.path, file, 0o600); err != nil {
			t.Fatal(err)
		}
		s = openStore(t, s.path)

		const update = `UPDATE records SET version = '2' WHERE bucket = 'open' AND key = 'healthy'`
		var before, damaged, after, write error
		together(t, s,
			func() { _, before = s.Get(ctx, ledger.Open, "healthy") },
			func() { _, damaged = s.Get(ctx, ledger.Open, "damaged") },
			func() { _, after = s.Get(ctx, ledger.Open, "healthy") },
			func() { _, write = s.write(ctx, update) })
		if damaged == nil || errors.Is(damaged, ledger.ErrNotFound) {
			t.Errorf("the damaged record: %v", damaged)
		}
		if err := errors.Join(before, after, write); err != nil {
			t.Errorf("the healthy record: %v", err)
		}
	})
}

func TestAFailedCommitIsNeverSeenAndLeavesNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const insert = `INSERT INTO records VALUES ('open', 'k', '1', 'v')`
		s, ctx := newStore(t), t.Context()
		var first, read, second error
		together(t, s,
			func() { _, first = s.write(ctx, insert) },
			func() { _, read = s.Get(ctx, ledger.Open, "k") },
			func() { _, second = s.write(ctx, insert) })
		if first == nil || second == nil || !errors.Is(read, ledger.ErrNotFound) {
			t.Errorf("the writes: %v and %v; the read between them: %v", first, second, read)
		}
		if _, err := s.Put(ctx, ledger.Open, "k", []byte("v"), ""); err != nil {
			t.Errorf("the next write: %v", err)
		}
	})
}

// watched is a call's context that tells when the queue takes the call up.
type watched struct {
	context.Context
	taken func()
}

func (w watched) Err() error {
	w.taken()
	return w.Context.Err()
}

func TestEndlessReadsHoldUpNoWrite(t *testing.T) {
	const readers, endless = 2, 1000
	q := &queue{db: newStore(t).queue.db, calls: make(chan *call, readers)}
	reads := 0
	var read func()
	read = func() {
		if reads++; reads < endless {
			q.calls <- &call{ctx: watched{t.Context(), read}, statement: `SELECT 1 WHERE 0`, done: make(chan struct{})}
		}
	}
	for range readers {
		read()
	}
	if writes := q.gather(&call{writes: true}); len(writes) != 1 || reads >= endless {
		t.Errorf("%d writes had their turn after %d reads", len(writes), reads)
	}
}

func TestAClosedStoreRefusesCalls(t *testing.T) {
	s := newStore(t)
	if err := errors.Join(s.Close(), s.Close()); err != nil {
		t.Fatal(err)
	}
	_, readErr := s.Get(t.Context(), ledger.Open, "k")
	_, writeErr := s.Put(t.Context(), ledger.Open, "k", []byte("v"), "")
	if !errors.Is(readErr, errClosed) || !errors.Is(writeErr, errClosed) {
		t.Errorf("the read: %v; the write: %v", readErr, writeErr)
	}
}
