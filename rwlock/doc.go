// Package rwlock provides ZooKeeper locks by handle, in Apache Curator's node
// layout. It has no callbacks, re-entry or tracing; package zkguard adds those,
// and is what most programs want.
//
// The callers of one key wait in a local first-in, first-out queue, a lane. The
// lane's head is served by a node on the server, and one node can serve many
// holds. Each node has a goroutine that makes its requests, so no caller ever
// waits on the network without its context.
package rwlock
