// Package hostboot is the contract between a deployment and its hosts: the boot
// script, the release document that it points to, and the bundle of programs.
// It builds on every system; what runs on a host is in package agent.
package hostboot

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

const (
	// ImageParameter is the public SSM parameter that names Debian 13's latest official AMI.
	ImageParameter = "/aws/service/debian/release/13/latest/amd64"
	// RootDevice is that AMI's root volume.
	RootDevice = "/dev/xvda"
	// Port is where hostd serves the load balancer and other hosts.
	Port = 8090

	releaseVersion = 1
)

var (
	sha256Pattern = regexp.MustCompile(`^[0-9a-f]{64}$`)
	// The boot script puts these in a URL as they are.
	locationPattern = regexp.MustCompile(`^[a-z0-9.-]+/[\w./-]+$`)
	variablePattern = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

// Release says what every host should run. It is the value of an SSM parameter.
type Release struct {
	// Version is the document's format. Encode sets it.
	Version int `json:"version"`
	// Env is hostd's environment, less what HostEnv adds.
	Env    map[string]string `json:"env"`
	Bundle Bundle            `json:"bundle"`
	// Devices replaces the host's own choice of disks for its volume.
	Devices []string `json:"devices,omitempty"`
	// LogGroup is an existing CloudWatch Logs group. Each host writes one stream.
	LogGroup string `json:"log_group"`
}

// Bundle locates in S3 what WriteBundle made.
type Bundle struct {
	Bucket string `json:"bucket"`
	Key    string `json:"key"`
	SHA256 string `json:"sha256"`
}

// Encode returns the document. It checks nothing, so values may be placeholders
// that a deployment fills in later.
func (r Release) Encode() string {
	r.Version = releaseVersion
	document, _ := json.Marshal(r) // strings always encode
	return string(document)
}

// ParseRelease reads a document. It ignores unknown fields, because the release
// that a host runs must be able to read its successor.
func ParseRelease(document []byte) (Release, error) {
	var r Release
	err := json.Unmarshal(bytes.TrimPrefix(document, []byte("\ufeff")), &r)
	if err == nil {
		err = r.check()
	}
	if err != nil {
		return Release{}, fmt.Errorf("read the release document: %w", err)
	}
	return r, nil
}

func (r Release) check() error {
	switch location := r.Bundle.Bucket + "/" + r.Bundle.Key; {
	case r.Version != releaseVersion:
		return fmt.Errorf("its format is version %d, and this release knows %d", r.Version, releaseVersion)
	case !locationPattern.MatchString(location):
		return fmt.Errorf("bundle: %q is not a bucket and a key of letters, digits and _./-", location)
	case !sha256Pattern.MatchString(r.Bundle.SHA256):
		return fmt.Errorf("bundle.sha256: %q is not 64 lowercase hex digits", r.Bundle.SHA256)
	case r.LogGroup == "":
		return errors.New("log_group is missing")
	}
	for name, value := range r.Env {
		if !variablePattern.MatchString(name) || strings.ContainsRune(value, 0) {
			return fmt.Errorf("env: %q is not a variable that a process can have", name)
		}
	}
	return nil
}
