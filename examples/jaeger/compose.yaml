# ZooKeeper and Jaeger on the example's default addresses. Untested: it has never been run on a Docker engine.
#
#   docker compose -f examples/jaeger/compose.yaml up -d
#   go run ./examples/jaeger
services:
  zookeeper:
    image: zookeeper:3.9
    ports:
      - 127.0.0.1:2181:2181
  jaeger:
    image: jaegertracing/jaeger:2.12.0
    ports:
      - 127.0.0.1:4318:4318 # OTLP over HTTP
      - 127.0.0.1:16686:16686 # the UI
