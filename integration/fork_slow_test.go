//go:build slow

package integration

import (
	"cmp"
	"os"
	"strconv"
	"testing"

	"sandbar/client"
	"sandbar/client/wire"
	"sandbar/integration/harness"
)

// SANDBAR_TEST_COPIES sets the number of copies, for a machine that cannot hold a hundred.
func TestSlowLargeFork(t *testing.T) {
	count, err := strconv.Atoi(cmp.Or(os.Getenv("SANDBAR_TEST_COPIES"), "100"))
	if err != nil {
		t.Fatal(err)
	}
	// Neither host can take all of the copies.
	room := count*2/3 + 1
	stack := harness.Start(t, harness.Options{Hosts: 2, Embedded: true, Env: []string{
		"SANDBAR_HOST_VCPU=" + strconv.Itoa(room), "SANDBAR_HOST_MEMORY_MIB=" + strconv.Itoa(room*512), "SANDBAR_HOST_DISK_MIB=" + strconv.Itoa(room*64),
	}})
	parent := stack.Create(t, harness.Object{"resources": harness.Object{"vcpu": 1, "memory_mib": 512, "disk_mib": 64}})
	note := parent.Sh(t, "cat /proc/sys/kernel/random/uuid | tee /dev/shm/note")
	c, err := client.New(client.Config{URL: stack.URL, APIKey: stack.Key})
	if err != nil {
		t.Fatal(err)
	}
	ids, err := c.Fork(t.Context(), parent.ID, wire.ForkRequest{Count: &count})
	var copies []*harness.Sandbox
	for _, id := range ids {
		copies = append(copies, stack.Own(t, id))
	}
	if err != nil || len(copies) != count {
		t.Fatalf("the fork made %d copies, with %v", len(copies), err)
	}
	for _, each := range copies {
		if got := each.Sh(t, "cat /dev/shm/note; echo changed >/dev/shm/note"); got != note {
			t.Errorf("%s has %q in its memory; want %q", each.ID, got, note)
		}
	}
}
