package bench

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Options choose the rows and the size of their work.
type Options struct {
	Rows        string
	Samples     int
	Template    string
	TransferMiB int
	ChangedMB   int
	Crowd       int

	// The rest size the rows that need a Lab.
	ImageMiB, FileMiB    int
	UsedMiB, LessUsedMiB int
	ScatteredMiB         int
	JobRounds            int
	SaveInterval         string
}

// Bind adds the options to flags, with their defaults.
func (o *Options) Bind(flags *flag.FlagSet) {
	flags.StringVar(&o.Rows, "rows", "", "the rows to run, as `NAME[=SAMPLES],...`; by default all that can be")
	flags.IntVar(&o.Samples, "samples", 0, "samples for each row; by default the row's own number")
	flags.StringVar(&o.Template, "template", "base", "the template to measure")
	flags.IntVar(&o.TransferMiB, "transfer-mib", 32, "the size of the output and of the file")
	flags.IntVar(&o.ChangedMB, "changed-mb", 50, "the memory that a guest changes before it is saved")
	flags.IntVar(&o.Crowd, "crowd", 20, "the sandboxes in a burst, and those that idle")
}

// BindLab adds the options of the rows that need a Lab.
func (o *Options) BindLab(flags *flag.FlagSet) {
	flags.IntVar(&o.ImageMiB, "image-mib", 4096, "the random data in the large image")
	flags.IntVar(&o.FileMiB, "file-mib", 1024, "the file of that image that a guest reads")
	flags.IntVar(&o.UsedMiB, "used-mib", 1024, "the used memory of the guest that wakes on a cold host")
	flags.IntVar(&o.LessUsedMiB, "less-used-mib", 100, "that of the guest that it is compared with")
	flags.IntVar(&o.ScatteredMiB, "scattered-mib", 150, "the scattered pages that change before a checkpoint")
	flags.IntVar(&o.JobRounds, "job-rounds", 20, "the length of the build-like job, which must outlast a save")
	flags.StringVar(&o.SaveInterval, "save-interval", "1m", "the interval of that job's disk saves")
}

// maxMiB fits /dev/shm of the smallest guest.
const maxMiB = 200

func (cfg Config) choose() ([]row, error) {
	switch {
	case cfg.Samples < 0:
		return nil, errors.New("samples must not be negative")
	case min(cfg.TransferMiB, cfg.ChangedMB) < 1 || max(cfg.TransferMiB, cfg.ChangedMB) > maxMiB:
		return nil, fmt.Errorf("transfer-mib and changed-mb must be from 1 to %d", maxMiB)
	case cfg.Crowd < 1:
		return nil, errors.New("crowd must be at least 1")
	case cfg.Lab != nil && min(cfg.FileMiB, cfg.LessUsedMiB, cfg.ScatteredMiB, cfg.JobRounds) < 1:
		return nil, errors.New("file-mib, less-used-mib, scattered-mib and job-rounds must be at least 1")
	case cfg.FileMiB > cfg.ImageMiB:
		return nil, fmt.Errorf("file-mib is %d, which is more than image-mib, %d", cfg.FileMiB, cfg.ImageMiB)
	case cfg.LessUsedMiB > cfg.UsedMiB:
		return nil, fmt.Errorf("less-used-mib is %d, which is more than used-mib, %d", cfg.LessUsedMiB, cfg.UsedMiB)
	}
	all := allRows()
	for i := range all {
		all[i].samples = cmp.Or(cfg.Samples, all[i].samples)
	}
	if cfg.Rows == "" {
		return slices.DeleteFunc(all, func(r row) bool { return cfg.lacks(r) != "" }), nil
	}
	var chosen []row
	for entry := range strings.SplitSeq(cfg.Rows, ",") {
		name, count, counted := strings.Cut(strings.TrimSpace(entry), "=")
		i := slices.IndexFunc(all, func(r row) bool { return r.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no row %q; the rows are %s", name, strings.Join(cfg.rowNames(), ", "))
		}
		row := all[i]
		if lacking := cfg.lacks(row); lacking != "" {
			return nil, fmt.Errorf("the row %s needs %s", name, lacking)
		}
		if counted {
			if row.samples, _ = strconv.Atoi(count); row.samples < 1 {
				return nil, fmt.Errorf("the row %s needs a positive number of samples, not %q", name, count)
			}
		}
		chosen = append(chosen, row)
	}
	return chosen, nil
}

func (cfg Config) lacks(r row) string {
	switch {
	case r.needsLab && cfg.Lab == nil:
		return "the hosts' own machine: run `make bench`"
	case r.needsAdmin && cfg.Admin == nil:
		return "SANDBAR_ADMIN_KEY"
	}
	return ""
}

func (cfg Config) rowNames() (names []string) {
	for _, r := range allRows() {
		if !r.needsLab || cfg.Lab != nil {
			names = append(names, r.name)
		}
	}
	return names
}
