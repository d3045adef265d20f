package egress

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"sandbar/internal/sandbox"
)

func TestClosedRanges(t *testing.T) {
	own := func() ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("127.0.0.1")}, nil
	}
	for _, tt := range []struct {
		open, deny       []netip.Prefix
		closed, reaching string
	}{
		{
			closed: "0.0.0.0 10.1.2.3 100.100.100.200 127.0.0.2 169.254.169.254 169.254.77.1 172.31.255.255 192.0.0.192 " +
				"192.168.0.1 198.19.0.1 224.0.0.1 255.255.255.255 203.0.113.1 ::1 :: fe80::1%eth0 fd00:ec2::254 " +
				"::ffff:169.254.169.254 ::ffff:127.0.0.1 64:ff9b::a00:1 2002:a00:1::",
			reaching: "203.0.113.2 ::ffff:203.0.113.2 172.32.0.1",
		},
		{
			open: prefixes("0.0.0.0/0", "169.254.169.254/32"), deny: prefixes("10.2.0.0/16"),
			closed: "169.254.169.254 10.0.0.1 127.0.0.1 10.2.0.1", reaching: "10.0.0.2 127.0.0.2",
		},
		{open: prefixes("127.0.0.1/32"), closed: "127.0.0.2", reaching: "127.0.0.1"},
	} {
		r := newRanges(tt.open, tt.deny, own)
		for want, addrs := range map[bool]string{true: tt.closed, false: tt.reaching} {
			for text := range strings.FieldsSeq(addrs) {
				if reason := r.closed(netip.MustParseAddr(text)); (reason != "") != want {
					t.Errorf("with %v open, closed(%s) = %q", tt.open, text, reason)
				}
			}
		}
	}
	blind := newRanges(nil, nil, func() ([]netip.Addr, error) { return nil, errors.ErrUnsupported })
	if blind.closed(netip.MustParseAddr("203.0.113.2")) == "" {
		t.Error("an address is open although the host's own are unknown")
	}
}

func TestCollidingNamesGetDistinctAliases(t *testing.T) {
	seen := map[netip.Addr]string{}
	for i := 0; ; i++ {
		name := "n" + strconv.Itoa(i)
		rival, collides := seen[aliasOf(name)]
		if seen[aliasOf(name)] = name; !collides {
			continue
		}
		a := newAliases()
		first, second := a.assign(rival), a.assign(name)
		if a.name(first, nil) != rival || a.name(second, nil) != name || a.assign(name) != second {
			t.Errorf("%s got %s and %s got %s", rival, first, name, second)
		}
		return
	}
}

func TestCacheExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, loads := newCache[string, int](1, time.Minute), 0
		for _, step := range []struct {
			after time.Duration
			err   error
			want  int
		}{
			{0, nil, 1}, {59 * time.Second, nil, 1}, {2 * time.Second, io.EOF, 2}, {0, nil, 2}, {2 * failureLifetime, nil, 3},
		} {
			time.Sleep(step.after)
			got, _ := c.get(t.Context(), "key", func(context.Context) (int, error) {
				loads++
				return loads, step.err
			})
			if got != step.want {
				t.Errorf("step %v gave load %d", step, got)
			}
		}
	})
}

func clientHello(tb testing.TB, name string) string {
	client, server := net.Pipe()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: name}).HandshakeContext(tb.Context()) }()
	hello := make([]byte, maxOpening)
	n, err := server.Read(hello)
	if err = errors.Join(err, server.Close()); err != nil {
		tb.Fatal(err)
	}
	return string(hello[:n])
}

func TestReadOpening(t *testing.T) {
	// The source fails if read past the text, as a waiting client would hang.
	errWaits := errors.New("read too far")
	for _, tt := range []struct {
		text     string
		protocol protocol
		name     string
		err      error
	}{
		{clientHello(t, "Example.com"), secureTLS, "example.com", nil},
		{clientHello(t, "203.0.113.1"), secureTLS, "", nil},
		{"GET / HTTP/1.1\r\nhost: Example.com.:8080\r\n\r\n", plainHTTP, "example.com", nil},
		{"GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", plainHTTP, "b.test", nil},
		{"GET / HTTP/1.0\n\n", plainHTTP, "", nil},
		{"GET key\r\n", opaque, "", nil},
		{"SSH-2.0-x", opaque, "", nil},
		{"\x16\x03\x00\x00\x07\x00", opaque, "", nil},
		{"\x16\x03\x01\x00\x04\x01\x00\x00\x00", opaque, "", errBadOpening},
		{"GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n", opaque, "", errBadOpening},
		{"GET /" + strings.Repeat("a", maxOpening), opaque, "", errBadOpening},
	} {
		source := io.MultiReader(strings.NewReader(tt.text), iotest.ErrReader(errWaits))
		if len(tt.text) < maxOpening {
			source = iotest.OneByteReader(source)
		}
		got, err := readOpening(source, true)
		if got.protocol != tt.protocol || got.name != tt.name || !errors.Is(err, tt.err) {
			t.Errorf("readOpening(%.40q) = %d, %q, %v", tt.text, got.protocol, got.name, err)
		}
	}
}

func FuzzReadOpening(f *testing.F) {
	for _, seed := range []string{clientHello(f, "example.com"), "GET / HTTP/1.1\r\nHost: a.test\r\n\r\nrest", "\x16\x03", ""} {
		f.Add([]byte(seed), true)
		f.Add([]byte(seed), false)
	}
	f.Fuzz(func(t *testing.T, data []byte, strict bool) {
		source := bytes.NewBuffer(data)
		got, err := readOpening(source, strict)
		if err != nil {
			if !strict {
				t.Errorf("a lenient read failed: %v", err)
			}
			return
		}
		if !bytes.Equal(append(got.consumed, source.Bytes()...), data) {
			t.Error("bytes were lost or changed")
		}
		if name, _ := sandbox.CanonicalDomain(got.name); name != got.name {
			t.Errorf("name %q is not canonical", got.name)
		}
	})
}
