package admin

import (
	"net/http"
	"time"

	"sandbar/internal/api/native"
	"sandbar/internal/api/rest"
	"sandbar/internal/sandbox"
)

const orgPath = "/organizations/{org_id}"

func (a *API) addOrgs(r *rest.Router) {
	rest.JSON(r, withStatus(http.StatusCreated, route(http.MethodPost, "/organizations", "createOrganization", "Create an organization")), a.createOrg)
	rest.JSON(r, listRoute("/organizations", "listOrganizations", "List organizations, oldest first"), a.listOrgs)
	rest.JSON(r, route(http.MethodGet, orgPath, "getOrganization", "Get an organization"), a.getOrg)
}

type organization struct {
	ID        string           `json:"id"`
	Name      string           `json:"name"`
	EgressCap *egressCap       `json:"egress_cap"`
	Limits    native.OrgLimits `json:"limits"`
	CreatedAt time.Time        `json:"created_at"`
}

func renderOrg(org *sandbox.Org) *organization {
	return &organization{org.ID, org.Name, renderCap(org.EgressCap), native.ShowLimits(org.Limits), org.CreatedAt}
}

type createOrganizationRequest struct {
	Name string `json:"name"`
}

func (a *API) createOrg(c *rest.Call, in *createOrganizationRequest) (*organization, error) {
	org, err := a.Auth.CreateOrg(c.Context(), in.Name)
	if err != nil {
		return nil, err
	}
	return renderOrg(org), nil
}

func (a *API) listOrgs(c *rest.Call, _ *rest.None) (*rest.Page[*organization], error) {
	paging, err := c.Paging()
	if err != nil {
		return nil, err
	}
	orgs, err := a.Auth.Orgs(c.Context(), paging.After, paging.Limit+1)
	return rest.NewPage(paging, orgs, func(org *sandbox.Org) string { return org.ID }, renderOrg), err
}

func (a *API) getOrg(c *rest.Call, _ *rest.None) (*organization, error) {
	org, err := a.Auth.Org(c.Context(), c.Param("org_id"))
	if err != nil {
		return nil, err
	}
	return renderOrg(org), nil
}
