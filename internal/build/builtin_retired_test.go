package build

import (
	"context"
	"testing"

	"sandbar/internal/sandbox"
	"sandbar/internal/store"
	"sandbar/internal/store/storetest"
)

// watchedTable calls afterGet between a read and its answer.
type watchedTable struct {
	store.Table
	afterGet func(store.Key)
}

func (w watchedTable) Get(ctx context.Context, key store.Key) (*store.Item, error) {
	defer w.afterGet(key)
	return w.Table.Get(ctx, key)
}

func TestAReleaseThatIsRetiredAsItIsTaggedAgainComesBack(t *testing.T) {
	ctx, table := t.Context(), storetest.NewMemory()
	plain, release := store.On(table), sandbox.Release{Template: "base", Image: sandbox.Image{Owner: sandbox.BuiltinOrg}.Seal()}
	key, retired := store.Releases.Key(&release), false
	if err := (Builtins{Table: plain}).record(ctx, release); err != nil {
		t.Fatal(err)
	}
	racing := store.On(watchedTable{table, func(read store.Key) {
		if read == key && !retired {
			retired = store.Releases.Remove(ctx, plain, key) == nil
		}
	}})
	if err := (Builtins{Table: racing}).record(ctx, release); err != nil || !retired {
		t.Fatalf("it ended with %v; retired meanwhile: %t", err, retired)
	}
	if found, err := store.Releases.Find(ctx, plain, key); found == nil {
		t.Errorf("the tag points at nothing: %v", err)
	}
}
