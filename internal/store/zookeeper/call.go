package zookeeper

import (
	"errors"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/zkguard/zkguard/internal/store"
)

// call makes one request with go-zookeeper. Watches report through notify.
func (c *conn) call(op store.Op) store.Result {
	var r store.Result
	var stat *zk.Stat
	var err error
	switch {
	case op.Verb == store.CreateContainer:
		r.Path, err = c.client.CreateContainer(op.Path, op.Data, zk.FlagContainer, c.acl)
	case op.Verb == store.CreateSequential, op.Verb == store.CreateEphemeral:
		r.Path, err = c.client.Create(op.Path, op.Data, createFlags[op.Verb], c.acl)
	case op.Verb == store.Delete:
		err = c.client.Delete(op.Path, op.Version)
	case op.Verb == store.Set:
		_, err = c.client.Set(op.Path, op.Data, op.Version)
	case op.Verb == store.Get && op.Watch:
		r.Data, stat, _, err = c.client.GetW(op.Path)
	case op.Verb == store.Get:
		r.Data, stat, err = c.client.Get(op.Path)
	case op.Verb == store.List && op.Watch:
		r.Children, stat, _, err = c.client.ChildrenW(op.Path)
	case op.Verb == store.List:
		r.Children, stat, err = c.client.Children(op.Path)
	default:
		r.Path, err = c.multi(op.Ops)
	}
	if err != nil {
		return store.Result{Err: c.verdict(err)}
	}
	if stat != nil {
		r.Stat = store.Stat{
			Czxid: stat.Czxid, Created: time.UnixMilli(stat.Ctime), Version: stat.Version,
			Owner: stat.EphemeralOwner, DataSize: int(stat.DataLength),
		}
	}
	return r
}

var createFlags = map[store.Verb]int32{
	store.CreateSequential: zk.FlagEphemeralSequential,
	store.CreateEphemeral:  zk.FlagEphemeral,
	store.CreateContainer:  zk.FlagContainer,
}

func (c *conn) multi(ops []store.Op) (created string, err error) {
	requests := make([]any, len(ops))
	for i, op := range ops {
		switch op.Verb {
		case store.Delete:
			requests[i] = &zk.DeleteRequest{Path: op.Path, Version: op.Version}
		case store.Check:
			requests[i] = &zk.CheckVersionRequest{Path: op.Path, Version: op.Version}
		default:
			requests[i] = &zk.CreateRequest{Path: op.Path, Data: op.Data, Acl: c.acl, Flags: createFlags[op.Verb]}
		}
	}
	responses, err := c.client.Multi(requests...)
	// go-zookeeper cannot decode the result of making a container. A server sends
	// that only on success: a failed Multi has an error code for each result.
	if stuck := len(responses); errors.Is(err, zk.ErrAPIError) && stuck < len(ops) && ops[stuck].Verb == store.CreateContainer {
		return "", nil
	}
	for _, response := range responses {
		if response.String != "" {
			created = response.String
		}
	}
	return created, err
}
