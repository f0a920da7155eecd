// Package keys checks and escapes lock keys.
package keys

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/zkguard/zkguard/internal/queue"
)

const (
	maxBytes    = 1024
	maxSegments = 32
)

// Trim drops a key's leading and trailing slash, which carry no meaning.
func Trim(key string) string {
	return strings.TrimSuffix(strings.TrimPrefix(key, "/"), "/")
}

// Check says what is wrong with a trimmed key, if anything.
func Check(key string) error {
	switch {
	case key == "":
		return errors.New("it is empty")
	case len(key) > maxBytes:
		return fmt.Errorf("it has %d bytes, and the limit is %d", len(key), maxBytes)
	case !utf8.ValidString(key):
		return errors.New("it is not valid UTF-8")
	}
	for _, r := range key {
		if r < 0x20 || 0x7f <= r && r <= 0x9f || 0xd800 <= r && r <= 0xf8ff || r >= 0xfff0 {
			return fmt.Errorf("ZooKeeper refuses the character %U", r)
		}
	}
	segments := 0
	for segment := range strings.SplitSeq(key, "/") {
		segments++
		switch segment {
		case "":
			return errors.New("it has an empty segment")
		case ".", "..":
			return fmt.Errorf("%q cannot be a segment", segment)
		}
		if _, shaped := queue.Parse(segment); shaped {
			return fmt.Errorf("the segment %q is shaped like a lock node", segment)
		}
	}
	if segments > maxSegments {
		return fmt.Errorf("it has %d segments, and the limit is %d", segments, maxSegments)
	}
	return nil
}

// Escape turns any text into one valid segment; different texts stay different.
// Processes of different versions must agree on it, so it can never change.
func Escape(text string) string {
	if text == "" {
		return "%"
	}
	segment := url.PathEscape(text)
	if _, shaped := queue.Parse(segment); shaped || segment == "." || segment == ".." {
		last := len(segment) - 1
		return fmt.Sprintf("%s%%%02X", segment[:last], segment[last])
	}
	return segment
}
