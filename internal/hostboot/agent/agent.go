// Package agent keeps an EC2 instance running the deployed release of hostd.
//
// Two releases meet during an update: the old one calls the new one's commands
// "stage" and "activate". Those names and the layout of Root must stay.
package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"sandbar/internal/hostboot"
	"sandbar/internal/settings"
)

// parameterVariable names the SSM parameter that holds the release.
const parameterVariable = "SANDBAR_RELEASE_PARAMETER"

// Agent acts for one release on this instance.
type Agent struct {
	dir      ReleaseDir
	release  hostboot.Release
	instance hostboot.Instance
	settings settings.Host
	cloud    aws.Config
}

// Open reads the release in dir, and adds hostd's settings to this process's environment.
func Open(ctx context.Context, dir ReleaseDir) (*Agent, error) {
	release, err := dir.release()
	if err != nil {
		return nil, err
	}
	instance, err := describeInstance(ctx)
	if err != nil {
		return nil, err
	}
	for _, entry := range release.HostEnv(instance) {
		name, value, _ := strings.Cut(entry, "=")
		if err := os.Setenv(name, value); err != nil {
			return nil, fmt.Errorf("set %s: %w", name, err)
		}
	}
	a := &Agent{dir: dir, release: release, instance: instance}
	if a.settings, err = settings.Parse[settings.Host](os.Environ()); err != nil {
		return nil, err
	}
	a.cloud, err = loadAWS(ctx)
	return a, err
}

func loadAWS(ctx context.Context) (aws.Config, error) {
	cloud, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		return cloud, fmt.Errorf("read AWS settings: %w", err)
	}
	return cloud, nil
}

func describeInstance(ctx context.Context) (hostboot.Instance, error) {
	cloud, err := loadAWS(ctx)
	if err != nil {
		return hostboot.Instance{}, err
	}
	identity, err := imds.NewFromConfig(cloud).GetInstanceIdentityDocument(ctx, nil)
	if err != nil {
		return hostboot.Instance{}, fmt.Errorf("ask the metadata service about this instance: %w", err)
	}
	return hostboot.Instance{ID: identity.InstanceID, PrivateIP: identity.PrivateIP}, nil
}

// run returns a program's output. Its error ends with what the program said last.
func run(ctx context.Context, name string, args ...string) (string, error) {
	const keptBytes = 2000
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
	out, err := cmd.Output()
	if err != nil {
		var said []byte
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			said = bytes.TrimSpace(exit.Stderr[max(0, len(exit.Stderr)-keptBytes):])
		}
		err = fmt.Errorf("%s %s: %w: %s", name, strings.Join(args, " "), err, said)
	}
	return string(out), err
}

func systemctl(ctx context.Context, args ...string) error {
	_, err := run(ctx, "systemctl", args...)
	return err
}

// lineLogger logs each Write as one message.
type lineLogger func(line string)

func (log lineLogger) Write(line []byte) (int, error) {
	log(string(bytes.TrimSpace(line)))
	return len(line), nil
}
