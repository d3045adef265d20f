package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"sandbar/internal/client"
)

func wantsJSON(cmd *cobra.Command) bool {
	wanted, _ := cmd.Flags().GetBool("json")
	return wanted
}

// printable spells out whatever a terminal would obey or hide, except the characters in keep.
func printable(text, keep string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) || strings.ContainsRune(keep, r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// warn tells the user something on standard error.
func warn(cmd *cobra.Command, format string, args ...any) {
	cmd.PrintErrln("sandbar:", printable(fmt.Sprintf(format, args...), "\n"))
}

func printJSON(cmd *cobra.Command, value any) error {
	var encoded, out bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// JSON lets some control characters stand as they are.
	for _, r := range encoded.String() {
		if unicode.IsGraphic(r) || r == '\n' {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err := out.WriteTo(cmd.OutOrStdout())
	return err
}

// printResult prints value with --json, and otherwise the lines.
func printResult(cmd *cobra.Command, value any, lines ...string) error {
	if wantsJSON(cmd) {
		return printJSON(cmd, value)
	}
	for _, line := range lines {
		if _, err := fmt.Fprintln(cmd.OutOrStdout(), printable(line, "")); err != nil {
			return err
		}
	}
	return nil
}

// record is an object of the API with all its fields, so that --json also shows
// those of a service newer than this program.
type record map[string]any

// UnmarshalJSON keeps 64-bit integers exact.
func (r *record) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode((*map[string]any)(r))
}

// text returns the field at a dotted path, or "" if there is none.
func (r record) text(path string) string {
	var value any = map[string]any(r)
	for name := range strings.SplitSeq(path, ".") {
		object, _ := value.(map[string]any)
		value = object[name]
	}
	return plain(value)
}

func plain(value any) string {
	var parts []string
	switch value := value.(type) {
	case nil:
	case []any:
		for _, item := range value {
			parts = append(parts, plain(item))
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			parts = append(parts, key+"="+plain(value[key]))
		}
	default:
		return fmt.Sprint(value)
	}
	return strings.Join(parts, ",")
}

func (r record) id() string { return r.text("id") }

// request calls a route that answers with one object, or with nothing.
func request(cmd *cobra.Command, c *client.Client, method, path string, body any) (reply record, err error) {
	if method == http.MethodDelete {
		return nil, c.Do(cmd.Context(), method, path, nil, nil)
	}
	var opts []client.Option
	if method == http.MethodPost && strings.HasPrefix(path, adminRoot) {
		opts = append(opts, client.WithKey("")) // these routes honour no key, so a repeat would make a twin
	}
	err = c.Do(cmd.Context(), method, path, body, &reply, opts...)
	return reply, err
}

// column is a table's heading and how to get its cells.
type column struct {
	heading string
	cell    func(record) string
}

func field(heading, path string) column {
	return column{heading, func(r record) string { return r.text(path) }}
}

// size shows a number of units, each of so many bytes.
func size(heading, path string, unit float64) column {
	return column{heading, func(r record) string { return sizeText(r.text(path), unit) }}
}

func sizeText(number string, unit float64) string {
	count, err := strconv.ParseFloat(number, 64)
	if err != nil {
		return ""
	}
	return units.BytesSize(count * unit)
}

func moment(heading, path string, show func(time.Time) string) column {
	return column{heading, func(r record) string {
		at, err := time.Parse(time.RFC3339, r.text(path))
		if err != nil {
			return ""
		}
		return show(at)
	}}
}

func ago(at time.Time) string { return strings.ToLower(units.HumanDuration(time.Since(at))) + " ago" }

func localTime(at time.Time) string { return at.Local().Format(time.DateTime) }

// printRecords prints a table; or JSON; or with --quiet the first column alone.
func printRecords(cmd *cobra.Command, records []record, columns ...column) error {
	if wantsJSON(cmd) {
		return printJSON(cmd, append([]record{}, records...))
	}
	rows := make([][]string, len(records)+1)
	for _, column := range columns {
		rows[0] = append(rows[0], column.heading)
		for i, r := range records {
			rows[i+1] = append(rows[i+1], column.cell(r))
		}
	}
	if quiet, _ := cmd.Flags().GetBool("quiet"); quiet {
		rows = rows[1:]
		for i := range rows {
			rows[i] = rows[i][:1]
		}
	}
	return printTable(cmd.OutOrStdout(), rows)
}

// printRecord is printRecords for a command that is about one object.
func printRecord(cmd *cobra.Command, r record, columns ...column) error {
	if wantsJSON(cmd) {
		return printJSON(cmd, r)
	}
	return printRecords(cmd, []record{r}, columns...)
}

func printTable(w io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(printable(cell, ""), "-")
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

// listing returns the action that prints every page at path.
func listing(path string, columns ...column) action {
	return func(cmd *cobra.Command, c *client.Client, _ []string) error {
		records, err := client.List[record](cmd.Context(), c, path)
		if err != nil {
			return err
		}
		return printRecords(cmd, records, columns...)
	}
}

func withQuiet(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolP("quiet", "q", false, "print only the first column, with no heading")
	return cmd
}
