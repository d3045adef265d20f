package sandbox

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// A create may name an OCI image in place of a template. The image is kept as a template
// of the organization, under a name that no user can give. The build that makes it is a conversion.

// ImageTemplatePrefix begins those names. It sorts after every character of a user's names.
const ImageTemplatePrefix = "~"

// FeatureConversions is a conversion. A host without it would count one against the quotas.
const FeatureConversions Feature = "conversions"

// conversionsPerHost bounds an organization's conversions at once. Each reserves only a
// sandbox's room, but loads the host's disk and network with a whole image.
const conversionsPerHost = 4

var notInNames = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// ImageTemplate names the template of an image, given its reference in full. The name is safe in
// a URL's path. Its first part keeps images in order, and its last tells them apart.
func ImageTemplate(reference string) string {
	sum := sha256.Sum256([]byte(reference))
	return fmt.Sprintf("%s%.200s-%x", ImageTemplatePrefix, notInNames.ReplaceAllString(reference, "-"), sum[:16])
}

// IsImageTemplate says whether a name is one that ImageTemplate gave.
func IsImageTemplate(name string) bool { return strings.HasPrefix(name, ImageTemplatePrefix) }

// IsImageReference tells the two kinds of Sandbox.Template apart. An image's
// reference in full has a slash, and a template's has none.
func IsImageReference(reference string) bool { return strings.Contains(reference, "/") }

// Converts says whether the build is a conversion. Its Description is then the image's reference.
func (b *Build) Converts() bool { return IsImageTemplate(b.Template) }

// AwaitConversion has the create at the head of the line wait for a build.
func (s *Sandbox) AwaitConversion(build string) { s.Source, s.Head().Conversion = build, build }

// AwaitedConversion returns the id of the build that the sandbox waits for, or "".
func (s *Sandbox) AwaitedConversion() string {
	if strings.HasPrefix(s.Source, BuildPrefix) {
		return s.Source
	}
	return ""
}

// EndWait lets a create go on, now that its Source has given it an image. The
// checkpoints and forks that joined the line meanwhile could not know that image.
func (s *Sandbox) EndWait(image Image, now time.Time) {
	s.Source, s.Image, s.UpdatedAt, s.Head().WaitingSince = "", image, now, now
	for _, op := range s.Line {
		if op.Snapshot != nil {
			op.Snapshot.Image = image
		}
	}
}

// MayConvert says whether one more conversion may start. With the organization's other
// builds, conversions take at most half of the open hosts. One alone always may.
func (l *BuildLedger) MayConvert(shape Shape, hosts []*Host, now time.Time) bool {
	open := 0
	for _, host := range hosts {
		if host.Open(now) {
			open++
		}
	}
	taken := heldBy(l.Charges, l.Conversions).Plus(shape)
	return len(l.Conversions) == 0 || len(l.Conversions) < conversionsPerHost*open && withinHalf(taken, hosts, now)
}
