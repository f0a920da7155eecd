// Package redisstore is a cacheguard.Store on Redis.
package redisstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// Store keeps each value in a Redis hash with the fields "value", which is JSON, and "token".
type Store[V any] struct {
	client redis.Cmdable
	prefix string
	ttl    time.Duration
}

// New returns a Store whose Redis keys begin with prefix. Values expire after ttl, or never if it is 0.
func New[V any](client redis.Cmdable, prefix string, ttl time.Duration) *Store[V] {
	return &Store[V]{client, prefix, ttl}
}

// Get returns the value of key.
func (s *Store[V]) Get(ctx context.Context, key string) (value V, found bool, err error) {
	data, err := s.client.HGet(ctx, s.prefix+key, "value").Bytes()
	if errors.Is(err, redis.Nil) {
		return value, false, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	return value, err == nil, err
}

// Tokens are compared as strings of equal length: Lua's numbers have only 53 bits.
var set = redis.NewScript(`
local stored = redis.call('HGET', KEYS[1], 'token')
if stored and stored > ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], 'token', ARGV[1], 'value', ARGV[2])
if ARGV[3] == '0' then return redis.call('PERSIST', KEYS[1]) end
return redis.call('PEXPIRE', KEYS[1], ARGV[3])`)

// Set stores value, unless the one that is there has a greater token.
func (s *Store[V]) Set(ctx context.Context, key string, value V, token int64) error {
	if s.ttl < 0 {
		return fmt.Errorf("redisstore: the ttl %v is negative", s.ttl)
	}
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	milliseconds := (s.ttl + time.Millisecond - 1).Milliseconds()
	return set.Run(ctx, s.client, []string{s.prefix + key}, fmt.Sprintf("%019d", token), data, milliseconds).Err()
}

// Atomic returns true.
func (*Store[V]) Atomic() bool { return true }
