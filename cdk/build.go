package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"sandbar/cdk/stack"
	"sandbar/internal/hostboot"
)

// build compiles the Linux programs into dir, on any system.
func build(ctx context.Context, dir string) (artifacts stack.Artifacts, err error) {
	artifacts = stack.Artifacts{FunctionsDir: filepath.Join(dir, "lambdas"), Bundle: filepath.Join(dir, "hosts.tar.gz")}
	for _, name := range stack.Functions {
		if err := goBuild(ctx, filepath.Join(artifacts.FunctionsDir, name, "bootstrap"), "-tags", "lambda.norpc", "sandbar/lambdas/"+name); err != nil {
			return artifacts, err
		}
	}
	programs := filepath.Join(dir, "hosts") + "/"
	if err := goBuild(ctx, programs, hostboot.Programs...); err != nil {
		return artifacts, err
	}
	artifacts.BundleSHA256, err = hostboot.WriteBundle(artifacts.Bundle, programs)
	return artifacts, err
}

func goBuild(ctx context.Context, output string, args ...string) error {
	// With no commit stamped in it, a program that did not change is not deployed again.
	cmd := exec.CommandContext(ctx, "go", append([]string{"build", "-buildvcs=false", "-ldflags=-s -w", "-o", output}, args...)...)
	cmd.Env = append(os.Environ(), "GOOS=linux", "GOARCH=amd64", "CGO_ENABLED=0")
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("build %s: %w", output, err)
	}
	return nil
}
