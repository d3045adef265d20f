package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// retryAfter spaces the attempts at a hostd that did not come up. Each one
// interrupts service, but the cause may have been a passing outage.
const retryAfter = time.Hour

// Update makes the host run the deployed release. If that cannot be done, the
// last release that came up is left running or put back.
func Update(ctx context.Context) error {
	lock := flock.New(Root + "/update.lock")
	if _, err := lock.TryLockContext(ctx, time.Second); err != nil {
		return fmt.Errorf("wait for another update: %w", err)
	}
	defer lock.Close()
	cloud, err := loadAWS(ctx)
	if err != nil {
		return err
	}
	// First, since an update that was cut short may have left any release running.
	if err := putBack(ctx); err != nil {
		return err
	}
	name := os.Getenv(parameterVariable)
	found, err := ssm.NewFromConfig(cloud).GetParameter(ctx, &ssm.GetParameterInput{Name: &name})
	if err != nil {
		return fmt.Errorf("read the parameter %s: %w", name, err)
	}
	document, deployed := aws.ToString(found.Parameter.Value), aws.ToTime(found.Parameter.LastModifiedDate)
	wanted := releaseDirOf(document)
	if wanted != Good.target() {
		if failed := wanted.when(failedStamp); failed.After(deployed) && time.Since(failed) < retryAfter {
			return nil
		}
		if err := install(ctx, s3.NewFromConfig(cloud), wanted, document); err != nil {
			err = fmt.Errorf("install the release of %s: %w", deployed.UTC().Format(time.RFC3339), err)
			if Good.target() == "" && ctx.Err() == nil {
				err = errors.Join(err, reportFirstBoot(ctx, cloud, document, err))
			}
			return err
		}
	}
	if !deployed.After(wanted.when(deployedStamp)) {
		return nil
	}
	if err := wanted.note(deployedStamp, deployed); err != nil {
		return err
	}
	return systemctl(ctx, "restart", "--no-block", templatesUnit)
}

func install(ctx context.Context, objects *s3.Client, wanted ReleaseDir, document string) error {
	if err := wanted.fill(ctx, objects, document); err != nil {
		return err
	}
	if err := prune(wanted, Good.target(), Current.target()); err != nil {
		return err
	}
	if _, err := run(ctx, wanted.program("hostboot"), "stage", string(wanted)); err != nil {
		return err
	}
	// A power cut must not leave a link to programs that were never written.
	unix.Sync()
	if err := activate(ctx, wanted); err != nil {
		if Good.target() == "" {
			return err
		}
		return errors.Join(err, wanted.note(failedStamp, time.Now()), putBack(ctx))
	}
	slog.Info("the release is up", "release", wanted)
	return renameio.Symlink(string(wanted), string(Good))
}

// putBack returns to the last release that came up, unless that is the current one.
func putBack(ctx context.Context) error {
	good := Good.target()
	if good == "" || good == Current.target() {
		return nil
	}
	slog.Warn("putting the last working release back", "release", good)
	if err := renameio.Symlink(string(good), string(Current)); err != nil {
		return err
	}
	// A hostd that hangs would hold up a restart for as long as a stop may take.
	_ = systemctl(ctx, "kill", "--kill-whom=main", "--signal=KILL", hostdUnit) // it may not be running
	return activate(ctx, good)
}

func activate(ctx context.Context, dir ReleaseDir) error {
	_, err := run(ctx, dir.program("hostboot"), "activate", string(dir))
	return err
}
