package sqlite

import (
	"context"
	"database/sql"
	"errors"

	"github.com/muster/muster/shared/internal/ledger"
)

// connection is the one way to a database that is open for writing, since several would sleep on each other's locks.
// Only the queue's goroutine uses it. It keeps its statements: parsing one costs more than running it.
type connection struct {
	db         *sql.DB
	conn       *sql.Conn
	statements map[string]*sql.Stmt
	// unflushed says that commits do not wait for the disk.
	unflushed bool
}

func newConnection(db *sql.DB) (*connection, error) {
	conn, err := db.Conn(context.Background())
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &connection{db: db, conn: conn, statements: map[string]*sql.Stmt{}}, nil
}

func (c *connection) statement(text string) (statement *sql.Stmt, err error) {
	if statement = c.statements[text]; statement == nil {
		statement, err = c.conn.PrepareContext(context.Background(), text)
		if err == nil {
			c.statements[text] = statement
		}
	}
	return statement, err
}

func (c *connection) query(text string, args ...any) ([]ledger.Entry, error) {
	statement, err := c.statement(text)
	if err != nil {
		return nil, err
	}
	return entriesOf(statement.Query(args...))
}

// exec runs a statement, and reports whether it changed a row.
func (c *connection) exec(text string, args ...any) (changed bool, _ error) {
	statement, err := c.statement(text)
	if err != nil {
		return false, err
	}
	result, err := statement.Exec(args...)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}

// setFlushing says whether commits wait for the disk. The log is written in order, so a commit that waits also flushes
// all those before it.
func (c *connection) setFlushing(flush bool) error {
	if c.unflushed != flush {
		return nil
	}
	pragma := `PRAGMA synchronous = NORMAL`
	if flush {
		pragma = `PRAGMA synchronous = FULL`
	}
	// This pragma acts when it is parsed, so its statement cannot be kept.
	if _, err := c.conn.ExecContext(context.Background(), pragma); err != nil {
		return err
	}
	c.unflushed = !flush
	return nil
}

func (c *connection) close() (err error) {
	for _, statement := range c.statements {
		err = errors.Join(err, statement.Close())
	}
	_ = c.conn.Close() // it fails only if it is closed already
	return errors.Join(err, c.db.Close())
}
