package tracing_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/zkguard/zkguard"
	"github.com/zkguard/zkguard/tracing"
)

// Metrics can tell a few families of keys apart.
func Example_keyNames() {
	ctx, reader := context.Background(), sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))

	g, err := zkguard.Open("mem://", zkguard.WithMeterProvider(provider), zkguard.WithKeyName(func(key string) string {
		family, _, _ := strings.Cut(key, "/") // "tenants/42" counts as "tenants"
		return family
	}))
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	for _, key := range []string{"tenants/42", "tenants/43"} {
		if err := g.WithWrite(ctx, key, func(context.Context) error { return nil }); err != nil {
			fmt.Println(err)
		}
	}

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(ctx, &collected); err != nil {
		fmt.Println(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name == tracing.HoldMetric {
			for _, point := range m.Data.(metricdata.Histogram[float64]).DataPoints {
				name, _ := point.Attributes.Value(tracing.KeyName)
				fmt.Println(point.Count, "holds of", name.AsString())
			}
		}
	}
	// Output: 2 holds of tenants
}
