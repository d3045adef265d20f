package sandbox

import (
	"slices"
	"time"
)

// MaxExposures bounds the ports that one sandbox has opened or closed.
const MaxExposures = 128

// Ingress says which of a sandbox's ports can be reached, and by whom. A port
// that is not listed is private.
type Ingress struct {
	// Exposures are ordered by port.
	Exposures []Exposure `json:"exposures,omitempty"`
	// Generation rises with every change.
	Generation int64 `json:"generation,omitempty"`
}

// Exposure is what the owner last said about one port.
type Exposure struct {
	Port     int    `json:"port"`
	Protocol string `json:"protocol"`
	// Public needs no credential. Closed admits nobody.
	Public bool `json:"public,omitempty"`
	Closed bool `json:"closed,omitempty"`
	// ClosedAt is when it was last closed, which ended the links made before.
	ClosedAt   time.Time `json:"closed_at,omitzero"`
	Generation int64     `json:"generation"`
	CreatedAt  time.Time `json:"created_at"`
	UpdatedAt  time.Time `json:"updated_at"`
}

// CheckPort refuses a number that is no TCP port.
func CheckPort(field string, port int) error {
	if port < 1 || port > 65535 {
		return Invalid(field, "must be from 1 to 65535")
	}
	return nil
}

// Port returns a port's exposure, which is zero if it is not listed.
func (i *Ingress) Port(port int) Exposure {
	if at, listed := i.find(port); listed {
		return i.Exposures[at]
	}
	return Exposure{}
}

// WithoutPublic returns a copy that lists only the closed and the private ports.
func (i *Ingress) WithoutPublic() Ingress {
	kept := slices.DeleteFunc(slices.Clone(i.Exposures), func(e Exposure) bool { return e.Public })
	return Ingress{Exposures: kept, Generation: i.Generation}
}

func (i *Ingress) find(port int) (int, bool) {
	return slices.BinarySearchFunc(i.Exposures, port, func(e Exposure, port int) int { return e.Port - port })
}

// Set gives a port wanted's Protocol, Public and Closed.
func (i *Ingress) Set(wanted Exposure, now time.Time) (Exposure, error) {
	at, listed := i.find(wanted.Port)
	if !listed {
		if len(i.Exposures) >= MaxExposures {
			return wanted, Errorf(CodeFailedPrecondition, "a sandbox can list at most %d ports", MaxExposures)
		}
		i.Exposures = slices.Insert(i.Exposures, at, Exposure{CreatedAt: now})
	}
	i.Generation++
	wanted.CreatedAt, wanted.ClosedAt = i.Exposures[at].CreatedAt, i.Exposures[at].ClosedAt
	wanted.Generation, wanted.UpdatedAt = i.Generation, now
	if wanted.Closed {
		wanted.Public, wanted.ClosedAt = false, now
	}
	i.Exposures[at] = wanted
	return wanted, nil
}
