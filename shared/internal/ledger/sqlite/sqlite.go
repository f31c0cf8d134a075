// Package sqlite is the embedded ledger store: one file that several processes on one machine can share.
package sqlite

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/muster/muster/shared/internal/ledger"
	"github.com/muster/muster/shared/internal/ledger/keyrange"
)

const maxValue = 2 << 20

var (
	errReadOnly = errors.New("it was opened read-only")
	errClosed   = errors.New("it is closed")
	errGone     = errors.New("its file was deleted or replaced while in use; restart muster")
)

// Store is a ledger.Store in a SQLite database.
type Store struct {
	path  string
	queue *queue // nil when read-only
	// files are the database and its log, as they were when it was opened.
	files map[string]fs.FileInfo
	// gone is set, until a restart, once a look has not found both.
	gone atomic.Bool
}

// Open opens the database at path, and creates it and its folder if need be.
// With readOnly it creates and changes no file, and a missing database reads as empty.
func Open(path string, readOnly bool) (*Store, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("SQLite ledger %s: %w", path, err)
	}
	s := &Store{path: absolute}
	if !readOnly {
		db, err := openForWriting(absolute)
		if err != nil {
			return nil, s.failed(err)
		}
		if s.files, err = openFiles(absolute); err != nil {
			return nil, s.failed(errors.Join(err, db.close()))
		}
		s.queue = startQueue(db, s.checkFiles)
	}
	return s, nil
}

// Get implements ledger.Store.
func (s *Store) Get(ctx context.Context, bucket ledger.Bucket, key string) (ledger.Entry, error) {
	entries, err := s.read(ctx, `SELECT key, value, version FROM records WHERE bucket = ? AND key = ?`, bucket, key)
	if err != nil {
		return ledger.Entry{}, err
	}
	if len(entries) == 0 {
		return ledger.Entry{}, ledger.ErrNotFound
	}
	return entries[0], nil
}

// List implements ledger.Store.
func (s *Store) List(ctx context.Context, bucket ledger.Bucket, page ledger.Range) ([]ledger.Entry, error) {
	s.checkFiles() // so that the sweep of an idle server notices too
	from, to := keyrange.Of(page)
	return s.read(ctx,
		`SELECT key, value, version FROM records WHERE bucket = ? AND key BETWEEN ? AND ? ORDER BY key LIMIT ?`,
		bucket, from, to, page.Limit)
}

// Put implements ledger.Store.
func (s *Store) Put(
	ctx context.Context, bucket ledger.Bucket, key string, value []byte, expect ledger.Version,
) (ledger.Version, error) {
	if len(value) > maxValue {
		return "", s.failed(fmt.Errorf("a value of %d bytes is over the limit of %d", len(value), maxValue))
	}
	// A random version cannot repeat after a delete, and costs no counter's page in each write.
	version := ledger.Version(rand.Text())
	statement := `INSERT INTO records (bucket, key, value, version) VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING`
	args := []any{bucket, key, value, version}
	if expect != "" {
		statement = `UPDATE records SET value = ?3, version = ?4 WHERE bucket = ?1 AND key = ?2 AND version = ?5`
		args = append(args, expect)
	}
	changed, err := s.write(ctx, statement, args...)
	if err != nil {
		return "", err
	}
	if !changed {
		return "", ledger.ErrConflict
	}
	return version, nil
}

// Delete implements ledger.Store.
func (s *Store) Delete(ctx context.Context, bucket ledger.Bucket, key string, expect ledger.Version) error {
	changed, err := s.write(ctx, `DELETE FROM records WHERE bucket = ? AND key = ? AND version = ?`, bucket, key, expect)
	if err != nil || changed {
		return err
	}
	switch _, err := s.Get(ctx, bucket, key); {
	case err == nil:
		return ledger.ErrConflict
	case errors.Is(err, ledger.ErrNotFound):
		return nil
	default:
		return err
	}
}

// MaxValue implements ledger.Store.
func (*Store) MaxValue() int { return maxValue }

// Close implements ledger.Store.
func (s *Store) Close() error {
	if s.queue == nil {
		return nil
	}
	return s.failed(s.queue.close())
}

func (s *Store) read(ctx context.Context, query string, args ...any) (entries []ledger.Entry, err error) {
	switch {
	case s.queue == nil:
		entries, err = peek(ctx, s.path, query, args)
	case s.gone.Load():
		err = errGone
	default:
		var got answer
		got, err = s.queue.do(&call{ctx: ctx, statement: query, args: args})
		entries = got.entries
	}
	return entries, s.failed(err)
}

func (s *Store) write(ctx context.Context, statement string, args ...any) (changed bool, err error) {
	if s.queue == nil {
		return false, s.failed(errReadOnly)
	}
	got, err := s.queue.do(&call{ctx: ctx, statement: statement, args: args, writes: true})
	if err == nil && s.gone.Load() {
		err = errGone
	}
	return got.changed, s.failed(err)
}

// checkFiles notes whether a file is gone. SQLite would go on writing to it, and all of that would end with the process.
func (s *Store) checkFiles() {
	for path, opened := range s.files {
		if found, err := os.Stat(path); err != nil || !os.SameFile(opened, found) {
			s.gone.Store(true)
		}
	}
}

func (s *Store) failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("SQLite ledger %s: %w", s.path, err)
}

func entriesOf(rows *sql.Rows, queryErr error) (entries []ledger.Entry, err error) {
	if queryErr != nil {
		return nil, queryErr
	}
	defer func() { err = errors.Join(err, rows.Close()) }()
	for rows.Next() {
		var entry ledger.Entry
		if err := rows.Scan(&entry.Key, &entry.Value, &entry.Version); err != nil {
			return nil, err
		}
		entries = append(entries, entry)
	}
	return entries, rows.Err()
}
