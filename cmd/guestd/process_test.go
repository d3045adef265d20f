//go:build linux

package main

import (
	"strings"
	"testing"
	"time"

	"sandbar/internal/guest"
)

func TestUsers(t *testing.T) {
	vm.Shell(t, "echo 'crew:x:4000:user' >>/etc/group")
	for user, want := range map[string]string{
		"user": "1000 1000 crew /home/user", "1000": "1000 1000 crew /home/user",
		"user:crew": "1000 4000 crew /home/user", "4321:7": "4321 7 /", "nobody": "65534 65534 /",
	} {
		spec := shell("echo $(id -u) $(id -g) $(id -Gn 2>&- | grep -o crew) $PWD >/dev/stdout")
		spec.User = user
		if got := vm.Run(t, spec); got != want {
			t.Errorf("as %s: got %q, want %q", user, got, want)
		}
	}
	_, err := vm.Client.Start(bounded(t), guest.ProcessSpec{ID: "closed", Argv: []string{"true"}, User: "user", Cwd: "/root"})
	expectError(t, err, guest.ErrPermission)
}

func TestKillAndTimeoutEndTheWholeTree(t *testing.T) {
	const tree = "(setsid sleep 301 &); sleep 302 & echo ready; wait"
	killed := shell(tree)
	out := run(t, killed)
	readUntil(t, out, "ready")
	check(t, vm.Client.Signal(bounded(t), killed.ID, guest.SIGKILL))
	readUntil(t, out, "")
	if exit := out.Exit(); exit.Status != guest.StatusSignaled || exit.Code != 137 {
		t.Errorf("killed: %+v", exit)
	}
	awaitNone(t, "sleep")

	timed := shell(tree)
	timed.Timeout = time.Second
	out = run(t, timed)
	readUntil(t, out, "")
	if exit := out.Exit(); exit.Status != guest.StatusTimedOut {
		t.Errorf("timed out: %+v", exit)
	}
	awaitNone(t, "sleep")
}

func TestDaemonsOutliveTheirTerminal(t *testing.T) {
	const jobs = `setsid -f sleep 881; tmux new -d 'exec sleep 882'; nohup sleep 883 >/dev/null &
		sleep 884 &
		until [ $(pgrep -cx sleep) = 4 ]; do :; done; sh -c 'trap "" HUP; echo $((6*7)) jobs; exec sleep 885'` + "\n"
	spec := guest.ProcessSpec{ID: "closed-terminal", Argv: []string{"bash", "--norc", "--noediting", "-i"}, PTY: &guest.PTYSize{Cols: 80, Rows: 24}}
	out := run(t, spec)
	check(t, vm.Client.Input(bounded(t), spec.ID, []byte(jobs)))
	readUntil(t, out, "42 jobs")
	check(t, vm.Client.Signal(bounded(t), spec.ID, guest.SIGKILL))
	readUntil(t, out, "")
	expect(t, "while pgrep -f 'sleep 88[45]$' >/dev/null; do :; done; pgrep -ax sleep | cut -d' ' -f3 | sort | xargs; tmux ls -F '#{session_windows}'",
		"881 882 883\n1")
	vm.Shell(t, "kill $(pgrep -x sleep)")
	awaitNone(t, "sleep")
}

func TestDaemonsOutliveATerminalThatTimesOut(t *testing.T) {
	spec := shell("setsid sh -c 'sleep 886 &'; exec sleep 887")
	spec.PTY, spec.Timeout = &guest.PTYSize{Cols: 80, Rows: 24}, 5*time.Second
	out := run(t, spec)
	if readUntil(t, out, ""); out.Exit().Status != guest.StatusTimedOut {
		t.Errorf("the terminal ended with %+v", out.Exit())
	}
	expect(t, "pgrep -ax sleep | cut -d' ' -f3; kill $(pgrep -x sleep)", "886")
	awaitNone(t, "sleep")
}

func TestOutOfMemoryEndsOnlyTheOffender(t *testing.T) {
	bystander := guest.ProcessSpec{ID: "bystander", Argv: []string{"cat"}, Stdin: true}
	calm := run(t, bystander)
	hog := run(t, guest.ProcessSpec{ID: "hog", Argv: []string{"tail", "/dev/zero"}})
	_, err := vm.Client.WriteFile(bounded(t), guest.As{}, "/tmp/alongside", strings.NewReader(strings.Repeat("x", 4<<20)), guest.WriteOptions{})
	check(t, err)
	if text := readUntil(t, hog, ""); hog.Exit().Code == 0 {
		t.Errorf("tail ended with %+v: %s", hog.Exit(), text)
	}
	expect(t, "wc -c </tmp/alongside; rm /tmp/alongside; grep -c '^oom_kill 1$' /sys/fs/cgroup/sandbox/memory.events", "4194304\n1")
	check(t, vm.Client.CloseStdin(bounded(t), bystander.ID))
	if readUntil(t, calm, ""); calm.Exit().Code != 0 {
		t.Errorf("the bystander ended with %+v", calm.Exit())
	}
}

func TestEndlessForkingLeavesRoomForOthers(t *testing.T) {
	spec := guest.ProcessSpec{ID: "forker", Argv: []string{"perl", "-e", `
		$| = 1;
		for (1..5000) { $pid = fork; last unless defined $pid; sleep unless $pid }
		print defined $pid ? "unbounded;" : "refused;"; sleep`}}
	out := run(t, spec)
	if got := readUntil(t, out, ";"); got != "refused;" {
		t.Errorf("forking was %s", got)
	}
	expect(t, "echo $(echo alive)", "alive")
	check(t, vm.Client.Signal(bounded(t), spec.ID, guest.SIGKILL))
	readUntil(t, out, "")
	awaitNone(t, "perl")
}

func TestTerminalHasJobControl(t *testing.T) {
	spec := guest.ProcessSpec{ID: "terminal", Argv: []string{"bash", "--norc", "-i"}, User: "user", PTY: &guest.PTYSize{Cols: 80, Rows: 24}}
	out := run(t, spec)
	say := func(keys, answer string) {
		t.Helper()
		check(t, vm.Client.Input(bounded(t), spec.ID, []byte(keys)))
		readUntil(t, out, answer)
	}
	say("echo $(stty size) $(stat -c %U $(tty))\n", "24 80 user")
	check(t, vm.Client.Resize(bounded(t), spec.ID, guest.PTYSize{Cols: 132, Rows: 43}))
	say("sh -c 'stty size; exec sleep 600'\n", "43 132")
	say("\x03", "$ ")
	say("exit\n", "")
	if exit := out.Exit(); exit.Code != 130 {
		t.Errorf("exit after Ctrl-C: %+v", exit)
	}
}
