// Command iamproof holds a synthesized template's roles to the AWS calls that
// the integration tests recorded: each call must be allowed, and each granted
// action must have been used or be explained.
//
//	iamproof TEMPLATE CALLS_DIR
package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: iamproof TEMPLATE CALLS_DIR")
		os.Exit(2)
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func run(templatePath, callsDir string) error {
	template, err := os.ReadFile(templatePath)
	if err != nil {
		return err
	}
	deployed, err := readDeployment(template)
	if err != nil {
		return fmt.Errorf("read %s: %w", templatePath, err)
	}
	calls, err := readCalls(callsDir)
	if err != nil {
		return err
	}
	if problems := prove(deployed, calls, explained); len(problems) > 0 {
		return errors.New("the roles and the recorded calls differ:\n  " + strings.Join(problems, "\n  "))
	}
	fmt.Printf("%d roles allow all %d distinct recorded calls, and grant no unexplained action.\n", len(deployed.roles), len(calls))
	return nil
}

// call is a line that the test harness wrote. In resource, {name} is the stack's name.
type call struct{ component, action, resource string }

func readCalls(dir string) ([]call, error) {
	files, err := filepath.Glob(filepath.Join(dir, "*.tsv"))
	if err != nil {
		return nil, err
	}
	distinct := map[call]bool{}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(string(text)) {
			fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
			if len(fields) != 3 {
				return nil, fmt.Errorf("%s: %q is not a component, an action and a resource", file, line)
			}
			// The local stack's hosts are hostd-0, hostd-1 and so on.
			component, _, _ := strings.Cut(fields[0], "-")
			distinct[call{component, fields[1], fields[2]}] = true
		}
	}
	if len(distinct) == 0 {
		return nil, fmt.Errorf("%s has no recorded calls: run the integration tests first, as `make test` does", dir)
	}
	return slices.Collect(maps.Keys(distinct)), nil
}

// prove returns what is wrong, in words that say what to change.
func prove(d deployment, calls []call, reasons []reason) []string {
	used, denied := map[use]bool{}, map[use]string{}
	var problems []string
	for _, c := range calls {
		statements, known := d.roles[c.component]
		if !known {
			if !slices.Contains(undeployed, c.component) {
				problems = append(problems, fmt.Sprintf("%q called AWS and has no role: add it to cdk/stack, or to undeployed in cdk/iamproof/explained.go", c.component))
			}
			continue
		}
		key, arn := use{c.component, c.action}, d.arn(c)
		used[key] = true
		if !allows(statements, c.action, arn) {
			denied[key] = arn
		}
	}
	for key, arn := range denied {
		problems = append(problems, fmt.Sprintf("%s would be denied %s on %s: allow it in grants(%q) in cdk/stack/roles.go", key.component, key.action, arn, key.component))
	}

	granted := map[use]bool{}
	for component, statements := range d.roles {
		for _, s := range statements {
			for _, action := range s.Action {
				granted[use{component, action}] = true
			}
		}
	}
	for _, r := range reasons {
		for _, key := range r.uses() {
			used[key] = true
			if !granted[key] {
				problems = append(problems, fmt.Sprintf("%s is not granted %s: remove its reason from cdk/iamproof/explained.go", key.component, key.action))
			}
		}
	}
	for key := range granted {
		if !used[key] {
			problems = append(problems, fmt.Sprintf("%s is granted %s and no test used it: remove it from cdk/stack/roles.go, or add {%q, %q, \"why\"} to cdk/iamproof/explained.go",
				key.component, key.action, key.component, key.action))
		}
	}
	slices.Sort(problems)
	return slices.Compact(problems)
}
