package scaling

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// world plays AWS, the hosts and the users, a minute at a time.
type world struct {
	Fleet
	t       *testing.T
	random  *rand.Rand
	memory  store.ScalerMemory
	readyAt map[string]time.Time // when each starting instance registers
	// mishaps is the chance that an instance never boots.
	mishaps float64

	launched, removed int
	grewAt            time.Time
	waited            int // minutes in a row with work waiting
}

func newWorld(t *testing.T, seed uint64) *world {
	return &world{Fleet: Fleet{Now: epoch, Max: 16}, t: t, random: rand.New(rand.NewPCG(seed, 0)), readyAt: map[string]time.Time{}}
}

func (w *world) active() []*Instance {
	return w.where(func(i *Instance) bool { return i.Phase == Active })
}

// place puts a sandbox on a random host with room.
func (w *world) place(shape sandbox.Shape) bool {
	fitting := slices.DeleteFunc(w.serving(), func(i *Instance) bool { return !i.Host.Reserved.Plus(shape).Within(hostSize) })
	if len(fitting) > 0 {
		i := fitting[w.random.IntN(len(fitting))]
		i.hold(append(i.Guests, shape))
	}
	return len(fitting) > 0
}

// minute brings the users' load to about target percent of a host, and makes a pass.
func (w *world) minute(target int) {
	w.Now = w.Now.Add(time.Minute)
	w.boot()
	w.use(target)
	for _, i := range w.where(func(i *Instance) bool { return i.alive(w.Now) && i.Host.Drain != "" }) {
		if i.hold(slices.DeleteFunc(i.Guests, w.place)); i.Host.Drain == sandbox.DrainForced {
			w.Waiting = append(w.Waiting, i.Guests...)
			i.hold(nil)
		}
	}
	if w.Waiting = slices.DeleteFunc(w.Waiting, w.place); len(w.Waiting) == 0 {
		w.waited = -1
	}
	w.waited++
	for _, i := range w.Instances {
		i.GuestsKnown = false
	}
	for _, i := range w.ToInspect(policy.SparePercent) {
		i.GuestsKnown = true
	}
	var plan Plan
	plan, w.memory = Decide(policy, &w.Fleet, w.memory)
	w.carryOut(plan)
}

func (w *world) boot() {
	for range w.Desired - len(w.active()) {
		w.launched++
		id := fmt.Sprint("i-", w.launched)
		if w.Instances = append(w.Instances, &Instance{ID: id}); w.random.Float64() >= w.mishaps {
			w.readyAt[id] = w.Now.Add(time.Duration(5+w.random.IntN(16)) * time.Minute)
		}
	}
	for _, i := range w.active() {
		if w.readyAt[i.ID].Equal(w.Now) {
			i.Host = running(i.ID).Host
		}
	}
}

func (w *world) use(target int) {
	load := 0
	for _, shape := range w.Waiting {
		load += shape.MemoryMiB
	}
	busy := w.where(func(i *Instance) bool { return i.alive(w.Now) && len(i.Guests) > 0 })
	for _, i := range busy {
		load += i.Host.Reserved.MemoryMiB
	}
	for load > target && len(busy) > 0 {
		at := w.random.IntN(len(busy))
		load -= busy[at].Guests[0].MemoryMiB
		if busy[at].hold(busy[at].Guests[1:]); len(busy[at].Guests) == 0 {
			busy = slices.Delete(busy, at, at+1)
		}
	}
	for load < target {
		size := 1 << w.random.IntN(4)
		w.Waiting, load = append(w.Waiting, shapes(size)...), load+size
	}
}

