// Quickstart lets readers and a writer contend for one key, and draws their
// wait and hold spans as a timeline. It needs no server. To run it on ZooKeeper:
//
//	ZKGUARD_DSN=zk://localhost:2181/demo go run ./examples/quickstart
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"golang.org/x/sync/errgroup"

	"github.com/zkguard/zkguard"
)

const key = "quickstart/prices"

// job is some work that needs the key.
type job struct {
	name          string
	writes        bool
	arrives, work time.Duration
}

var jobs = []job{
	{name: "report", work: 400 * time.Millisecond},
	{name: "search", arrives: 100 * time.Millisecond, work: 200 * time.Millisecond},
	{name: "import", arrives: 200 * time.Millisecond, work: 400 * time.Millisecond, writes: true},
	{name: "export", arrives: 300 * time.Millisecond, work: 200 * time.Millisecond},
	{name: "invoice", arrives: 600 * time.Millisecond, work: 100 * time.Millisecond},
}

func main() {
	log.SetFlags(0)
	if err := run(context.Background(), cmp.Or(os.Getenv("ZKGUARD_DSN"), "mem://"), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dsn string, out io.Writer) error {
	// A real program would export its spans to Jaeger or the like.
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.AlwaysSample()), sdktrace.WithSpanProcessor(spans))

	// A real program opens one Guard. Here each job has its own, and so contends as a process would.
	guards := make([]*zkguard.Guard, len(jobs))
	for i := range jobs {
		g, err := zkguard.Open(dsn, zkguard.WithTracerProvider(provider))
		if err != nil {
			return err
		}
		defer g.Close()
		if err := g.Ping(ctx); err != nil {
			return err
		}
		guards[i] = g
	}
	fmt.Fprintf(out, "Readers and a writer contend for %q on %s\n\n", key, guards[0].Stats().Server)

	group, ctx := errgroup.WithContext(ctx)
	for i, j := range jobs {
		group.Go(func() error { return j.run(ctx, guards[i]) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	draw(out, spans.Ended())
	return nil
}

func (j job) run(ctx context.Context, g *zkguard.Guard) error {
	time.Sleep(j.arrives)
	with := g.WithRead
	if j.writes {
		with = g.WithWrite
	}
	return with(ctx, key, func(ctx context.Context) error {
		select {
		case <-time.After(j.work):
			return nil
		case <-ctx.Done(): // the caller gave up, or the lock is lost
			return context.Cause(ctx)
		}
	}, zkguard.Label(j.name))
}
