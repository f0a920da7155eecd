package keys

import (
	"net/url"
	"path"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/zkguard/zkguard/internal/queue"
)

var typed = []struct{ key, trimmed, refusal string }{
	{key: "db/migrations", trimmed: "db/migrations"},
	{key: "/locks/lock_01", trimmed: "locks/lock_01"},
	{key: "a/b/", trimmed: "a/b"},
	{key: "/a/b/", trimmed: "a/b"},
	{key: "Zürich/注文 42", trimmed: "Zürich/注文 42"},
	{key: ".a/.../a.", trimmed: ".a/.../a."},
	{key: "lock-1/0000000001", trimmed: "lock-1/0000000001"},
	{key: "/" + strings.Repeat("x", 1024) + "/", trimmed: strings.Repeat("x", 1024)},
	{key: strings.Repeat("x/", 32), trimmed: strings.Repeat("x/", 31) + "x"},

	{key: "", refusal: "empty"},
	{key: "/", refusal: "empty"},
	{key: "//", refusal: "empty"},
	{key: "a//b", refusal: "empty segment"},
	{key: "//a", refusal: "empty segment"},
	{key: "./a", refusal: `"."`},
	{key: "a/../b", refusal: `".."`},
	{key: "a\n", refusal: "U+000A"},
	{key: "a\x00b", refusal: "U+0000"},
	{key: "deploy🚀", refusal: "U+1F680"},
	{key: "caf\xe9", refusal: "UTF-8"},
	{key: "a/lock-0000000001", refusal: "lock node"},
	{key: "block-1700000000/a", refusal: "lock node"},
	{key: strings.Repeat("x", 1025), refusal: "limit is 1024"},
	{key: strings.Repeat("é", 513), refusal: "limit is 1024"},
	{key: strings.Repeat("x/", 33), refusal: "limit is 32"},
}

func TestKeysAsTyped(t *testing.T) {
	for _, c := range typed {
		got := Trim(c.key)
		switch err := Check(got); {
		case c.refusal == "" && (err != nil || got != c.trimmed):
			t.Errorf("%.40q: got %.40q, %v; want %.40q", c.key, got, err, c.trimmed)
		case c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)):
			t.Errorf("%.40q: got %v, want an error that says %s", c.key, err, c.refusal)
		}
	}
}

// serverRefuses is ZooKeeper's rule for the characters of a path, which it applies to UTF-16 units.
func serverRefuses(text string) bool {
	for _, c := range utf16.Encode([]rune(text)) {
		if c <= 0x1f || 0x7f <= c && c <= 0x9f || 0xd800 <= c && c <= 0xf8ff || c >= 0xfff0 {
			return true
		}
	}
	return false
}

func TestTheCharactersRefusedAreTheServers(t *testing.T) {
	for r := range rune(0x10100) {
		if key := "a" + string(r) + "b"; (Check(key) != nil) != serverRefuses(key) {
			t.Errorf("%U: got %v", r, Check(key))
		}
	}
}

// Two versions that escape differently take different locks for one key. Never change these.
var escapes = map[string]string{
	"":                            "%",
	"%":                           "%25",
	".":                           "%2E",
	"..":                          ".%2E",
	"...":                         "...",
	"%2E":                         "%252E",
	"tenant-42_A.b~":              "tenant-42_A.b~",
	"a/b":                         "a%2Fb",
	"two  words":                  "two%20%20words",
	"ann+tag@example.com":         "ann+tag@example.com",
	"https://example.com/?q=1&r#": "https:%2F%2Fexample.com%2F%3Fq=1&r%23",
	"!\"#$%&'()*+,-./":            "%21%22%23$%25&%27%28%29%2A+%2C-.%2F",
	":;<=>?@[\\]^_`{|}~":          ":%3B%3C=%3E%3F@%5B%5C%5D%5E_%60%7B%7C%7D~",
	"Zürich":                      "Z%C3%BCrich",
	"🚀":                           "%F0%9F%9A%80",
	"\x00\n\x7f\xff":              "%00%0A%7F%FF",
	"lock-1":                      "lock-1",
	"lock-0000000001":             "lock-000000000%31",
	"lock--2147483648":            "lock--214748364%38",
	"x-lease-0000000002":          "x-lease-000000000%32",
	"__READ__0000000003":          "__READ__000000000%33",
	"__WRIT__0000000004":          "__WRIT__000000000%34",
	"__lock__0000000005":          "__lock__000000000%35",
	"__rlock__0000000006":         "__rlock__000000000%36",
	"order-0000000001":            "order-0000000001",
}

func TestEscapeNeverChanges(t *testing.T) {
	for text, want := range escapes {
		if got := Escape(text); got != want {
			t.Errorf("Escape(%q) = %q, want %q", text, got, want)
		}
	}
}

func FuzzEscape(f *testing.F) {
	for text, segment := range escapes {
		f.Add(text)
		f.Add(segment)
	}
	f.Fuzz(func(t *testing.T, text string) {
		segment := Escape(text)
		if err := Check(segment); err != nil && len(segment) <= maxBytes || strings.Contains(segment, "/") {
			t.Fatalf("Escape(%q) = %q, which is not one valid segment: %v", text, segment, err)
		}
		// What can be undone keeps different texts apart. The empty text's "%" undoes to nothing.
		if back, _ := url.PathUnescape(segment); back != text {
			t.Fatalf("Escape(%q) = %q, which stands for %q", text, segment, back)
		}
	})
}

func FuzzCheck(f *testing.F) {
	for _, c := range typed {
		f.Add(c.key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		key = Trim(key)
		if Check(key) != nil {
			return
		}
		if znode := "/" + key; path.Clean(znode) != znode || key == "" || !utf8.ValidString(key) || serverRefuses(key) {
			t.Fatalf("%q is accepted, and a server would refuse it", key)
		}
		if Trim(key) != key || Trim("/"+key+"/") != key {
			t.Fatalf("%q has spellings that differ", key)
		}
		if line := queue.Line(strings.Split(key, "/")); len(line) > 0 {
			t.Fatalf("%q is accepted, and its folder %q would block its parent's lock", key, line[0].Name)
		}
	})
}
