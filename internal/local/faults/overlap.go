package faults

import (
	"encoding/json"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Overlap makes a DynamoDB transaction take at least length, and refuses as a
// Conflict any that names one of its items meanwhile. Unlike conflicts by
// chance, these pile up on a hot key, as they do on AWS.
func Overlap(length time.Duration) Fault {
	var mu sync.Mutex
	busy := map[string]bool{}
	// mark returns false, and marks nothing, if an item is so already.
	mark := func(keys []string, as bool) bool {
		mu.Lock()
		defer mu.Unlock()
		if slices.ContainsFunc(keys, func(key string) bool { return busy[key] == as }) {
			return false
		}
		for _, key := range keys {
			busy[key] = as
		}
		return true
	}
	return Fault{
		name:  "overlap",
		suits: func(c *Call) bool { return c.Action == "TransactWriteItems" },
		serve: func(x *exchange, w http.ResponseWriter, next func(http.ResponseWriter)) {
			keys := x.itemKeys()
			if !mark(keys, true) {
				Conflict().serve(x, w, next)
				return
			}
			defer mark(keys, false)
			Delay(length).serve(x, w, next)
		},
	}
}

// itemKeys names each item of a transaction, except in a table that cannot be described.
func (x *exchange) itemKeys() (keys []string) {
	tables := &x.proxy.history
	for _, step := range parseRequest(x.call).TransactItems {
		for _, target := range step {
			if tables.learnTable(x.request.Context(), target.TableName) != nil {
				continue
			}
			if target.Key == nil {
				target.Key = tables.knownTable(target.TableName).KeySchema.of(target.Item)
			}
			key, _ := json.Marshal(target.Key) // it came from JSON
			keys = append(keys, target.TableName+string(key))
		}
	}
	return keys
}