func (w *world) carryOut(plan Plan) {
	find := func(id string) *Instance { return w.where(func(i *Instance) bool { return i.ID == id })[0] }
	if plan.Desired > w.Desired {
		w.grewAt = w.Now
	}
	if w.Desired = plan.Desired; w.Desired < len(w.active()) {
		w.t.Fatalf("%s: a desired capacity of %d leaves the choice of a victim to AWS", w.Now, w.Desired)
	}
	for _, t := range plan.Terminate {
		i := find(t.Instance)
		if i.Phase = Hooked; t.Shrink {
			w.Desired--
		}
		switch {
		case t.Reason != Surplus && (i.alive(w.Now) || w.readyAt[i.ID].After(w.Now)):
			w.t.Fatalf("%s: sound instance %s is ended as %s", w.Now, i.ID, t.Reason)
		case t.Reason == Surplus && w.mishaps == 0 && w.Now.Sub(w.grewAt) < policy.ScaleInAfter:
			w.t.Fatalf("%s: a host goes, though the fleet grew at %s", w.Now, w.grewAt)
		case t.Reason == Surplus:
			w.removed++
		}
	}
	if w.Desired < w.Min || w.Desired > w.Max {
		w.t.Fatalf("%s: the desired capacity is %d", w.Now, w.Desired)
	}
	for _, d := range plan.Drain {
		host := find(d.Host).Host
		host.Cordoned, host.Drain = true, d.Mode
	}
	for _, id := range plan.Complete {
		if i := find(id); i.alive(w.Now) && len(i.Guests) > 0 {
			w.t.Fatalf("%s: %s ends with %d sandboxes", w.Now, id, len(i.Guests))
		}
		w.Instances = slices.DeleteFunc(w.Instances, func(i *Instance) bool { return i.ID == id })
	}
}

// daily swings between one host's worth and eight, with noise.
func (w *world) daily(minute int) int {
	return 450 - int(350*math.Cos(2*math.Pi*float64(minute)/1440)) + w.random.IntN(41) - 20
}

func (w *world) windDown() {
	for range 180 {
		w.minute(0)
	}
	if len(w.Instances) != 0 || w.Desired != 0 {
		w.t.Fatalf("three hours after the last sandbox there are %d instances, and %d desired", len(w.Instances), w.Desired)
	}
}

func TestSimulatedDayFollowsTheLoad(t *testing.T) {
	for seed := range uint64(10) {
		w := newWorld(t, seed)
		for minute := range 1440 {
			// From nothing, the first host must come before the others' number is known.
			if w.minute(w.daily(minute)); minute > 45 && w.waited > 0 {
				t.Fatalf("seed %d: work waits at minute %d, though the load is gradual", seed, minute)
			}
		}
		// The peak of 8.3 hosts' worth takes 11 or 12 with the spare.
		if w.launched > 12 || w.removed < 7 {
			t.Errorf("seed %d: the day took %d launches and %d removals", seed, w.launched, w.removed)
		}
		w.windDown()
	}
}

func TestSimulatedNoiseAtAThresholdMovesNothing(t *testing.T) {
	w := newWorld(t, 1)
	for range 1440 {
		w.minute(290 + w.random.IntN(21))
	}
	if w.launched != 5 || w.removed != 0 {
		t.Errorf("%d launches and %d removals; want 5 and none", w.launched, w.removed)
	}
}

func TestSimulatedMishapsLoseNoLiveSandbox(t *testing.T) {
	for seed := range uint64(10) {
		w := newWorld(t, seed)
		w.mishaps = 0.1
		for minute := range 2880 {
			if serving := w.serving(); len(serving) > 0 {
				switch i := serving[w.random.IntN(len(serving))]; w.random.IntN(200) {
				case 0:
					lost(i)
				case 1, 2: // a refresh
					hooked(i)
				}
			}
			burst := 300 * (minute / 60 % 7 / 6)
			if w.minute(w.daily(minute) + burst); w.waited > 150 {
				t.Fatalf("seed %d: at minute %d work has waited for %d", seed, minute, w.waited)
			}
		}
		w.windDown()
	}
}

func TestSimulatedHostsThatCannotBootAreTriedEverMoreSeldom(t *testing.T) {
	// At zero: three tries in a row, and then after 1, 2, 4 and 8 hours. A floor is tried every 41 minutes.
	for floor, want := range []int{7, 36} {
		w := newWorld(t, 1)
		w.Min, w.mishaps, w.Unpublished = floor, 1, true
		for range 1440 {
			w.minute(0)
		}
		if w.launched != want {
			t.Errorf("a day with a floor of %d took %d launches; want %d", floor, w.launched, want)
		}
		// Once it is mended, one host that comes up ends the pause.
		w.mishaps, w.Desired = 0, 1
		for range 120 {
			w.minute(200)
		}
		if len(w.serving()) != 3 {
			t.Errorf("with a floor of %d, %d hosts serve after the mend; want 3", floor, len(w.serving()))
		}
	}
}
