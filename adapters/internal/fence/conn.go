package fence

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
)

// Query is a statement that selects only integers. The zero Query is none.
type Query struct {
	SQL  string
	Args []any
}

// Conn is one database connection.
type Conn interface {
	// Exec sends script as one message, however many statements it has.
	Exec(ctx context.Context, script string) error
	// Ints returns all columns of all rows.
	Ints(ctx context.Context, q Query) ([]int64, error)
	// Begin begins a transaction and runs first in it. Rollback must follow an error.
	// The transaction outlasts ctx.
	Begin(ctx context.Context, opts sql.TxOptions, first Query) ([]int64, error)
	// Commit and Rollback return sql.ErrTxDone if someone else has ended the transaction.
	Commit(ctx context.Context) error
	Rollback(ctx context.Context) error
	// Discard closes the connection, so that no pool uses it again.
	Discard()
}

// Executor is what *sql.Conn and *sql.Tx have in common.
type Executor interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
}

// SQLConn is a Conn over database/sql.
type SQLConn struct {
	Conn *sql.Conn

	tx    *sql.Tx
	abort context.CancelFunc // ends the context that database/sql and its drivers keep for tx
}

// Tx is the open transaction, or nil.
func (c *SQLConn) Tx() *sql.Tx { return c.tx }

// Executor is the open transaction, or else the connection.
func (c *SQLConn) Executor() Executor {
	if c.tx != nil {
		return c.tx
	}
	return c.Conn
}

// Exec implements Conn.
func (c *SQLConn) Exec(ctx context.Context, script string) error {
	_, err := c.Executor().ExecContext(ctx, script)
	return err
}

// Ints implements Conn.
func (c *SQLConn) Ints(ctx context.Context, q Query) ([]int64, error) {
	rows, err := c.Executor().QueryContext(ctx, q.SQL, q.Args...) //nolint:rowserrcheck // ScanInts does
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	return ScanInts(rows, func() int { return len(columns) })
}

// Begin implements Conn.
func (c *SQLConn) Begin(ctx context.Context, opts sql.TxOptions, first Query) ([]int64, error) {
	// Given ctx itself, database/sql would roll back in the background, after the lock might have gone.
	txCtx, abort := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, abort)
	tx, err := c.Conn.BeginTx(txCtx, &opts)
	if !stop() {
		c.Discard()
		err = ctx.Err()
	}
	if err != nil {
		abort()
		return nil, err
	}
	c.tx, c.abort = tx, abort
	if first.SQL == "" {
		return nil, nil
	}
	return c.Ints(ctx, first)
}

// Commit implements Conn.
func (c *SQLConn) Commit(ctx context.Context) error { return c.end(ctx, (*sql.Tx).Commit) }

// Rollback implements Conn.
func (c *SQLConn) Rollback(ctx context.Context) error { return c.end(ctx, (*sql.Tx).Rollback) }

func (c *SQLConn) end(ctx context.Context, how func(*sql.Tx) error) error {
	if c.tx == nil {
		return nil
	}
	tx := c.tx
	c.tx = nil
	defer c.abort()
	defer context.AfterFunc(ctx, c.abort)()
	err := how(tx)
	if errors.Is(err, sql.ErrTxDone) && ctx.Err() != nil {
		return ctx.Err() // it was abort that ended it
	}
	return err
}

// Discard implements Conn.
func (c *SQLConn) Discard() {
	_ = c.Conn.Raw(func(any) error { return driver.ErrBadConn })
}

// Rows is what the rows of pgx and of database/sql have in common.
type Rows interface {
	Next() bool
	Scan(dest ...any) error
	Err() error
}

// ScanInts reads all columns of all rows. It asks for their width once a row has come.
func ScanInts(rows Rows, width func() int) ([]int64, error) {
	var all []int64
	for rows.Next() {
		values := make([]int64, width())
		targets := make([]any, len(values))
		for i := range values {
			targets[i] = &values[i]
		}
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		all = append(all, values...)
	}
	return all, rows.Err()
}
