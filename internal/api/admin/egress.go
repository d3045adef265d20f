package admin

import (
	"net/http"

	"sandbar/internal/api/native"
	"sandbar/internal/api/rest"
	"sandbar/internal/sandbox"
)

func (a *API) addEgress(r *rest.Router) {
	const capPath, profilePath = orgPath + "/egress-cap", "/egress-profiles/{name}"
	rest.JSON(r, route(http.MethodPut, capPath, "setEgressCap", "Bound what an organization's sandboxes may reach"), a.setEgressCap)
	rest.JSON(r, withStatus(http.StatusNoContent, route(http.MethodDelete, capPath, "deleteEgressCap", "Lift an organization's egress cap")),
		func(c *rest.Call, _ *rest.None) (rest.None, error) {
			_, err := a.Control.SetEgressCap(c.Context(), c.Param("org_id"), nil)
			return rest.None{}, err
		})
	rest.JSON(r, listRoute("/egress-profiles", "listEgressProfiles", "List the named allow-lists"),
		func(c *rest.Call, _ *rest.None) (*rest.Page[native.EgressProfile], error) {
			return native.ListEgressProfiles(c, a.Control)
		})
	rest.JSON(r, route(http.MethodPut, profilePath, "setEgressProfile", "Set a named allow-list"), a.setEgressProfile)
	rest.JSON(r, withStatus(http.StatusNoContent, route(http.MethodDelete, profilePath, "deleteEgressProfile", "Delete a named allow-list")),
		func(c *rest.Call, _ *rest.None) (rest.None, error) {
			return rest.None{}, a.Control.DeleteEgressProfile(c.Context(), c.Param("name"))
		})
}

type egressCap struct {
	Allow []string `json:"allow,omitempty" doc:"Addresses, ranges, domains and wildcards. If empty, all that is not denied."`
	Deny  []string `json:"deny,omitempty"`
}

func renderCap(policy *sandbox.NetworkPolicy) *egressCap {
	if policy == nil {
		return nil
	}
	view := &egressCap{}
	for _, rule := range policy.Rules {
		if rule.Action == sandbox.NetworkAllow {
			view.Allow = append(view.Allow, string(rule.To))
		} else {
			view.Deny = append(view.Deny, string(rule.To))
		}
	}
	return view
}

func (a *API) setEgressCap(c *rest.Call, in *egressCap) (*organization, error) {
	limit, err := sandbox.NewNetworkCap(in.Allow, in.Deny)
	if err != nil {
		return nil, err
	}
	org, err := a.Control.SetEgressCap(c.Context(), c.Param("org_id"), limit)
	if err != nil {
		return nil, err
	}
	return renderOrg(org), nil
}

type setEgressProfileRequest struct {
	Allow []string `json:"allow" minItems:"1"`
}

func (a *API) setEgressProfile(c *rest.Call, in *setEgressProfileRequest) (*native.EgressProfile, error) {
	profile, err := a.Control.PutEgressProfile(c.Context(), c.Param("name"), in.Allow)
	if err != nil {
		return nil, err
	}
	return &native.EgressProfile{Name: profile.Name, Allow: profile.Allow}, nil
}
