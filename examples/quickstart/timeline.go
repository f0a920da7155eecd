package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/zkguard/zkguard/tracing"
)

const (
	columns            = 40
	waitMark, holdMark = "·", "█"
)

// draw prints a row for each wait span and the hold span that followed it.
func draw(out io.Writer, spans []sdktrace.ReadOnlySpan) {
	end := slices.MaxFunc(spans, func(a, b sdktrace.ReadOnlySpan) int { return a.EndTime().Compare(b.EndTime()) }).EndTime()
	slices.SortFunc(spans, func(a, b sdktrace.ReadOnlySpan) int { return a.StartTime().Compare(b.StartTime()) })
	begin := spans[0].StartTime()
	column := func(t time.Time) int { return int(columns * t.Sub(begin) / end.Sub(begin)) }

	fmt.Fprintf(out, "%14s0%*v\n", "", columns-1, end.Sub(begin).Round(10*time.Millisecond))
	for _, wait := range spans {
		if wait.Name() != tracing.WaitSpan {
			continue
		}
		hold := spans[slices.IndexFunc(spans, func(s sdktrace.ReadOnlySpan) bool {
			return s.Name() == tracing.HoldSpan && s.SpanContext().TraceID() == wait.SpanContext().TraceID()
		})]
		asked, entered, left := column(wait.StartTime()), column(hold.StartTime()), column(hold.EndTime())
		bar := strings.Repeat(" ", asked) + strings.Repeat(waitMark, entered-asked) + strings.Repeat(holdMark, left-entered)
		row := fmt.Sprintf("%-7s %-5s %-*s", text(wait, tracing.Label), text(wait, tracing.Mode), columns, bar)
		if blocker := text(wait, tracing.BlockerLabel); blocker != "" {
			row += fmt.Sprintf("  waited %v for %q", wait.EndTime().Sub(wait.StartTime()).Round(10*time.Millisecond), blocker)
		}
		fmt.Fprintln(out, strings.TrimRight(row, " "))
	}
	fmt.Fprintf(out, "\n%14s%s %s   %s %s\n", "", waitMark, tracing.WaitSpan, holdMark, tracing.HoldSpan)
}

func text(span sdktrace.ReadOnlySpan, key attribute.Key) string {
	attributes := attribute.NewSet(span.Attributes()...)
	value, _ := attributes.Value(key)
	return value.AsString()
}
