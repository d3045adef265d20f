package store

import (
	"strconv"
	"time"
)

// RateAccount is what an organization has drawn on one rate limit, in all Lambda instances together.
type RateAccount struct {
	Org       string `json:"org"`
	PerSecond int    `json:"per_second"`
	// PaidAt is when the rate will have made up for every request that is counted.
	PaidAt time.Time `json:"paid_at"`
}

// RateAccountKey holds the rate, so that a new limit starts with a new account.
func RateAccountKey(org string, perSecond int) Key {
	return Single("rate", org+"#"+strconv.Itoa(perSecond))
}

// RateAccounts need no expiry: there is one for each limit that an organization has had.
var RateAccounts = &Kind[RateAccount]{
	Name: "rate account",
	Key:  func(a *RateAccount) Key { return RateAccountKey(a.Org, a.PerSecond) },
}
