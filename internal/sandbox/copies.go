package sandbox

import "slices"

// Copies are those of a fork's new sandboxes that have no record of their own yet. One
// transaction cannot write a hundred sandboxes. So the one that accepts the fork stores
// the rest in this form, and charges the quotas for them all.
type Copies struct {
	// First is the id of the fork's first copy. It stands for the fork, and stays the same as Left shrinks.
	First string `json:"first"`
	// Model is what they have in common. Its line holds one create.
	Model *Sandbox `json:"model"`
	Left  []Copy   `json:"left"`
}

// Copy is what one of a fork's new sandboxes has of its own.
type Copy struct {
	ID        string `json:"id"`
	Operation string `json:"operation"`
	Name      string `json:"name,omitempty"`
	TokenSeed string `json:"token_seed"`
}

// Take removes up to count copies, and returns their records.
func (c *Copies) Take(count int) (records []*Sandbox) {
	count = min(count, len(c.Left))
	for _, each := range c.Left[:count] {
		record := *c.Model
		record.ID, record.Name, record.TokenSeed, record.LastOperation = each.ID, each.Name, each.TokenSeed, each.Operation
		record.Line = slices.Clone(record.Line)
		record.Head().ID, record.Head().Sandbox = each.Operation, each.ID
		records = append(records, &record)
	}
	c.Left = c.Left[count:]
	return records
}

// Holding is what the copies that are left count for against quotas. c may be nil.
func (c *Copies) Holding() Amounts {
	if c == nil {
		return Amounts{}
	}
	holding := c.Model.Holding()
	for quota := range holding {
		holding[quota] *= int64(len(c.Left))
	}
	return holding
}
