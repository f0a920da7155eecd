package pgxguard

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/zkguard/zkguard/adapters/internal/fence"
	"github.com/zkguard/zkguard/adapters/internal/guardtx"
	"github.com/zkguard/zkguard/adapters/internal/pgxclose"
)

type pgxPool struct {
	pool *pgxpool.Pool
	// queryTracer is the pool's tracer if that knows no batches. pgx then tells it when a batched query ends,
	// but not when it starts, so we must.
	queryTracer pgx.QueryTracer
}

func newPool(pool *pgxpool.Pool) pgxPool {
	tracer := pool.Config().ConnConfig.Tracer
	if _, batches := tracer.(pgx.BatchTracer); batches {
		tracer = nil
	}
	return pgxPool{pool, tracer}
}

func (p pgxPool) Acquire(ctx context.Context) (guardtx.Conn[pgx.Tx], error) {
	borrowed, err := p.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	return &conn{borrowed: borrowed, queryTracer: p.queryTracer}, nil
}

func (p pgxPool) Size() int { return int(p.pool.Stat().MaxConns()) }

func (p pgxPool) Identity() any { return p.pool }

type conn struct {
	queryTracer pgx.QueryTracer
	borrowed    *pgxpool.Conn
	tx          pgx.Tx
}

func (c *conn) Tx() pgx.Tx { return c.tx }

func (c *conn) Exec(ctx context.Context, script string) error {
	_, err := c.borrowed.Exec(ctx, script)
	return err
}

func (c *conn) Ints(ctx context.Context, q fence.Query) ([]int64, error) {
	rows, err := c.borrowed.Query(ctx, q.SQL, q.Args...)
	if err != nil {
		return nil, err
	}
	return scanInts(rows)
}

func scanInts(rows pgx.Rows) ([]int64, error) {
	defer rows.Close()
	return fence.ScanInts(rows, func() int { return len(rows.FieldDescriptions()) })
}

// Begin sends BEGIN and first together, so the fence costs no round trip.
func (c *conn) Begin(ctx context.Context, opts sql.TxOptions, first fence.Query) (columns []int64, err error) {
	begin := pgx.TxOptions{IsoLevel: isolationLevels[opts.Isolation]}
	if opts.ReadOnly {
		begin.AccessMode = pgx.ReadOnly
	}
	var batch pgx.Batch
	batch.BeginTx(begin)
	if first.SQL == "" {
		results := c.borrowed.SendBatch(ctx, &batch)
		c.tx = results.Tx()
		return nil, results.Close()
	}
	batch.Queue(first.SQL, first.Args...)
	if c.queryTracer != nil {
		ctx = c.queryTracer.TraceQueryStart(ctx, c.borrowed.Conn(), pgx.TraceQueryStartData{SQL: first.SQL, Args: first.Args})
	}
	results := c.borrowed.SendBatch(ctx, &batch)
	c.tx = results.Tx()
	defer func() { err = cmp.Or(err, results.Close()) }()
	_, _ = results.Exec() // BEGIN's error comes again from Query
	rows, err := results.Query()
	if err != nil {
		if c.queryTracer != nil {
			c.queryTracer.TraceQueryEnd(ctx, c.borrowed.Conn(), pgx.TraceQueryEndData{Err: err})
		}
		return nil, err
	}
	return scanInts(rows)
}

func (c *conn) Commit(ctx context.Context) error { return translate(c.tx.Commit(ctx)) }

func (c *conn) Rollback(ctx context.Context) error { return translate(c.tx.Rollback(ctx)) }

func translate(err error) error {
	switch {
	case errors.Is(err, pgx.ErrTxClosed):
		return sql.ErrTxDone
	case errors.Is(err, pgx.ErrTxCommitRollback):
		return fmt.Errorf("%w: %w", fence.ErrRolledBack, err)
	}
	return err
}

func (c *conn) Discard() { _ = c.borrowed.Conn().Close(context.Background()) }

func (c *conn) Release() {
	pgxclose.Await(c.borrowed.Conn())
	c.borrowed.Release()
}
