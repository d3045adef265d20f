package e2b

import (
	"encoding/base64"
	"net/url"
	"strconv"
	"strings"

	"sandbar/internal/api/rest"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

const maxPage = 100

func limitOf(query url.Values) (int, error) { return limitUpTo(maxPage, query) }

func limitUpTo(most int, query url.Values) (int, error) {
	if !query.Has("limit") {
		return most, nil
	}
	limit, _ := strconv.Atoi(query.Get("limit"))
	if limit < 1 || limit > most {
		return 0, sandbox.Invalid("limit", "must be from 1 to %d", most)
	}
	return limit, nil
}

// windowOf asks for one item more than a page, to learn whether there is another.
func windowOf(c *rest.Call) (store.Window, error) { return windowUpTo(maxPage, c) }

func windowUpTo(most int, c *rest.Call) (store.Window, error) {
	query := c.R.URL.Query()
	limit, err := limitUpTo(most, query)
	if err != nil {
		return store.Window{}, err
	}
	after, err := base64.RawURLEncoding.DecodeString(query.Get("nextToken"))
	if err != nil || sandbox.CheckName("", string(after)) != nil {
		return store.Window{}, sandbox.Invalid("nextToken", "is not an X-Next-Token of this list")
	}
	return store.Window{After: string(after), Limit: limit + 1}, nil
}

// page renders what a window found, and sets X-Next-Token if there is more.
func page[R, T any](c *rest.Call, window store.Window, items []R, position func(R) string, render func(R) T) []T {
	if len(items) >= window.Limit {
		items = items[:window.Limit-1]
		c.W.Header().Set("X-Next-Token", base64.RawURLEncoding.EncodeToString([]byte(position(items[len(items)-1]))))
	}
	return renderAll(items, render)
}

// renderAll never returns nil, which would be sent as null.
func renderAll[R, T any](items []R, render func(R) T) []T {
	views := make([]T, len(items))
	for i, item := range items {
		views[i] = render(item)
	}
	return views
}

// commaList reads a filter that may be repeated, or hold several values with commas between them.
func commaList(query url.Values, name string) []string {
	return strings.FieldsFunc(strings.Join(query[name], ","), func(r rune) bool { return r == ',' })
}
