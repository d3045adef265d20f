package build

import (
	"bufio"
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"sandbar/internal/guest"
	"sandbar/internal/sandbox"
	"sandbar/internal/store"
)

// StartProcess is the id, in the guest, of a template's start command.
const StartProcess = "template-start"

const (
	// diagnosisTime bounds each look at why a template did not become ready.
	diagnosisTime    = 5 * time.Second
	maxDatabaseBytes = 64 << 20
	// maxPackageBytes keeps the list within a release's record.
	maxPackageBytes = 256 << 10
)

// finalize boots the finished image, which proves it and gives the snapshot that creates restore.
func (j *job) finalize(ctx context.Context) error {
	j.log.begin(sandbox.PhaseFinalize)
	image := &j.release.Image
	if len(j.Recipe.Start)+len(j.Recipe.Ready) > 0 {
		image.Start, image.Ready, image.ReadyTimeout = j.Recipe.Start, j.Recipe.Ready, j.Recipe.ReadyTimeout
	}
	*image = image.Seal()
	existing, err := store.Releases.Find(ctx, j.Table, store.Releases.Key(&j.release))
	if err != nil {
		return err
	}
	if existing != nil && !j.Recipe.Force {
		j.log.infof("the release %s exists already", image.Digest)
		j.release = *existing
		return nil
	}
	j.log.infof("booting the release %s", image.Digest)
	return j.withVM(ctx, *image, "", func(ctx context.Context, vm VM) error {
		client := vm.Guest()
		// USER is not checked where it stands, and every command would fail.
		if _, err := client.Stat(ctx, guest.As{Root: true}, "/"); err != nil {
			return explain(guestFailure(err), "the template's user")
		}
		j.release.Packages = listPackages(ctx, client)
		if len(image.Ready) > 0 {
			j.log.infof("waiting until the ready command passes")
		}
		if err := vm.StartServices(ctx); err != nil {
			j.diagnose(ctx, client)
			return err
		}
		j.log.infof("saving the snapshot that sandboxes start from")
		return vm.SaveBootSnapshot(ctx)
	})
}

// diagnose logs what the start command has written, and what the ready command says.
func (j *job) diagnose(ctx context.Context, client *guest.Client) {
	show := func(title string, open func(context.Context) (*guest.Output, error)) {
		ctx, cancel := context.WithTimeout(ctx, diagnosisTime)
		defer cancel()
		if output, err := open(ctx); err == nil {
			j.log.infof("%s", title)
			_, _ = j.logOutput(output) // one that still runs is cut off
		}
	}
	show("the start command wrote:", func(ctx context.Context) (*guest.Output, error) {
		return client.Output(ctx, StartProcess, guest.FromStart)
	})
	show("the ready command writes:", func(ctx context.Context) (*guest.Output, error) {
		return client.Run(ctx, guest.ProcessSpec{ID: "template-diagnosis", Argv: j.release.Image.Ready}, guest.FromStart)
	})
}

// packageDatabases are files of paragraphs, in which a package's name comes before its version.
var packageDatabases = []struct{ path, name, version string }{
	{"/var/lib/dpkg/status", "Package: ", "Version: "},
	{"/lib/apk/db/installed", "P:", "V:"},
}

// listPackages returns "name=version" for what dpkg or apk has installed.
func listPackages(ctx context.Context, client *guest.Client) (packages []string) {
	for _, database := range packageDatabases {
		file, err := client.ReadFile(ctx, guest.As{Root: true}, database.path, 0, maxDatabaseBytes)
		if err == nil {
			packages = append(packages, readPackages(file, database.name, database.version)...)
			_ = file.Close()
		}
	}
	slices.Sort(packages)
	return packages
}

func readPackages(database io.Reader, nameField, versionField string) (packages []string) {
	name, size := "", 0
	for scanner := bufio.NewScanner(database); scanner.Scan() && size < maxPackageBytes; {
		line := scanner.Text()
		if value, ok := strings.CutPrefix(line, nameField); ok {
			name = value
		} else if strings.HasPrefix(line, "Status: ") && !strings.HasSuffix(line, " installed") {
			name = ""
		} else if version, ok := strings.CutPrefix(line, versionField); ok && name != "" {
			packages, size = append(packages, name+"="+version), size+len(name)+len(version)
		}
	}
	return packages
}
